"""Thresholds from how far the models of the first iteration disagree on the frames that none was trained on."""

from collections.abc import Sequence

import numpy as np

from aiida_msml.engine.analysis.accuracy import match
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.phases import aligned
from aiida_msml.engine.potentials.committee import spread
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.records.thresholds import Thresholds
from aiida_msml.engine.sampling.statistics import uncertainty_thresholds
from aiida_msml.engine.settings.learning import LearningSettings


def thresholds_for(
    formula: str, states: int, main: list[Frames], others: Sequence[list[Frames]], settings: LearningSettings
) -> Thresholds:
    """From each model's predictions. Without a frame of the molecule, the floors are the thresholds."""

    def limits(uncertainties: list[Floats], floor: float, columns: int = 1) -> list[float]:
        pooled = np.concatenate([part.reshape(-1, columns) for part in uncertainties] or [np.zeros((1, columns))])
        return list(np.maximum(uncertainty_thresholds(pooled, settings.threshold_deviations), floor).tolist())

    own = [block for block in main if block.molecule.formula == formula and block.n_states >= states]
    blocks = [
        [pairs[0][0], *(other for _, other in pairs)]
        for pairs in zip(*(match(own, one) for one in others), strict=True)
    ]
    if settings.committee is None:
        differences = [abs(first.energies - second.energies)[:, :states] for first, second in blocks]
        return Thresholds(limits(differences, settings.threshold_floor, states))

    energies, forces, couplings = [], [], []
    for members in blocks:
        energies.append(spread([member.energies[:, :states] for member in members]))
        forces.append(spread([member.forces[:, :states] for member in members]).max(axis=(2, 3)))
        if all(member.couplings is not None for member in members):
            couplings.append(
                spread([aligned(each.couplings, members[0].couplings) for each in members]).max(axis=(1, 2, 3))
            )
    floor = settings.committee.force_floor
    return Thresholds(
        limits(energies, settings.threshold_floor, states), *limits(forces, floor), *limits(couplings, floor)
    )
