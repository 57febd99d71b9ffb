"""Velocity Verlet between two half steps of a Nose-Hoover chain (Martyna, Tuckerman, Tobias and Klein, 1996)."""

import numpy as np

from aiida_msml.engine.arrays import Array, Floats, Ints
from aiida_msml.engine.dynamics.integrators import Verlet
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.lanes import kernel, part
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.units import BOLTZMANN

# Suzuki's fourth-order shares of a step, since a hop can leave ten times the bath's kinetic energy.
_OUTER = 1 / (4 - 4 ** (1 / 3))
SHARES = (_OUTER, _OUTER, 1 - 4 * _OUTER, _OUTER, _OUTER)


@part
def _kick(speeds: Floats, link: int, kinetic: float, modes: float, stiffness: float, time: float) -> None:
    """Energies are in kT. The first link has the mass modes/stiffness, and the others 1/stiffness."""
    if link == 0:
        force = stiffness * (2 * kinetic / modes - 1)
    else:
        force = (modes if link == 1 else 1.0) * speeds[link - 1] ** 2 - stiffness
    drag = np.exp(-speeds[link + 1] * time / 2) if link + 1 < len(speeds) else 1.0
    speeds[link] = (speeds[link] * drag + force * time) * drag


@kernel
def _move_chains(
    slots: Ints, modes: Floats, kinetic: Floats, thermal: float, stiffness: float, time: float, chains: Floats
) -> Floats:
    """Advance the chains in place. Give the factors for the nuclei's velocities, and the chains' energies."""
    results = np.empty((2, len(slots)))
    for row, slot in enumerate(slots):
        places, speeds, factor = chains[row, 0], chains[row, 1], 1.0
        for share in SHARES:
            for link in range(len(speeds) - 1, -1, -1):
                _kick(speeds, link, kinetic[row] / thermal * factor**2, modes[slot], stiffness, share * time / 2)
            factor *= np.exp(-speeds[0] * share * time)
            for link in range(len(speeds)):
                places[link] += speeds[link] * share * time
                _kick(speeds, link, kinetic[row] / thermal * factor**2, modes[slot], stiffness, share * time / 2)
        energy = 0.0
        for link in range(len(speeds)):
            energy += (1.0 if link else modes[slot]) * (speeds[link] ** 2 / (2 * stiffness) + places[link])
        results[0, row], results[1, row] = factor, thermal * energy
    return results


class NoseHooverVerlet(Verlet):
    """The chains travel in the swarm, so that a step that is taken again after a hop starts from the same ones."""

    def __init__(
        self,
        potential: Potential,
        molecule: Molecule,
        time_step: float,
        temperature: float,
        time_constant: float,
        links: int,
        n_modes: Ints,
    ) -> None:
        super().__init__(potential, molecule, time_step)
        self._links, self._modes = links, n_modes.astype(float)
        self._constants = BOLTZMANN * temperature, time_constant**-2, time_step / 2
        self._put, self._get = potential.backend.put, potential.backend.get

    def start(self, swarm: Swarm) -> None:
        super().start(swarm)
        if swarm.chains is None:
            swarm.chains = self._put(np.zeros((len(swarm), 2, self._links)))
            swarm.bath_energies = self._put(np.zeros(len(swarm)))

    def advance(self, now: Swarm) -> Swarm:
        chains = self._get(now.chains).copy()
        factors, _ = self._half_step(now, chains)
        after = self._advance(now, now.velocities * factors[:, None, None])
        factors, after.bath_energies = self._half_step(after, chains)
        after.velocities *= factors[:, None, None]
        after.kinetic, after.chains = after.kinetic * factors * factors, self._put(chains)
        return after

    def _half_step(self, swarm: Swarm, chains: Floats) -> tuple[Array, Array]:
        slots, kinetic = self._get(swarm.slots), self._get(swarm.kinetic)
        results = self._put(_move_chains(slots, self._modes, kinetic, *self._constants, chains))
        return results[0], results[1]
