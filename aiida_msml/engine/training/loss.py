"""The losses, and their derivatives by the networks' outputs and by those outputs' gradients."""

import numpy as np

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.phases import best_signs
from aiida_msml.engine.potentials.learned.extras import STRENGTH_SCALE, couplings_from, strengths_from
from aiida_msml.engine.records.model import Quantity
from aiida_msml.engine.settings.training import LossSettings
from aiida_msml.engine.training.data import Examples


class Loss:
    """Each term is a mean over its labels in `examples`. The values given are sums over the frames `rows`."""

    needs_gradients = False

    def __init__(self, settings: LossSettings, examples: list[Examples]) -> None:
        self._settings, self._frames = settings, sum(len(group) for group in examples)

    def of_outputs(self, predicted: Floats, group: Examples, rows: Ints) -> tuple[float, Floats]:
        return 0.0, np.zeros_like(predicted)

    def of_gradients(self, predicted: Floats, group: Examples, rows: Ints) -> tuple[float, Floats]:
        return 0.0, np.zeros_like(predicted)

    def of_imaginary_parts(self, parts: Floats, penalty: float) -> tuple[float, Floats]:
        """Each costs `penalty` times what an error of its size does, for a frame with one energy."""
        return self._term(parts, np.full(parts.shape, True), penalty * self._settings.energy)

    def _per_label(self, weight: float, labels: list[Floats]) -> float:
        count = sum(int(np.isfinite(values).sum()) for values in labels)
        return weight * self._frames / count if count else 0.0

    def _costs(self, errors: Floats, known: Bools, weight: float) -> tuple[Floats, Floats]:
        """What each error costs before it is weighted, and the weighted slopes."""
        # Masked by the labels, not by the errors, so that a prediction of NaN shows in the loss.
        errors = np.where(known, errors, 0.0)
        if self._settings.shape == "squared":
            return errors**2, 2 * weight * errors
        smooth = np.sqrt(errors**2 + self._settings.scale**2)
        return smooth - self._settings.scale, weight * errors / smooth

    def _term(self, errors: Floats, known: Bools, weight: float) -> tuple[float, Floats]:
        costs, slopes = self._costs(errors, known, weight)
        return weight * float(np.sum(costs)), slopes


class EnergyLoss(Loss):
    """Energies, gaps and forces."""

    def __init__(self, settings: LossSettings, examples: list[Examples]) -> None:
        super().__init__(settings, examples)
        self._energy = self._per_label(settings.energy, [group.energies for group in examples])
        self._gap = self._per_label(settings.gap, [np.diff(group.energies) for group in examples])
        self._force = self._per_label(settings.force, [group.gradients for group in examples])
        self.needs_gradients = self._force > 0

    def of_outputs(self, predicted: Floats, group: Examples, rows: Ints) -> tuple[float, Floats]:
        labels = group.energies[rows]
        errors = predicted - labels
        value, slopes = self._term(errors, ~np.isnan(labels), self._energy)
        gap_value, gap_slopes = self._term(np.diff(errors), ~np.isnan(np.diff(labels)), self._gap)
        slopes[:, 1:] += gap_slopes
        slopes[:, :-1] -= gap_slopes
        return value + gap_value, slopes

    def of_gradients(self, predicted: Floats, group: Examples, rows: Ints) -> tuple[float, Floats]:
        labels = group.gradients[rows]
        return self._term(predicted - labels, ~np.isnan(labels), self._force)


class CouplingLoss(Loss):
    """Phase-less: each frame on its own takes the states' signs that cost it least."""

    needs_gradients = True

    def __init__(self, settings: LossSettings, examples: list[Examples]) -> None:
        super().__init__(settings, examples)
        self._weight = self._per_label(1.0, [group.extras["couplings"] for group in examples])

    def of_gradients(self, predicted: Floats, group: Examples, rows: Ints) -> tuple[float, Floats]:
        labels = group.extras["couplings"][rows]
        known, pairs = ~np.isnan(labels), labels.shape[1]
        couplings = couplings_from(predicted, pairs)
        as_given, flipped = (self._costs(couplings - sign * labels, known, 1.0)[0].sum(axis=(2, 3)) for sign in (1, -1))
        value, own_slopes = self._term(couplings - best_signs(flipped - as_given) * labels, known, self._weight)
        slopes = np.zeros_like(predicted)
        couplings_from(slopes, pairs)[:] = own_slopes
        return value, slopes


class StrengthLoss(Loss):
    """Oscillator strengths."""

    def __init__(self, settings: LossSettings, examples: list[Examples]) -> None:
        super().__init__(settings, examples)
        self._weight = self._per_label(1.0, [group.extras["oscillator_strengths"] for group in examples])

    def of_outputs(self, predicted: Floats, group: Examples, rows: Ints) -> tuple[float, Floats]:
        labels, strengths = group.extras["oscillator_strengths"][rows], strengths_from(predicted)
        value, slopes = self._term(strengths - labels, ~np.isnan(labels), self._weight)
        return value, slopes * -np.expm1(-strengths / STRENGTH_SCALE)


LOSSES: dict[Quantity, type[Loss]] = {
    "energies": EnergyLoss,
    "couplings": CouplingLoss,
    "oscillator_strengths": StrengthLoss,
}
