"""What the loss sees of the networks' outputs (outputs, sites, batch): their sums, or a matrix's eigenvalues.

A real matrix's states change sign around a cone, and no small step can give them that: training often ends with the
cone rounded off. A complex matrix gets there smoothly. So a diabatic network starts with outputs for imaginary parts,
which cost more and more, and are then dropped.
"""

import numpy as np

from aiida_msml.engine.arrays import Array, Backend, Floats
from aiida_msml.engine.phases import count_pairs
from aiida_msml.engine.potentials.learned.diabatic import Spectrum
from aiida_msml.engine.records.model import ModelCard, Weights

MAX_COMPLEX_STEPS = 2000
FINAL_PENALTY = 0.5  # what an imaginary part costs in the last complex step, against an energy's error
IMAGINARY_SHRINK = 0.3  # of their first weights, against the real parts'
# The states turn as 1/gap, which the weights' gradient cuts off below this gap, in the outputs' unit.
DEGENERATE_GAP = 1e-5


def complex_steps(steps: int) -> int:
    return min(steps // 2, MAX_COMPLEX_STEPS)


def with_imaginary_outputs(layers: Weights, size: int, random: np.random.Generator) -> Weights:
    def widened(last: Floats) -> Floats:
        added = random.normal(0, IMAGINARY_SHRINK * last[:, :-1].std(), (*last.shape[:2], count_pairs(size)))
        added[:, -1] = 0
        return np.concatenate([last, added.astype(last.dtype)], axis=2)

    return [[*hidden, widened(last)] for *hidden, last in layers]


def without_imaginary_outputs(layers: Weights, size: int) -> Weights:
    return [[*hidden, last[..., : count_pairs(size + 1)]] for *hidden, last in layers]


class Sums:
    mixtures = None

    def __init__(self, outputs: Floats) -> None:
        self.values, self._sites = outputs.sum(axis=1, dtype=np.float64).T, outputs.shape[1]
        self.imaginary_parts = self.values[:, :0]

    def output_slopes(self, by_values: Floats, by_mixtures: Floats | None, by_imaginary: Floats) -> Floats:
        return by_values.T[:, None].repeat(self._sites, axis=1)


class Eigenvalues(Spectrum):
    """The outputs are the real upper triangle, and then the imaginary one without its diagonal."""

    def __init__(self, outputs: Floats, card: ModelCard, is_complex: bool) -> None:
        size, signs = card.matrix_size(), card.output_signs()
        self._beside, self._real = np.triu_indices(size, 1), signs.shape[1]
        by_pair = signs[:, np.not_equal(*np.triu_indices(size))]
        super().__init__(outputs, np.hstack([signs, is_complex * by_pair]), size, Backend())
        self._lowest = self.states[:, : card.states]
        self.values, self.mixtures = self.energies[:, : card.states], self.mix(self._lowest, self._lowest)
        self.imaginary_parts = self._sums[:, self._real :]

    def _matrices(self, sums: Array) -> Array:
        matrices = super()._matrices(sums).astype(complex)
        matrices[..., *self._beside] += 1j * sums[..., self._real :]
        matrices[..., *self._beside[::-1]] -= 1j * sums[..., self._real :]
        return matrices

    def _weights(self, left: Array, right: Array) -> Array:
        """Those in the real part of <left|H|right>."""
        left, (rows, columns) = left.conj(), self._beside
        crossed = left[..., columns] * right[..., rows] - left[..., rows] * right[..., columns]
        return np.concatenate([super()._weights(left, right).real, crossed.imag], axis=-1)

    def output_slopes(self, by_values: Floats, by_mixtures: Floats | None, by_imaginary: Floats) -> Floats:
        """A loss's derivatives by `values`, `mixtures` and `imaginary_parts` -> those by the outputs.

        The mixtures change because the states turn: d|i> = sum_m |m><m|dH|i> / (E_i - E_m).
        """
        partners = by_values[..., None] * self._lowest
        if by_mixtures is not None:
            matrices = self._matrices((by_mixtures * self._signs).sum(axis=1).swapaxes(0, 1))
            elements = (matrices @ self._lowest[..., None])[..., 0] @ self.states.conj().swapaxes(1, 2)
            gaps = self.values[..., None] - self.energies[:, None]
            partners += 2 * (elements * gaps / (gaps**2 + DEGENERATE_GAP**2)) @ self.states
        slopes = self._weights(partners, self._lowest).sum(axis=1)
        slopes[:, self._real :] += by_imaginary
        return np.moveaxis(slopes * self._signs, 2, 0)
