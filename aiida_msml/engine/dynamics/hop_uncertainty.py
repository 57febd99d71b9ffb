"""Finds the frames where the main and auxiliary models disagree about hopping."""

import numpy as np

from aiida_msml.engine.arrays import Backend
from aiida_msml.engine.dynamics.landau_zener import hop_probabilities
from aiida_msml.engine.dynamics.recorder import Recorder
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.records.frames import HOP_PROBABILITY


class HopUncertainty:
    """An observer that offers those frames for labelling.

    It compares Landau-Zener probabilities whatever the hopping rule. They need only energies, which is all that the
    auxiliary model gives, and every rule tends to them at a narrow crossing.
    """

    def __init__(self, tolerance: float, time_step: float, backend: Backend, recorder: Recorder) -> None:
        self._tolerance, self._time_step, self._backend, self._recorder = tolerance, time_step, backend, recorder

    def __call__(self, before: Swarm, now: Swarm, after: Swarm, step: int) -> None:
        difference = np.zeros(tuple(now.energies.shape))
        for sign, energies in (
            (1, (before.energies, now.energies, after.energies)),
            (-1, (before.auxiliary_energies, now.auxiliary_energies, after.auxiliary_energies)),
        ):
            if (found := hop_probabilities(energies, now, self._time_step, self._backend)) is not None:
                difference += sign * found
        if len(rows := np.flatnonzero(abs(difference).max(axis=1) > self._tolerance)):
            self._recorder.offer(now, rows, step, HOP_PROBABILITY)
