"""One trajectory as a program wrote it, in our units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.text import read_element
from aiida_msml.engine.records.ensemble import Outcome
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.dynamics import MAX_STEPS

Files = Mapping[str, Path]  # one trajectory's files, by their role

MAX_STATE_NUMBERS = 128  # an ensemble stores a state in a signed byte
ENDING_KEYS = ("isomer", "uncertain_step")  # the columns of `endings` that both our exports carry
MASS_TOLERANCE = 1e-3  # amu: programs' tables differ by less, and isotopes by more
SERIES = ("positions", "velocities", "energies", "kinetic_energies", "bath_energies", "oscillator_strengths")
PER_FRAME = ("steps", "states", *SERIES, "forces", "couplings", "probabilities", "has_geometry")
SPIN_LETTERS = {1: "S", 2: "D", 3: "T", 4: "Q"}


@dataclass(frozen=True, eq=False)
class Run:
    """Arrays have a row for each of `steps`. What was not written is NaN, or None if it never was."""

    molecule: Molecule
    time_step: float | None  # None if a single frame does not tell
    steps: Ints  # rising, from 0 at the initial geometry
    states: Ints
    positions: Floats
    velocities: Floats | None = None
    energies: Floats | None = None
    kinetic_energies: Floats | None = None
    bath_energies: Floats | None = None
    oscillator_strengths: Floats | None = None
    forces: Floats | None = None
    couplings: Floats | None = None
    probabilities: Floats | None = None  # of the hop that was made at a frame
    has_geometry: Bools | None = None  # where the program wrote one, finite or not, if not at every frame
    hops: NDArray[np.void] | None = None  # the ensemble's table, if the file has one
    energy_stride: int = 1  # the energies between its multiples need not be kept
    exact_hops: bool = False  # a hop has a frame even where the output skips steps
    state_names: Sequence[str] = ()
    one_spin: int | None = None  # how many of the first states share a spin, if not all do
    electrons: Mapping[str, int] = field(default_factory=dict)  # `charge` and `multiplicity`, where stated
    start_time: float = 0.0  # the program's clock at step 0
    least_steps: int = 0  # of the ensemble, where an export says how long that was
    outcome: Outcome | None = None  # where the files say how it ended
    relaxed_after: float | None = None  # fs in the ground state after which the program was told to stop
    ending: Mapping[str, int] = field(default_factory=dict)  # further columns of the table `endings`
    name: str = ""
    program: str = ""
    notes: Sequence[str] = ()

    def __getitem__(self, rows: Any) -> Self:
        arrays = {name: values[rows] for name in PER_FRAME if (values := getattr(self, name)) is not None}
        return replace(self, **arrays)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    @property
    def n_states(self) -> int:
        """Zero if the files do not say."""
        return len(self.state_names) or (0 if self.energies is None else int(self.energies.shape[1]))

    @property
    def drawn(self) -> Ints:
        """The rows that have a finite geometry."""
        return np.flatnonzero(np.isfinite(self.positions).all(axis=(1, 2)))

    @property
    def hop_rows(self) -> Ints:
        return np.flatnonzero(np.diff(self.states)) + 1

    def time_at(self, row: Any) -> str:
        return f"{self.start_time + self.steps[row] * (self.time_step or 0):.6g} fs"


def molecule_of(symbols: Sequence[str], masses: Floats | None = None) -> Molecule:
    try:
        numbers, usual = zip(*map(read_element, symbols), strict=True)
    except ValueError as error:
        raise InputError(f"its atoms cannot be read ({error})") from None
    if masses is None:
        return Molecule(numbers, masses=usual)
    if len(masses) != len(numbers) or not (masses > 0).all():
        raise InputError("its masses do not fit its atoms")
    return Molecule(numbers, masses=tuple(np.where(abs(masses - usual) < MASS_TOLERANCE, usual, masses)))


def spin_state_names(multiplicity: int, count: int) -> list[str]:
    """Singlets and doublets count from 0, and the others from 1."""
    letter = SPIN_LETTERS.get(multiplicity, f"M{multiplicity}_")
    return [f"{letter}{state + (multiplicity > 2)}" for state in range(count)]


def of_state(energies: Floats, states: Ints) -> Floats:
    if len(states) and not 0 <= states.min() <= states.max() < energies.shape[1]:
        raise InputError(f"it is in a state that is not one of its {energies.shape[1]}")
    return np.asarray(energies[np.arange(len(states)), states])


def spread(values: NDArray[Any], own_steps: Ints, steps: Ints) -> Floats:
    """Values that were written at `own_steps`, at each of `steps`."""
    result = np.full((len(steps), *values.shape[1:]), np.nan)
    _, source, target = np.intersect1d(own_steps, steps, assume_unique=True, return_indices=True)
    result[target] = values[source]
    return result


def restart_notes(kept: Bools) -> list[str]:
    return [] if kept.all() else [f"It goes back in time: {(~kept).sum()} frames give way to later ones."]


def steps_at(times: Floats, time_step: float, precision: float) -> Ints:
    steps = np.rint(times / time_step)
    if (uneven := abs(steps * time_step - times) > precision + 1e-6 * times).any():
        raise InputError(f"its time step is not constant (there is a frame at {times[uneven][0]:.6g} fs)")
    if steps.max() > MAX_STEPS:
        raise InputError(f"it has over {MAX_STEPS:,} steps")
    return np.asarray(steps, dtype=int)


def time_grid(times: Floats, precision: float, counted: Floats | None = None) -> tuple[Ints, float | None]:
    """The steps of rising times that were rounded to `precision`, and the roundest time step that gives them.

    `counted` is the program's own count of steps, which tells the time step of output at a stride.
    """
    if not times.any():
        return np.zeros(len(times), int), None
    intervals = np.diff(times, prepend=0)
    strides = np.zeros(len(times)) if counted is None else np.diff(counted, prepend=0)
    if (known := (strides > 0) & (intervals > 0)).any():
        rough = float(np.median(intervals[known] / strides[known]))
    else:
        rough = float(intervals[intervals > 0].min())
    steps = np.rint(intervals / rough).cumsum()
    exact = float(times[-1] / max(steps[-1], 1))
    rounded = (round(exact, digits) for digits in range(8))
    time_step = next((step for step in rounded if step and (abs(steps * step - times) <= precision).all()), exact)
    return steps_at(times, time_step, 2 * precision), time_step
