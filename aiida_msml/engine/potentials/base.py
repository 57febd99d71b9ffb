"""The one interface that every source of energies and gradients has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Array, Backend, Floats
from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import Extra, Frames


def ignore_progress(done: int, total: int) -> None:
    """The default for callers that show no progress."""


@dataclass(frozen=True)
class Runtime:
    """What a job lends to the code that it runs."""

    cores: int = 1
    device: str = "cpu"
    model: Path | None = None  # the job's model file
    guides: Sequence[Frames] = ()  # labelled frames whose orbitals start new calculations
    progress: Callable[[int, int], None] = ignore_progress
    checkpoints: Checkpoints = field(default_factory=Checkpoints)


@dataclass
class Prediction:
    """A geometry that failed has NaN for all its numbers."""

    energies: Array  # (batch, states), float64, eV
    gradients: Array  # (batch, states asked for, atoms, 3), float64, eV/Angstrom
    auxiliary_energies: Array | None = None  # (batch, states): a second opinion, for uncertainty
    failures: list[str] | None = None  # per geometry: why it failed, or ""
    orbitals: Floats | None = None  # (batch, basis functions, active orbitals)
    # The extras, for the pairs of states i < j in the order of `np.triu_indices`.
    couplings: Array | None = None  # (batch, pairs, atoms, 3): (E_j - E_i) <i|grad j> in eV/Angstrom, of any sign
    oscillator_strengths: Array | None = None  # (batch, pairs)
    # A committee's standard deviations over its members, shaped like the values that they belong to.
    energy_spread: Array | None = None
    gradient_spread: Array | None = None
    coupling_spread: Array | None = None

    @property
    def first_failure(self) -> str:
        """Why some of its numbers are NaN."""
        return next(filter(None, self.failures or ()), "not finite")


class Potential(ABC):
    """The electronic states of one molecule, as a function of its geometry."""

    n_states: int
    backend = Backend()  # where the arrays of `evaluate` live
    offers: frozenset[Extra] = frozenset()  # what it can give beside energies and gradients
    extras: frozenset[Extra] = frozenset()  # what of that it does give
    has_journal = False  # true if it keeps each result in the job's checkpoints, and stops when they say so
    recalled = 0  # results that came from an earlier job's journal

    def include(self, extras: Iterable[Extra]) -> None:
        """Have every later prediction carry these, and no other extras, since they cost time."""
        wanted = frozenset(extras)
        if missing := sorted(wanted - self.offers):
            raise InputError(f"This potential gives no {missing[0].replace('_', ' ')}: use one that does.")
        self.extras = wanted

    @abstractmethod
    def evaluate(self, positions: Array, gradient_states: Array) -> Prediction:
        """Give all energies of `positions` (batch, atoms, 3), and the gradients asked for.

        `gradient_states` is (batch, k): row i lists the states whose gradients geometry i needs. k may be 0.
        """

    def evaluate_states(self, positions: Floats, states: Sequence[int]) -> Prediction:
        """Ask for the same gradients at every geometry, with numpy arrays in and out."""
        put, get = self.backend.put, self.backend.get
        wanted = np.tile(np.array(states, dtype=np.int64), (len(positions), 1))
        found = self.evaluate(put(positions), put(wanted))
        arrays = {name: values for name, values in vars(found).items() if name not in ("failures", "orbitals")}
        fetched: dict[str, Any] = {name: get(values) for name, values in arrays.items() if values is not None}
        return replace(found, **fetched)

    def molden(self, positions: Floats) -> str | None:
        """The converged orbitals at one geometry in Molden format, if the method has orbitals."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release worker processes. Use `contextlib.closing`."""
