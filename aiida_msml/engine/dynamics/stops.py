"""Conditions that end a trajectory. Each gives masks over the swarm, named by outcome."""

from typing import Protocol

import numpy as np

from aiida_msml.engine.arrays import Array, Backend
from aiida_msml.engine.dynamics.parts import Part
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.geometry import atom_pairs
from aiida_msml.engine.records.ensemble import Outcome
from aiida_msml.engine.records.molecule import OVERLAP_FRACTION, Molecule
from aiida_msml.engine.records.thresholds import Thresholds

Verdicts = dict[Outcome, Array]
OVERLAP_CHECK_STEPS = 8
TINY = 1e-12


class Stop(Protocol):
    def __call__(self, swarm: Swarm, step: int) -> Verdicts: ...


class Broken(Part):
    """Non-finite numbers, collapsed atoms, or a total energy, with any thermostat's, that has left its start."""

    remembers = ("_initial",)

    def __init__(self, molecule: Molecule, size: int, backend: Backend, max_drift: float) -> None:
        self._xp, self._max_drift = backend.xp, max_drift
        self._first, self._second = map(backend.put, atom_pairs(molecule.n_atoms))
        self._closest_squared = backend.put((OVERLAP_FRACTION * molecule.bond_lengths) ** 2)
        self._initial = backend.put(np.zeros(size))

    def __call__(self, swarm: Swarm, step: int) -> Verdicts:
        total = swarm.potential_energy + swarm.kinetic
        if swarm.bath_energies is not None:
            total += swarm.bath_energies
        if step == 0:
            self._initial[:] = total
        drift = abs(total - self._initial[swarm.slots])
        checks_overlap = step % OVERLAP_CHECK_STEPS == 0  # costly for large molecules, and a collapse lasts
        count = self._xp.count_nonzero
        all_finite = count(self._xp.isfinite(swarm.energies)) == len(drift) * swarm.energies.shape[1]
        if all_finite and not checks_overlap and count(drift < self._max_drift) == len(drift):
            return {}
        verdicts = {Outcome.NON_FINITE: ~self._xp.isfinite(swarm.energies.sum(-1) + swarm.kinetic)}
        if checks_overlap:
            separations = swarm.positions[:, self._first] - swarm.positions[:, self._second]
            squared = self._xp.einsum("bpx,bpx->bp", separations, separations)
            verdicts[Outcome.OVERLAP] = (squared < self._closest_squared).any(-1)
        verdicts[Outcome.ENERGY_DRIFT] = drift > self._max_drift
        return verdicts


class Uncertain(Part):
    """A negative gap beside the current state, or an energy's uncertainty over its threshold in or beside it.

    That is |E_main - E_aux| or a committee's spread, whose forces and couplings count towards the current state.
    A trajectory is uncertain from its first such frame. With a `stop_factor`, it stops at a negative gap, or at
    that multiple of a threshold. The arrays, one row per slot, keep the frame that was furthest over one or,
    with `watches_all`, nearest to one.
    """

    remembers = ("first_steps", "peaks", "peak_steps", "peak_is_current", "peak_positions")

    def __init__(
        self,
        thresholds: Thresholds,
        shape: tuple[int, ...],
        backend: Backend,
        stop_factor: float | None,
        watches_all: bool,
    ) -> None:
        self._xp, self._stop_factor = backend.xp, stop_factor
        self._thresholds = thresholds
        self._scales = backend.put(1 / np.maximum(thresholds.values, TINY))
        self._all_states = backend.put(np.arange(len(thresholds.values)))
        self.first_steps = backend.put(np.full(shape[0], -1))
        self.peaks = backend.put(np.full(shape[0], 0.0 if watches_all else 1.0))
        self.peak_steps = backend.put(np.full(shape[0], -1))
        self.peak_is_current = backend.put(np.zeros(shape[0], dtype=bool))
        self.peak_positions = backend.put(np.zeros(shape))

    def __call__(self, swarm: Swarm, step: int) -> Verdicts:
        away = abs(self._all_states - swarm.states[:, None])
        ratios = self._ratios(swarm)
        current, worst = ratios[swarm.index, swarm.states], self._xp.amax(ratios * (away <= 1), -1)
        disordered = swarm.energies[:, 1:] < swarm.energies[:, :-1]
        negative = (disordered & (away[:, 1:] + away[:, :-1] == 1)).any(-1)
        rising = worst > self.peaks[swarm.slots]
        if not (rising | negative).any():
            return {}
        self.first_steps[swarm.slots[((worst > 1) | negative) & (self.first_steps[swarm.slots] < 0)]] = step
        slots = swarm.slots[rising]
        self.peaks[slots], self.peak_steps[slots] = worst[rising], step
        self.peak_is_current[slots], self.peak_positions[slots] = current[rising] > 1, swarm.positions[rising]
        if self._stop_factor is None:
            return {}
        stopped = worst > self._stop_factor
        return {
            Outcome.NEGATIVE_GAP: negative,
            Outcome.UNCERTAIN_CURRENT: stopped & (current > 1),
            Outcome.UNCERTAIN_ADJACENT: stopped,
        }

    def _ratios(self, swarm: Swarm) -> Array:
        """(rows, states): uncertainty over threshold."""
        if swarm.energy_spread is None:
            return abs(swarm.energies - swarm.auxiliary_energies) * self._scales
        ratios, current = swarm.energy_spread * self._scales, (swarm.index, swarm.states)
        limits = self._thresholds
        for spread, limit in ((swarm.force_spread, limits.force), (swarm.coupling_spread, limits.coupling)):
            if spread is not None and limit is not None:
                ratios[current] = self._xp.maximum(ratios[current], spread / max(limit, TINY))
        return ratios


class Decayed:
    """An S1/S0 gap so small that a single-reference method no longer holds, for any of its states."""

    def __init__(self, gap: float) -> None:
        self._gap = gap

    def __call__(self, swarm: Swarm, step: int) -> Verdicts:
        return {Outcome.DECAYED: swarm.energies[:, 1] - swarm.energies[:, 0] < self._gap}


class Relaxed(Part):
    """An unbroken stay in the ground state."""

    remembers = ("_stayed",)

    def __init__(self, steps: int, size: int, backend: Backend) -> None:
        self._steps = max(steps, 1)
        self._stayed = backend.put(np.zeros(size, dtype=np.int64))

    def __call__(self, swarm: Swarm, step: int) -> Verdicts:
        stayed = (self._stayed[swarm.slots] + 1) * (swarm.states == 0)
        self._stayed[swarm.slots] = stayed
        return {Outcome.RELAXED: stayed >= self._steps}


def any_of(verdicts: Verdicts) -> Array:
    first, *others = verdicts.values()
    for mask in others:
        first = first | mask
    return first
