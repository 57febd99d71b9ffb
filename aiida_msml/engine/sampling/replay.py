"""A potential made of the labels so far. A deterministic search runs on it again until it asks for new ones."""

from collections.abc import Sequence

import numpy as np

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.potentials.base import Potential, Prediction
from aiida_msml.engine.records.frames import Frames

SAME_POSITION = 1e-7  # Angstrom; rounding may differ from one replay to the next


class LabelsNeeded(Exception):
    def __init__(self, positions: Floats) -> None:
        self.positions = positions


class RecordedPotential(Potential):
    def __init__(self, recorded: Sequence[Frames], n_states: int) -> None:
        """`recorded` holds the labelled and the failed frames of one molecule."""
        self.n_states = n_states
        self._frames = [(block, row) for block in recorded for row in range(len(block))]
        self._positions = np.array([block.positions[row] for block, row in self._frames])

    def evaluate(self, positions: Floats, gradient_states: Ints) -> Prediction:
        found = [self._find(geometry) for geometry in positions]
        if None in found:
            raise LabelsNeeded(positions[[index is None for index in found]])
        energies = np.full((len(positions), self.n_states), np.nan)
        gradients = np.full((*gradient_states.shape, *positions.shape[1:]), np.nan)
        failures = [""] * len(positions)
        for place, (block, row) in enumerate(self._frames[index] for index in found if index is not None):
            if block.failures is None:
                energies[place], gradients[place] = block.energies[row], -block.forces[row, gradient_states[place]]
            else:
                failures[place] = block.failures[row].decode()
        return Prediction(energies, gradients, failures=failures)

    def _find(self, geometry: Floats) -> int | None:
        if not self._frames:
            return None
        shifts = abs(self._positions - geometry).max(axis=(1, 2))
        return int(shifts.argmin()) if shifts.min() < SAME_POSITION else None
