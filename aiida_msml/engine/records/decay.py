"""What the search for decay modes has found so far, as JSON, and the frames that it works on, as HDF5."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

from pydantic import BaseModel

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.records import hdf5
from aiida_msml.engine.records.starts import ArrayRecord
from aiida_msml.engine.settings.decay import Target

Kind = Literal["coulomb", "bond", "distance", "angle", "torsion", "pyramidalisation", "proton transfer", "puckering"]
Step = Literal["channels", "coulomb_matrix", "hotspots", "decay_pairs", "decay_coordinates", "decay_ranking"]
STEPS: tuple[Step, ...] = get_args(Step)
LEADERS = 3  # the modes whose stability is counted, whose frames are kept, and which a report draws
Statistic = Literal["mean", "largest", "smallest"]


def step_before(step: str) -> Step:
    return STEPS[STEPS.index(step) - 1]


class Motion(BaseModel):
    """One coordinate, or a `statistic` of equivalent ones."""

    name: str
    kind: Kind
    # Atoms from 0. A pyramid's apex comes first, and a proton between its donor and its acceptor.
    members: list[list[int]]
    statistic: Statistic | None = None
    order: int = 1  # a torsion repeats so many times in a turn

    @property
    def unit(self) -> str:
        if self.kind in ("angle", "torsion", "pyramidalisation"):
            return "degrees"
        return "1/Angstrom" if self.kind == "coulomb" else "Angstrom"

    @property
    def period(self) -> float:
        return 360 / self.order if self.kind == "torsion" and self.statistic is None else 0


class Hotspots(BaseModel):
    pairs: list[list[list[int]]]  # the pairs of atoms, with equivalent ones together
    divergences: list[float]  # of each, between the two states; empty if the lower state has too few frames
    threshold: float | None
    above: int  # how many exceed it
    kept: list[int]  # indices into `pairs`, the most divergent first


class Curve(BaseModel):
    """The best set of each size in a greedy search."""

    sets: list[list[str]]
    searched: list[float]  # the DII on the frames of the search
    dii: list[float]  # on the other trajectories
    error: list[float]  # its standard error


class Selection(BaseModel):
    """The largest set of a search, in the order in which it was found."""

    candidates: int
    motions: list[Motion]
    weights: list[float]
    curve: Curve


class Mode(BaseModel):
    """A place in the final ranking. Each DII is on trajectories that the search did not see."""

    motion: Motion
    dii: float  # with those ranked above
    error: float
    null: float  # the same when the target comes from another trajectory at the same time
    null_spread: float
    significant: bool
    alone: float  # its own DII
    imbalance: float  # the plain information imbalance, with those ranked above
    first_share: float  # of the resamples in which it is first
    top_share: float  # and among the first three
    from_five_steps: bool  # or else only the direct search found it
    at_start: float  # the median, of a torsion's absolute value
    at_hops: float


class TargetFindings(BaseModel):
    pairs: Selection | None = None  # step 3
    coordinates: Selection | None = None  # step 4
    five_steps: Curve | None = None  # step 5
    direct: Curve | None = None
    principal_components: Curve | None = None
    modes: list[Mode] = []
    # Some frames: the target, and then the leading modes.
    scatter: list[list[float]] = []

    @property
    def significant(self) -> list[Mode]:
        return [mode for mode in self.modes if mode.significant]


class Channel(BaseModel):
    """The trajectories from one starting isomer, on their way from one state to another."""

    isomer: int
    source: int
    target: int
    name: str
    trajectories: int  # that make this hop
    problem: str | None = None  # why it was not analysed
    frames: tuple[int, int] = (0, 0)  # in the histograms of the two states
    sampled: tuple[int, int] = (0, 0)  # frames for the search, and for the test
    geometry: list[list[float]] = []  # a typical start
    bonds: list[list[int]] = []
    hotspots: Hotspots | None = None
    targets: dict[Target, TargetFindings] = {}


class Findings(BaseModel):
    step: Step  # the last that was taken
    formula: str
    symbols: list[str]
    channels: list[Channel]
    problem: str | None = None  # why there are no channels

    @property
    def analysed(self) -> list[Channel]:
        return [channel for channel in self.channels if channel.problem is None]

    def encode(self) -> bytes:
        return json.dumps({"format_version": hdf5.FORMAT_VERSION, **self.model_dump()}, allow_nan=False).encode()

    @classmethod
    def decode(cls, content: bytes) -> Self:
        stored = json.loads(content)
        hdf5.check_format_version(stored["format_version"], "decay-mode file")
        return cls.model_validate(stored)


@dataclass(frozen=True, eq=False)
class Sample(ArrayRecord):
    """Of one channel: frames in its source state in random order, and the Coulomb matrix's distributions."""

    kind = "decay sample"

    positions: Floats  # (frames, atoms, 3)
    trajectories: Ints  # (frames,)
    times: Ints  # (frames,): the step
    held_out: Bools  # (frames,)
    gaps: Floats  # (frames,)
    strengths: Floats  # (frames,): NaN if the ensemble has none
    starts: Floats  # (some trajectories, atoms, 3)
    hops: Floats  # likewise
    histograms: Ints  # (source and target state, groups of trajectories, sets of equivalent pairs, bins)
    ranges: Floats  # (sets of equivalent pairs, 2): the ends of the bins, in 1/Angstrom


def write_samples(target: hdf5.Source, samples: Sequence[Sample]) -> None:
    with hdf5.create_file(target, Sample.kind) as file:
        for index, sample in enumerate(samples):
            hdf5.write_molecule(group := file.create_group(str(index)), sample.molecule)
            for name, values in sample.arrays().items():
                group.create_dataset(name, data=values, compression="lzf" if name == "histograms" else None)


def read_samples(source: hdf5.Source) -> list[Sample]:
    """One for each channel that is analysed."""
    with hdf5.open_file(source, Sample.kind) as file:
        groups = (file[str(index)] for index in range(len(file)))
        return [Sample(hdf5.read_molecule(group), **{name: group[name][()] for name in group}) for group in groups]
