"""The ensemble file: chunked HDF5, written while trajectories run and read lazily."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.phases import count_pairs
from aiida_msml.engine.records import hdf5
from aiida_msml.engine.records.frames import Extra
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.dynamics import EnsembleSettings

CHUNK_TRAJECTORIES = 16
CHUNK_BYTES = 2**16
COPY_BYTES = 2**25
FINAL_STATE = "final_state"  # the table from which a longer run goes on


class Outcome(IntEnum):
    """Why a trajectory ended."""

    COMPLETED = 0
    RELAXED = 1  # stopped some time after reaching the ground state
    DECAYED = 2  # stopped at a small S1/S0 gap, which counts as reaching the ground state
    NEGATIVE_GAP = 3
    UNCERTAIN_CURRENT = 4
    UNCERTAIN_ADJACENT = 5
    ENERGY_DRIFT = 6
    OVERLAP = 7
    NON_FINITE = 8
    CUT_OFF = 9  # imported files end early for no known reason: valid to its last frame, and censored after it


SOUND = (Outcome.COMPLETED, Outcome.RELAXED, Outcome.DECAYED)
VALID_TO_END = (*SOUND, Outcome.CUT_OFF)  # the last frame can be used
BROKEN = (Outcome.ENERGY_DRIFT, Outcome.OVERLAP, Outcome.NON_FINITE)


def ending_type(n_atoms: int) -> np.dtype[np.void]:
    """One row per trajectory. `uncertain_step` is its first uncertain step, or -1."""
    counts = [(name, "i4") for name in ("trajectory", "isomer", "n_modes", "step", "uncertain_step")]
    vectors = [(name, "f8", (n_atoms, 3)) for name in ("positions", "velocities")]
    return np.dtype([*counts, ("outcome", "i1"), *vectors])


def hop_type(n_atoms: int) -> np.dtype[np.void]:
    """One row per hop. A frustrated hop was drawn, but refused for lack of kinetic energy."""
    return np.dtype(
        [
            *[(name, "i4") for name in ("trajectory", "step", "source", "target")],
            ("frustrated", "?"),
            ("probability", "f8"),
            ("gap", "f8"),
            ("positions", "f8", (n_atoms, 3)),
        ]
    )


class SeriesLayout(NamedTuple):
    shape: tuple[int, ...]  # of one frame
    dtype: str
    stride: str | None  # the attribute, of the file and of the settings, with the steps between frames
    fill: float = np.nan  # after a trajectory's end


def series_layout(n_atoms: int, n_states: int) -> dict[str, SeriesLayout]:
    return {
        "states": SeriesLayout((), "i1", None, -1),
        "energies": SeriesLayout((n_states,), "f8", "energy_stride"),
        "kinetic_energies": SeriesLayout((), "f4", "energy_stride"),
        "bath_energies": SeriesLayout((), "f4", "energy_stride"),
        "oscillator_strengths": SeriesLayout((count_pairs(n_states),), "f4", "energy_stride"),
        "positions": SeriesLayout((n_atoms, 3), "f4", "stride"),
        "velocities": SeriesLayout((n_atoms, 3), "f4", "stride"),
    }


def series_strides(file: h5py.File) -> dict[str, int]:
    """The steps between the frames of each time series in a file."""
    layouts = {name: layout for name, layout in series_layout(0, 0).items() if name in file}
    return {name: int(file.attrs.get(layout.stride, 1)) if layout.stride else 1 for name, layout in layouts.items()}


def add_series(
    file: h5py.File,
    name: str,
    layout: SeriesLayout,
    trajectories: int,
    frames: int,
    rows_per_chunk: int = CHUNK_TRAJECTORIES,
    compression: str | None = None,
) -> None:
    shape, dtype, _, fill = layout
    rows = min(trajectories, rows_per_chunk)
    most = max(1, CHUNK_BYTES // (rows * np.dtype(dtype).itemsize * int(np.prod(shape))))
    # Chunks that divide the length evenly leave no padding on disk.
    chunks = (rows, -(-frames // -(-frames // most)), *shape)
    file.create_dataset(
        name, (trajectories, frames, *shape), dtype, chunks=chunks, fillvalue=fill, compression=compression
    )


@contextmanager
def create_ensemble(
    target: hdf5.Source,
    molecule: Molecule,
    n_states: int,
    trajectories: int,
    settings: EnsembleSettings,
    extras: Collection[Extra] = (),
) -> Iterator[h5py.File]:
    """Make the time series. The caller fills them, and adds the tables `endings` and `hops`."""
    present = {
        "bath_energies": settings.thermostat and not settings.gap_driven,
        "oscillator_strengths": "oscillator_strengths" in extras,
    }
    with hdf5.create_file(target, "ensemble") as file:
        hdf5.write_molecule(file, molecule)
        for name in ("time_step", "stride", "energy_stride", "iteration"):
            file.attrs[name] = getattr(settings, name)
        for name, layout in series_layout(molecule.n_atoms, n_states).items():
            if not present.get(name, True):
                continue
            frames = settings.steps // (getattr(settings, layout.stride) if layout.stride else 1) + 1
            # States seldom change, so compressing them saves more than thinning them would, and loses nothing.
            compression = "gzip" if name == "states" and settings.energy_stride > 1 else None
            add_series(file, name, layout, trajectories, frames, compression=compression)
        yield file


class Series:
    """One time series of all the parts of an ensemble, indexed like an array by a row or a slice of rows first."""

    def __init__(self, parts: Sequence[h5py.Dataset]) -> None:
        self._parts, self._firsts = parts, np.cumsum([0, *map(len, parts)]).tolist()
        self.shape, self.dtype = (self._firsts[-1], *parts[0].shape[1:]), parts[0].dtype

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, key: Any) -> Any:
        rows, *rest = (key or (slice(None),)) if isinstance(key, tuple) else (key,)
        chosen = range(len(self))[rows]
        if isinstance(chosen, int):
            part = bisect_right(self._firsts, chosen) - 1
            return self._parts[part][chosen - self._firsts[part], *rest]
        pieces = []
        for part, first in zip(self._parts, self._firsts, strict=False):
            own = chosen[bisect_left(chosen, first) : bisect_left(chosen, first + len(part))]
            pieces.append(part[slice(own.start - first, own.stop - first, own.step) if own else slice(0, 0), *rest])
        return np.concatenate(pieces)

    def __array__(self, *_: Any, **__: Any) -> NDArray[Any]:
        return np.asarray(self[:])


class Ensemble:
    """The open files of an ensemble, each with some of its trajectories. Series are indexed [row, frame].

    `states` has a frame at every step, `positions` and `velocities` one every `stride` steps, and the others one
    every `energy_stride`. At a hop, the stored state and velocities are those after it.

    An imported ensemble names its `program`. Its energies, kinetic energies, velocities, oscillator strengths and
    hops' probabilities and gaps are NaN where the program did not write them, and its states need not be in order
    of energy. States and positions are always there, up to a trajectory's end; where a program wrote geometries
    at uneven intervals, `held` marks the frames that only repeat the last one written.
    """

    def __init__(self, files: Sequence[h5py.File]) -> None:
        def series(name: str) -> Series:
            return Series([part[name] for part in files])

        def optional(name: str) -> Series | None:
            return series(name) if all(name in part for part in files) else None

        self.files, file = files, files[0]
        self.molecule = hdf5.read_molecule(file)
        self.time_step = float(file.attrs["time_step"])
        self.stride = int(file.attrs["stride"])
        self.energy_stride = int(file.attrs.get("energy_stride", 1))
        self.iteration = int(file.attrs["iteration"])
        self.program = str(file.attrs.get("program", ""))
        # What the program's clock shows at step 0, which is the initial geometry. Lifetimes count from step 0.
        self.start_time = float(file.attrs.get("start_time", 0))
        self.states, self.energies = series("states"), series("energies")
        self.kinetic_energies = series("kinetic_energies")
        self.bath_energies, self.oscillator_strengths = optional("bath_energies"), optional("oscillator_strengths")
        self.positions, self.velocities = series("positions"), series("velocities")
        self.held = optional("held")
        self.endings: NDArray[np.void] = series("endings")[:]
        self.hops: NDArray[np.void] = series("hops")[:]

    def __len__(self) -> int:
        return len(self.endings)

    @property
    def n_states(self) -> int:
        return int(self.energies.shape[2])

    @property
    def state_names(self) -> list[str]:
        """Such as S1 or, in an imported ensemble, T1 or its component T1(-1)."""
        names = self.files[0].attrs.get("state_names", [f"S{state}" for state in range(self.n_states)])
        return [str(name) for name in names]

    @property
    def names(self) -> list[str]:
        """What a message calls each trajectory: the folder or file that it was imported from, or its number."""
        if all("names" in part for part in self.files):
            return [name for part in self.files for name in part["names"].asstr()[:]]
        return [f"trajectory {number}" for number in self.endings["trajectory"]]

    @property
    def steps(self) -> int:
        return int(self.states.shape[1]) - 1

    @property
    def certain(self) -> Bools:
        """The trajectories that neither broke nor met an uncertain frame."""
        return np.isin(self.endings["outcome"], VALID_TO_END) & (self.endings["uncertain_step"] < 0)

    def stored_frames(self, certain_only: bool) -> Ints:
        """How many stored geometries each trajectory has before it broke or, if asked, became uncertain."""
        endings = self.endings
        last = endings["step"] - ~np.isin(endings["outcome"], VALID_TO_END)
        if certain_only:
            last = np.where(endings["uncertain_step"] < 0, last, endings["uncertain_step"] - 1)
        return np.asarray(last // self.stride + 1)

    @cached_property
    def _hop_order(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.hops["trajectory"], kind="stable")
        return order, self.hops["trajectory"][order]

    def hops_of(self, row: int) -> NDArray[np.void]:
        order, trajectories = self._hop_order
        number = self.endings["trajectory"][row]
        return self.hops[order[slice(*np.searchsorted(trajectories, [number, number + 1]))]]

    def geometries(self, row: int) -> dict[int, Floats]:
        """A trajectory's geometries by their step, in order: those at the stride, at its hops and at its end."""
        ending, hops = self.endings[row], self.hops_of(row)
        found = dict(zip(range(0, ending["step"], self.stride), self.positions[row], strict=False))
        for frame in [] if self.held is None else np.flatnonzero(self.held[row]).tolist():
            found.pop(frame * self.stride, None)
        made = hops[~hops["frustrated"]]
        found.update(zip(made["step"].tolist(), made["positions"], strict=True))
        found[int(ending["step"])] = ending["positions"]
        return dict(sorted(found.items()))

    def conserved_energies(self, row: int) -> Floats:
        """A trajectory's total energy, with any thermostat's, at each stored energy up to its end."""
        states = self.states[row, : self.endings["step"][row] + 1 : self.energy_stride]
        frames = slice(len(states))
        bath = 0 if self.bath_energies is None else self.bath_energies[row, frames]
        potential = self.energies[row, frames][np.arange(len(states)), states]
        return np.asarray(potential + self.kinetic_energies[row, frames] + bath)

    def gather(self, series: Series, rows: Ints, columns: Ints) -> Floats:
        """Scattered entries of a series, without reading the rest."""
        entries = [series[row, column] for row, column in zip(rows, columns, strict=True)]
        return np.array(entries, dtype=float).reshape(len(rows), *series.shape[2:])

    def summary(self) -> dict[str, Any]:
        counts = np.bincount(self.endings["outcome"], minlength=len(Outcome))
        return {
            "trajectories": len(self),
            "states": self.n_states,
            "time_step": self.time_step,
            "duration": self.steps * self.time_step,
            "steps_taken": int(self.endings["step"].sum(dtype=np.int64)),
            "hops": int((~self.hops["frustrated"]).sum()),
            "frustrated_hops": int(self.hops["frustrated"].sum()),
            "outcomes": {kind.name.lower(): int(counts[kind]) for kind in Outcome if counts[kind]},
            "broken": int(counts[list(BROKEN)].sum()),
            "certain": int(self.certain.sum()),
            **({"program": self.program, "state_names": self.state_names} if self.program else {}),
        }


@contextmanager
def open_ensemble(*sources: hdf5.Source) -> Iterator[Ensemble]:
    with ExitStack() as stack:
        yield Ensemble([stack.enter_context(hdf5.open_file(source, "ensemble")) for source in sources])


def write_ensemble(target: hdf5.Source, ensemble: Ensemble) -> None:
    """All the parts as one file."""
    first = ensemble.files[0]
    with hdf5.create_file(target, "ensemble") as file:
        file.attrs.update(first.attrs)
        for name, like in first.items():
            if name == FINAL_STATE or not all(name in part for part in ensemble.files):
                continue
            series = Series([part[name] for part in ensemble.files])
            copy = file.create_dataset_like(name, like, shape=series.shape)
            rows = max(1, COPY_BYTES // (series.dtype.itemsize * int(np.prod(series.shape[1:]))))
            for start in range(0, len(series), rows):
                copy[start : start + rows] = series[start : start + rows]
