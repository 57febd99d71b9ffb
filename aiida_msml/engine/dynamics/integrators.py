"""Velocity Verlet, on the current surface or driven along the gap."""

import numpy as np

from aiida_msml.engine.arrays import Array, Ints
from aiida_msml.engine.dynamics.parts import Part
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.randomness import derive_seed, uniform
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.dynamics import GapDrivenSettings
from aiida_msml.engine.units import AMU


class Verlet(Part):
    """v += F dt/2m, x += v dt, new F, v += F dt/2m."""

    def __init__(self, potential: Potential, molecule: Molecule, time_step: float) -> None:
        self.potential, self.time_step = potential, time_step
        # With a leading axis, a single trajectory is spared the cost of broadcasting.
        masses = AMU * np.repeat(molecule.masses, 3)[None]
        self._half_masses = potential.backend.put(masses / 2)
        self._half_kick = potential.backend.put(time_step / 2 / masses.reshape(1, -1, 3))

    def start(self, swarm: Swarm) -> None:
        """Give energies and forces to a swarm that is new, or whose states have changed."""
        self._set_forces(swarm)
        self._set_kinetic(swarm)

    def advance(self, now: Swarm) -> Swarm:
        return self._advance(now, now.velocities)

    def _advance(self, now: Swarm, velocities: Array) -> Swarm:
        velocities = velocities + self._half_kick * now.forces
        after = Swarm(now.slots, now.index, now.states, now.positions + self.time_step * velocities, velocities)
        self._set_forces(after)
        velocities += self._half_kick * after.forces
        self._set_kinetic(after)
        return after

    def _set_forces(self, swarm: Swarm) -> None:
        swarm.forces = -self._evaluate(swarm, swarm.states[:, None])[:, 0]

    def _set_kinetic(self, swarm: Swarm) -> None:
        # A matrix product would round differently with the size of the batch.
        flat = swarm.velocities.reshape(len(swarm), -1)
        swarm.kinetic = (flat * flat * self._half_masses).sum(-1)

    def _evaluate(self, swarm: Swarm, gradient_states: Array) -> Array:
        found = self.potential.evaluate(swarm.positions, gradient_states)
        swarm.energies, swarm.auxiliary_energies = found.energies, found.auxiliary_energies
        swarm.couplings, swarm.oscillator_strengths = found.couplings, found.oscillator_strengths
        if found.energy_spread is not None:
            swarm.energy_spread = found.energy_spread
            swarm.force_spread, swarm.coupling_spread = map(
                self._largest, (found.gradient_spread, found.coupling_spread)
            )
        return found.gradients

    def _largest(self, values: Array) -> Array:
        if values is None or not values.shape[1]:
            return None
        return self.potential.backend.xp.amax(values.reshape(len(values), -1), -1)


class GapDrivenVerlet(Verlet):
    """Gap-driven dynamics (Martyka et al. 2025, Eqs. 3-5).

    The force is F_upper - F_lower while the gap is above the threshold, and the current surface's below
    it. Velocities are scaled by sqrt(1 - E_excess/E_kin) to keep the total energy; where E_excess exceeds
    E_kin they cannot be, and the trajectory follows its surface whatever the gap.
    """

    remembers = ("_total_energy",)

    def __init__(
        self,
        potential: Potential,
        molecule: Molecule,
        time_step: float,
        settings: GapDrivenSettings,
        seed: int,
        trajectories: Ints,
    ) -> None:
        super().__init__(potential, molecule, time_step)
        self._settings, self._xp = settings, potential.backend.xp
        if settings.lower_state is None:
            draws = uniform(derive_seed(seed, "state pair"), trajectories, 0)
            lower = (draws * (potential.n_states - 1)).astype(np.int64)
        else:
            lower = np.full(len(trajectories), settings.lower_state)
        self._pairs = potential.backend.put(np.stack([lower, lower + 1], axis=1))
        # Half on each surface, in a pattern (lower, upper, upper, lower) that two alternating isomers share evenly.
        self._on_upper = potential.backend.put((trajectories + trajectories // 2) % 2 == 1)
        self._total_energy = potential.backend.put(np.zeros(len(trajectories)))

    def start(self, swarm: Swarm) -> None:
        where = self._xp.where
        lower, upper = self._pairs[:, 0], self._pairs[:, 1]
        self._evaluate(swarm, self._pairs[:, :0])
        super()._set_kinetic(swarm)
        inherited = swarm.potential_energy + swarm.kinetic
        swarm.states = where(self._on_upper, upper, lower)
        if self._settings.keep_total_energy:
            swarm.states = where(swarm.potential_energy < inherited, swarm.states, lower)
        inherits = (swarm.potential_energy < inherited) & self._settings.keep_total_energy
        self._total_energy[:] = where(inherits, inherited, swarm.potential_energy + swarm.kinetic)
        super().start(swarm)

    def _set_forces(self, swarm: Swarm) -> None:
        where = self._xp.where
        pairs = self._pairs[swarm.slots]
        gradients = self._evaluate(swarm, pairs)
        lower, upper = gradients[:, 0], gradients[:, 1]
        gap = swarm.energies[swarm.index, pairs[:, 1]] - swarm.energies[swarm.index, pairs[:, 0]]
        # E_excess < E_kin says the same as this, and needs no velocities.
        affordable = swarm.potential_energy < self._total_energy[swarm.slots]
        driven = (gap > self._settings.threshold) & affordable
        surface = where((swarm.states == pairs[:, 0])[:, None, None], lower, upper)
        swarm.forces = -where(driven[:, None, None], upper - lower, surface)

    def _set_kinetic(self, swarm: Swarm) -> None:
        super()._set_kinetic(swarm)
        allowed = self._total_energy[swarm.slots] - swarm.potential_energy
        scalable = (allowed > 0) & (swarm.kinetic > 0)
        ratio = self._xp.where(scalable, allowed / (swarm.kinetic + ~scalable), 1.0)
        swarm.velocities *= self._xp.sqrt(ratio)[:, None, None]
        swarm.kinetic = swarm.kinetic * ratio
