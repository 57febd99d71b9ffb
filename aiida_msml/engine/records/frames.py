"""Geometries of one molecule with their labels. A dataset is a list of these."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.records import hdf5
from aiida_msml.engine.records.molecule import Molecule

ORIGIN = np.dtype([("iteration", "i4"), ("trajectory", "i4"), ("step", "i4"), ("reason", "S24")])
# What some potentials give beside energies and forces.
Extra = Literal["couplings", "oscillator_strengths"]
EXTRAS: tuple[Extra, ...] = get_args(Extra)
PER_FRAME = ("positions", "energies", "forces", "origins", *EXTRAS, "orbitals", "failures")

# Reasons in an origin that code acts on.
HOP_PROBABILITY, LEAST_CERTAIN = "hop_probability", "least_certain"
TRUST_RANDOM, TRUST_HOP = "trust_random", "trust_hop"
PATH_REASONS = (b"mep", b"scan", b"interpolation")  # such frames are in order, each near the one before


def make_origins(
    count: int, reason: Any, iteration: Any = -1, trajectory: Any = -1, step: Any = -1
) -> NDArray[np.void]:
    """Where `count` frames came from. Each field is one value or one per frame; -1 means none."""
    origins = np.empty(count, ORIGIN)
    origins["iteration"], origins["trajectory"], origins["step"] = iteration, trajectory, step
    origins["reason"] = reason
    return origins


@dataclass(frozen=True, eq=False)
class Frames:
    """A missing label is NaN. Geometries that wait for labels have zero states."""

    molecule: Molecule
    positions: Floats  # (frames, atoms, 3)
    energies: Floats  # (frames, states)
    forces: Floats  # (frames, states, atoms, 3)
    origins: NDArray[np.void]  # (frames,) of ORIGIN
    level: str = ""  # level of theory; empty when unknown
    single_reference: bool = False  # the level cannot describe an S1/S0 intersection
    couplings: Floats | None = None  # (frames, state pairs, atoms, 3): gap times derivative coupling
    orbitals: Floats | None = None  # (frames, basis functions, active orbitals)
    failures: NDArray[np.bytes_] | None = None  # (frames,): why each has no label
    oscillator_strengths: Floats | None = None  # (frames, state pairs)

    @classmethod
    def unlabelled(cls, molecule: Molecule, positions: Floats, origins: NDArray[np.void]) -> Self:
        positions = np.asarray(positions, dtype=float).reshape(len(origins), molecule.n_atoms, 3)
        count = len(positions)
        return cls(molecule, positions, np.empty((count, 0)), np.empty((count, 0, molecule.n_atoms, 3)), origins)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        return replace(self, **{name: values[rows] for name, values in self.arrays().items()})

    @property
    def n_states(self) -> int:
        return int(self.energies.shape[1])

    def arrays(self) -> dict[str, Any]:
        return {name: values for name in PER_FRAME if (values := getattr(self, name)) is not None}

    def kind(self) -> tuple[Any, ...]:
        """Equal for blocks that differ in nothing but their frames."""
        shapes = tuple((name, values.shape[1:]) for name, values in self.arrays().items())
        return self.molecule, self.level, self.single_reference, shapes

    def failure_reasons(self) -> list[str]:
        """Why each frame failed, without the details that follow the colon."""
        return [] if self.failures is None else [text.decode().partition(":")[0] for text in self.failures]

    def keys(self) -> NDArray[np.uint64]:
        """A hash of each geometry, which identifies a frame in whatever dataset it stands."""
        exact = np.ascontiguousarray(self.positions, dtype="<f8")
        digests = b"".join(hashlib.blake2b(frame.tobytes(), digest_size=8).digest() for frame in exact)
        return np.frombuffer(digests, "<u8")


def join_frames(dataset: Iterable[Frames]) -> list[Frames]:
    """Concatenate the blocks that differ in nothing but their frames, and drop empty ones."""
    alike: dict[tuple[Any, ...], list[Frames]] = {}
    for block in dataset:
        if len(block):
            alike.setdefault(block.kind(), []).append(block)
    return [_concatenate(blocks) for blocks in alike.values()]


def _concatenate(blocks: Sequence[Frames]) -> Frames:
    arrays: dict[str, Any] = {name: np.concatenate([getattr(b, name) for b in blocks]) for name in blocks[0].arrays()}
    return replace(blocks[0], **arrays)


def write_dataset(target: hdf5.Source, dataset: Iterable[Frames]) -> None:
    with hdf5.create_file(target, "dataset") as file:
        for index, block in enumerate(block for block in dataset if len(block)):
            group = file.create_group(str(index))
            hdf5.write_molecule(group, block.molecule)
            group.attrs.update(level=block.level, single_reference=block.single_reference)
            for name, values in block.arrays().items():
                group[name] = values


def read_dataset(source: hdf5.Source) -> list[Frames]:
    with hdf5.open_file(source, "dataset") as file:
        groups = (file[str(index)] for index in range(len(file)))
        return [
            Frames(
                molecule=hdf5.read_molecule(group),
                level=str(group.attrs["level"]),
                single_reference=bool(group.attrs["single_reference"]),
                **{name: group[name][()] for name in PER_FRAME if name in group},
            )
            for group in groups
        ]
