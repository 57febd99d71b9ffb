"""What all hopping rules share: how a drawn hop is paid for, and what is known of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.dynamics.parts import Part
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.randomness import uniform


@dataclass
class Hops:
    """The hops drawn at one step, in main memory."""

    rows: Ints  # of the swarm
    sources: Ints
    targets: Ints
    probabilities: Floats
    rises: Floats  # in potential energy
    frustrated: Bools
    velocities: Floats  # afterwards
    reverses: bool  # whether a frustrated hop changes the velocities too


@dataclass(frozen=True)
class HopContext:
    potential: Potential
    masses: Floats  # (atoms, 1) in eV fs^2/Angstrom^2
    time_step: float
    seed: int
    trajectories: Ints  # per slot: the number that keys its random stream
    reservoirs: Floats  # per slot: the share of the kinetic energy that a hop along the momentum may draw on
    lowest_target: int = 0


class HoppingRule(Part, ABC):
    """Hops are rare, so a rule fetches what it needs from the backend and works in main memory."""

    def __init__(self, context: HopContext) -> None:
        self.context, self._backend, self._get = context, context.potential.backend, context.potential.backend.get

    @abstractmethod
    def draw(self, before: Swarm, now: Swarm, after: Swarm, step: int) -> Hops | None:
        """The hops at `now`. `after` is where the trajectories go without any."""

    def _try_likeliest(self, now: Swarm, probabilities: Floats, step: int) -> tuple[Ints, Ints, Floats]:
        """Of probabilities (row, state): the rows that hop, with their targets and probabilities."""
        probabilities[:, : self.context.lowest_target] = 0
        likeliest, numbers = probabilities.max(axis=1), self.context.trajectories[self._get(now.slots)]
        rows = np.flatnonzero(uniform(self.context.seed, numbers, step) < likeliest)
        return rows, probabilities[rows].argmax(axis=1), likeliest[rows]

    def _gradients(self, positions: Floats, states: Ints, rows: Ints, after: Swarm) -> Floats:
        """A failure here breaks the trajectory in that row of `after`, as a failed step would."""
        put = self._backend.put
        gradients = self._get(self.context.potential.evaluate(put(positions), put(states)).gradients)
        after.kinetic[put(rows[~np.isfinite(gradients).all(axis=(1, 2, 3))])] = np.nan
        return gradients

    def _along(self, forces: Floats, velocities: Floats) -> Floats:
        """The part of each velocity that its force would change."""
        accelerations = forces / self.context.masses
        norms = dot(forces, accelerations)
        return np.asarray((dot(forces, velocities) / np.where(norms > 0, norms, 1))[:, None, None] * accelerations)

    def _kinetic(self, velocities: Floats) -> Floats:
        return dot(velocities, self.context.masses * velocities) / 2

    def _settle(
        self,
        now: Swarm,
        rows: Ints,
        targets: Ints,
        probabilities: Floats,
        paying: Floats | None = None,
        reverses: bool = False,
    ) -> Hops:
        """Keep the total energy by scaling `paying`, a part of the velocities. By default that is all of them."""
        sources, levels, velocities = self._get(now.states)[rows], self._get(now.energies), self._get(now.velocities)
        rises, velocities = levels[rows, targets] - levels[rows, sources], velocities[rows]
        share = self.context.reservoirs[self._get(now.slots)[rows]] if paying is None else 1.0
        paying = velocities if paying is None else paying
        kinetic = self._kinetic(paying)
        frustrated = ~((rises <= share * kinetic) & (kinetic > 0))
        factors = np.sqrt(1 - np.divide(rises, kinetic, out=np.zeros(len(rows)), where=~frustrated))
        if reverses:
            factors[frustrated] = -1
        changed = velocities + (factors - 1)[:, None, None] * paying
        return Hops(rows, sources, targets, probabilities, rises, frustrated, changed, reverses)


def dot(first: Floats, second: Floats) -> Floats:
    """Over atoms and axes."""
    return np.asarray((first * second).sum(axis=(-2, -1)))
