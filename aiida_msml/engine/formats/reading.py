"""What the reader of any dataset format gives, and what those readers do alike."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.file_units import Units
from aiida_msml.engine.phases import count_pairs
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.records.molecule import MAX_STATES, Molecule

# States of one spin are in order, but for roots that a correction such as CASPT2 has swapped now and then.
MOST_SWAPPED = 0.1


@dataclass(frozen=True)
class Reading:
    """A file's frames in our units, before any check."""

    blocks: Sequence[Frames]  # in the file's order, of any lengths
    format: str
    units: Units | str  # how the file was read, for the user to see
    places: Sequence[str] = ()  # where each frame is, such as `row 3`; default: `frame 0`, `frame 1`, ...
    notes: Sequence[str] = ()  # what was converted or left out
    files: Sequence[Path] = ()  # of a folder: the files in it that were read, which become the provenance

    def place(self, frame: int) -> str:
        return self.places[frame] if self.places else f"frame {frame}"


def check_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise InputError(f"{path.name} is over {limit >> 20:,} MiB: split it.")


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Turn what a wrongly shaped record raises into an error that names it."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"Correct {where}: it has no `{error.args[0]}`.") from None
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        cause = re.split(r"\. [A-Z]", str(error))[0].removesuffix(".")
        raise InputError(f"Correct {where}: {cause[:300]}.") from None


def shaped(values: Any, name: str, *shape: int) -> Floats:
    array = np.asarray(values, dtype=float)
    if array.shape != shape:
        raise ValueError(f"`{name}` has the shape {array.shape}, not {shape}")
    return array


def vectors_by_state(values: Any, name: str, atoms: int, atoms_first: bool) -> Floats:
    """(states or pairs, atoms, 3), from that order or its transpose. `atoms_first` decides where both fit."""
    array = np.asarray(values, dtype=float)
    if array.shape == (atoms, 3):
        return array[None]
    if array.ndim != 3 or array.shape[2] != 3 or atoms not in array.shape[:2]:
        raise ValueError(f"`{name}` has the shape {array.shape}, which does not fit {atoms} atoms")
    return array.swapaxes(0, 1) if array.shape[0] == atoms and (atoms_first or array.shape[1] != atoms) else array


def gaps(energies: Floats) -> Floats:
    """E_j - E_i of every pair i < j."""
    return np.array([upper - lower for i, lower in enumerate(energies) for upper in energies[i + 1 :]])


def unless_zero(vectors: Floats) -> Floats:
    """Programs fill the gradients and couplings (..., atoms, 3) that they did not compute with zeros."""
    return np.where(vectors.any(axis=(-2, -1), keepdims=True), vectors, np.nan)


def falling_states(energies: Floats) -> Ints:
    """Those of (frames, states) that often lie above the next, as the last singlet does above the first triplet."""
    falls = np.diff(np.where(np.isinf(energies), np.nan, energies)) < 0
    return np.flatnonzero(falls.sum(axis=0) > MOST_SWAPPED * len(energies))


def one_frame(
    molecule: Molecule,
    positions: Any,
    energies: Any,
    forces: Floats | None,
    couplings: Floats | None = None,
    oscillator_strengths: Floats | None = None,
    level: str = "",
) -> Frames:
    """Raises `ValueError` for labels that do not fit each other. Couplings that are all zero were not computed."""
    atoms, states = molecule.n_atoms, len(energies)
    if states > MAX_STATES:
        raise ValueError(f"it has {states} energies, over the limit of {MAX_STATES}")
    if couplings is not None:
        couplings = unless_zero(shaped(couplings, "couplings", count_pairs(states), atoms, 3))
    frame = Frames(
        molecule,
        shaped(positions, "positions", atoms, 3)[None],
        shaped(energies, "energies", states)[None],
        np.full((1, states, atoms, 3), np.nan) if forces is None else shaped(forces, "forces", states, atoms, 3)[None],
        make_origins(1, "imported"),
        level,
        couplings=None if couplings is None or np.isnan(couplings).all() else couplings[None],
        oscillator_strengths=None if oscillator_strengths is None or states < 2 else oscillator_strengths[None],
    )
    if not np.isfinite(frame.positions).all():
        raise ValueError("a position is not a finite number")
    return frame


@dataclass(frozen=True)
class Spin:
    """The states of one multiplicity, among a file's states, which are listed spin by spin."""

    counts: Mapping[int, int]  # by multiplicity, in the file's order
    multiplicity: int

    @classmethod
    def among(cls, counts: Mapping[int, int], wanted: int | None) -> Spin:
        held = {multiplicity: count for multiplicity, count in counts.items() if count > 0}
        if wanted not in (None, *held):
            known = " and ".join(map(str, held))
            raise InputError(f"The file's states have multiplicity {known}, not {wanted}: change `--multiplicity`.")
        return cls(held, wanted or min(held))

    @property
    def states(self) -> slice:
        start = sum(count for multiplicity, count in self.counts.items() if multiplicity < self.multiplicity)
        return slice(start, start + self.counts[self.multiplicity])

    def pairs(self, values: Floats, diagonal: bool = False) -> Floats | None:
        """Its pairs i < j, from rows for the pairs of all states, of each spin in turn, or of the first spin.

        With `diagonal`, the rows include i = j. None if they fit none of these.
        """
        spins = np.repeat(list(self.counts), list(self.counts.values()))
        lower, upper = np.triu_indices(len(spins), 0 if diagonal else 1)
        alike = spins[lower] == spins[upper]
        own = alike & (spins[lower] == self.multiplicity) & (lower < upper)
        for listed in (np.ones_like(alike), alike, alike & (spins[lower] == spins[0])):
            if listed.sum() == len(values) and own.any() and listed[own].all():
                return values[own[listed]]
        return None

    def notes(self) -> list[str]:
        others = [f"{count} of multiplicity {spin}" for spin, count in self.counts.items() if spin != self.multiplicity]
        kept = f"Kept the {self.counts[self.multiplicity]} states of multiplicity {self.multiplicity}"
        return [f"{kept}, and left out {' and '.join(others)}, since a model has one spin."] if others else []
