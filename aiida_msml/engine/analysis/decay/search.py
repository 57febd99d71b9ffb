"""The forward greedy search for the features that say most about a target."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aiida_msml.engine.analysis.decay.dadapy_backend import fit_with_dadapy
from aiida_msml.engine.analysis.decay.imbalance import Features, Neighbourhoods
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.settings.decay import ImbalanceSettings

START_WEIGHT = 0.1
NEWCOMER = 0.5  # an added feature's first weight, as a share of the largest
SCREENING_ROWS, BATCH_ROWS = 256, 64
PROMISING = 15  # features that all sets of the beam try; the best set tries every one
SPARE = 4  # a shortlist is this much longer than the beam

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Fit:
    columns: tuple[int, ...]  # in the order in which they were added
    weights: Floats
    dii: float


class GreedySearch:
    """`mapping` may run the candidates on several threads, which changes no result."""

    def __init__(
        self, space: Neighbourhoods, features: Features, settings: ImbalanceSettings, mapping: Map = map
    ) -> None:
        self._space, self._features, self._settings, self._map = space, features, settings, mapping
        self.singles: list[Fit] = []  # the best features alone, best first

    def run(self) -> list[Fit]:
        """The best set of each size. With a beam above 1, a set need not contain the one before."""
        beam, best = [Fit((), np.empty(0), 1.0)], []
        for size in range(min(self._settings.features, len(self._features))):
            fits = sorted(self._map(self._fit, self._candidates(beam)), key=_dii)
            if size == 0:
                self.singles = fits
            beam = fits[: self._settings.beam]
            best.append(fits[0])
        return best

    def _candidates(self, beam: Sequence[Fit]) -> list[Fit]:
        everything, seen = range(len(self._features)), set[frozenset[int]]()
        if self._settings.exhaustive:
            return [trial for parent in beam for trial in self._extended(parent, everything, seen)]
        trials = self._screened(self._extended(beam[0], everything, seen))
        promising = [*beam[0].columns, *(trial.columns[-1] for trial in trials[:PROMISING])]
        trials += self._screened([trial for parent in beam[1:] for trial in self._extended(parent, promising, seen)])
        # Single features need no training, and their order is the one that users read first.
        return sorted(trials, key=_dii)[: self._settings.beam + (SPARE if beam[0].columns else PROMISING)]

    def _extended(self, parent: Fit, columns: Iterable[int], seen: set[frozenset[int]]) -> list[Fit]:
        weights = np.ones(len(parent.columns) + 1)
        if parent.columns and not self._settings.exhaustive:
            weights = np.append(parent.weights, NEWCOMER * parent.weights.max())
        weights *= START_WEIGHT / np.sqrt((weights**2).mean())
        trials = []
        for column in columns:
            if column not in parent.columns and (key := frozenset((*parent.columns, column))) not in seen:
                seen.add(key)
                trials.append(Fit((*parent.columns, column), weights, np.nan))
        return trials

    def _screened(self, trials: list[Fit]) -> list[Fit]:
        def estimate(trial: Fit) -> Fit:
            dii = self._space.dii(self._features.chosen(trial.columns), trial.weights, SCREENING_ROWS)
            return Fit(trial.columns, trial.weights, dii)

        return sorted(self._map(estimate, trials), key=_dii)

    def _fit(self, trial: Fit) -> Fit:
        settings, features, weights = self._settings, self._features.chosen(trial.columns), trial.weights
        if settings.backend == "dadapy":
            return Fit(trial.columns, *fit_with_dadapy(self._space, features, weights, settings))
        if len(features) > 1:
            batch = None if settings.exhaustive else BATCH_ROWS
            weights = self._space.trained(features, weights, batch, settings.epochs, settings.rate)
        return Fit(trial.columns, weights, self._space.dii(features, weights))


def _dii(fit: Fit) -> float:
    return fit.dii
