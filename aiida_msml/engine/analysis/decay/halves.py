"""A sample's two halves: searches run on one, and are measured on the other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aiida_msml.engine.analysis.decay.imbalance import Features, Neighbourhoods
from aiida_msml.engine.analysis.decay.motions import motion_values
from aiida_msml.engine.analysis.decay.search import Fit, GreedySearch, Map
from aiida_msml.engine.analysis.decay.significance import standard_error
from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.records.decay import Curve, Motion, Sample
from aiida_msml.engine.settings.decay import ImbalanceSettings, Target

LEAST_GAP = 1e-3  # eV


def target_values(sample: Sample) -> dict[Target, Floats]:
    """Those that the frames have, and that vary. The dipole's part is f / gap, which is 2/3 of its square."""
    targets: dict[Target, Floats] = {
        "gap": sample.gaps,
        "oscillator_strength": sample.strengths,
        "dipole": sample.strengths / np.maximum(abs(sample.gaps), LEAST_GAP),
    }
    has_strengths = np.ptp(sample.strengths) > 0
    return {name: values for name, values in targets.items() if np.ptp(values) > 0 and (name == "gap" or has_strengths)}


def features_of(motions: Sequence[Motion], sample: Sample) -> Features:
    values = motion_values(motions, sample.molecule, sample.positions)
    return Features.standardised(values, np.array([motion.period for motion in motions], float))


class Halves:
    """For one target, (dimensions, frames)."""

    def __init__(self, sample: Sample, target: Floats, settings: ImbalanceSettings, mapping: Map = map) -> None:
        self.sample, self._target, self._settings, self._map = sample, target, settings, mapping
        self.searched, self.tested = self.space(~sample.held_out), self.space(sample.held_out)

    def space(self, frames: Bools, rows: int | None = None) -> Neighbourhoods:
        groups = self.sample.trajectories[frames] if self._settings.exclude_own_trajectory else None
        return Neighbourhoods(self._target[:, frames], groups, self._settings.neighbours, rows)

    def search(self, features: Features, **changes: Any) -> GreedySearch:
        settings = self._settings.changed(**changes)
        return GreedySearch(self.searched, features.frames(~self.sample.held_out), settings, self._map)

    def curve(self, fits: Sequence[Fit], features: Features, names: Sequence[str]) -> Curve:
        unseen = features.frames(self.sample.held_out)
        rows = [self.tested.by_row(unseen.chosen(fit.columns), fit.weights) for fit in fits]
        return Curve(
            sets=[[names[column] for column in fit.columns] for fit in fits],
            searched=[fit.dii for fit in fits],
            dii=[float(values.mean()) for values in rows],
            error=[standard_error(values, self.sample.trajectories[self.sample.held_out]) for values in rows],
        )
