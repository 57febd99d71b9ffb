"""Potentials of one state, made from another's states, so that what minimises a ground state minimises them."""

import numpy as np

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.errors import OptimisationError
from aiida_msml.engine.potentials.base import Potential, Prediction

SMOOTHING = 0.5  # eV


class StateSurface(Potential):
    n_states = 1

    def __init__(self, potential: Potential, state: int) -> None:
        self._potential, self._state = potential, state

    def evaluate(self, positions: Floats, gradient_states: Ints) -> Prediction:
        found = self._potential.evaluate_states(positions, [self._state])
        return Prediction(found.energies[:, [self._state]], found.gradients, failures=found.failures)


class PenalisedGap(Potential):
    """The mean energy of a state and the one below, plus `strength` gap^2 / (gap + SMOOTHING).

    This is the penalty function of Levine, Coe and Martinez. It is smooth at the tip of a cone, and needs no couplings.
    """

    n_states = 1

    def __init__(self, potential: Potential, upper: int, strength: float) -> None:
        self._potential, self._states, self._strength = potential, [upper - 1, upper], strength

    def evaluate(self, positions: Floats, gradient_states: Ints) -> Prediction:
        found = self._potential.evaluate_states(positions, self._states)
        energies = found.energies[:, self._states]
        gap = np.diff(energies)  # a model's may be negative
        penalty = self._strength * gap**2 / (abs(gap) + SMOOTHING)
        slope = self._strength * gap * (abs(gap) + 2 * SMOOTHING) / (abs(gap) + SMOOTHING) ** 2
        gradients = found.gradients.mean(1, keepdims=True) + slope[..., None, None] * np.diff(found.gradients, axis=1)
        return Prediction(energies.mean(1, keepdims=True) + penalty, gradients, failures=found.failures)


def gap_below(potential: Potential, positions: Floats, state: int) -> float:
    """From `state` down to the next, at one geometry. The ground state's is infinite."""
    if state == 0:
        return np.inf
    found = potential.evaluate_states(positions[None], [])
    gap = float(found.energies[0, state] - found.energies[0, state - 1])
    if not np.isfinite(gap):  # or it would pass for a closed one
        raise OptimisationError(f"A gap could not be computed ({found.first_failure}).")
    return gap
