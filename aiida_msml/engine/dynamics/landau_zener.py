"""Landau-Zener-Belyaev-Lebedev surface hopping."""

import numpy as np

from aiida_msml.engine.arrays import Array, Backend, Floats, Ints
from aiida_msml.engine.dynamics.hops import HoppingRule, Hops
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.lanes import kernel
from aiida_msml.engine.units import HBAR


@kernel
def _find_minima(before: Floats, now: Floats, after: Floats, states: Ints, widest: float, found: Floats) -> int:
    count = 0
    for row, state in enumerate(states):
        for other in range(now.shape[1]):
            first, last = abs(before[row, other] - before[row, state]), abs(after[row, other] - after[row, state])
            middle = abs(now[row, other] - now[row, state])
            if middle < first and middle < last and middle < widest:
                for column, value in enumerate((float(row), float(other), first, middle, last)):
                    found[count, column] = value
                count += 1
    return count


def gap_minima(
    energies: tuple[Array, Array, Array], now: Swarm, backend: Backend, widest: float = np.inf
) -> tuple[Ints, Ints, Floats] | None:
    """Where the gap from a row's state to another has a strict minimum at the middle of three steps.

    Gives those rows, the other states, and the gaps (3, minima). Most steps have none at all, and give None.
    """
    levels = [np.ascontiguousarray(backend.get(step), float) for step in energies]
    found = np.empty((levels[1].size, 5))
    if not (count := _find_minima(*levels, backend.get(now.states), widest, found)):
        return None
    rows, others = found[:count, :2].T.astype(np.int64)
    return rows, others, found[:count, 2:].T


def hop_probabilities(
    energies: tuple[Array, Array, Array], now: Swarm, time_step: float, backend: Backend
) -> Floats | None:
    """P = exp(-pi/(2 hbar) sqrt(Z^3/Z'')) from each row's state to every other where the gap Z has a minimum."""
    if (minima := gap_minima(energies, now, backend)) is None:
        return None
    rows, others, (before, gap, after) = minima
    curvature = ((before - gap) + (after - gap)) / time_step**2
    probabilities = np.zeros(tuple(energies[1].shape))
    probabilities[rows, others] = np.exp(-np.pi / (2 * HBAR) * np.sqrt(gap**3 / curvature))
    return probabilities


class LandauZener(HoppingRule):
    def draw(self, before: Swarm, now: Swarm, after: Swarm, step: int) -> Hops | None:
        energies = (before.energies, now.energies, after.energies)
        probabilities = hop_probabilities(energies, now, self.context.time_step, self._backend)
        if probabilities is None:
            return None
        rows, targets, likeliest = self._try_likeliest(now, probabilities, step)
        return self._settle(now, rows, targets, likeliest) if len(rows) else None
