"""The diabatic head on whole arrays: the sites' outputs add up to the upper triangle of a real symmetric matrix H."""

import math

import numpy as np

from aiida_msml.engine.arrays import Array, Backend, Floats


class Spectrum:
    """H's `energies` (batch, size), lowest first, and their `states` (batch, size, components)."""

    def __init__(self, outputs: Array, signs: Floats, size: int, backend: Backend) -> None:
        """`outputs` is (outputs, sites, batch), and `signs` is `ModelCard.output_signs`."""
        xp, (rows, columns) = backend.xp, np.triu_indices(size)
        places = np.empty((size, size), np.int64)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        self._rows, self._columns, self._places = map(backend.put, (rows, columns, places))
        self._shares = backend.put(np.where(rows == columns, 0.5, 1.0))
        self._signs = backend.put(np.broadcast_to(signs, (outputs.shape[1], len(outputs))))[:, None]
        self._sums = (xp.moveaxis(outputs, 0, 2) * self._signs).sum(0)
        # LAPACK would refuse the whole batch for one NaN.
        finite = xp.isfinite(self._sums).all(1)[:, None]
        energies, vectors = xp.linalg.eigh(self._matrices(xp.where(finite, self._sums, 0.0)))
        self.energies, self.states = xp.where(finite, energies, math.nan), vectors.swapaxes(1, 2)

    def _matrices(self, sums: Array) -> Array:
        return sums[..., self._places]

    def _weights(self, left: Array, right: Array) -> Array:
        rows, columns = self._rows, self._columns
        return (left[..., rows] * right[..., columns] + left[..., columns] * right[..., rows]) * self._shares

    def mix(self, left: Array, right: Array) -> Array:
        """Each output's weight in <left|H|right>: vectors (batch, sets, components) -> (sets, sites, batch, outputs).

        The outputs' gradients, mixed thus, are <left|grad H|right>: a state's own gradient, or two states' coupling.
        """
        return self._weights(left, right).swapaxes(0, 1)[:, None] * self._signs
