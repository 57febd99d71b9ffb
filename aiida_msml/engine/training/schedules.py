"""The learning rate at each step, and when training ends."""

import math
from abc import ABC, abstractmethod
from typing import Any

from aiida_msml.engine.settings.training import TrainingSettings

LINEAR_CHECKS = 25
WARM_UP_STEPS = 50  # the optimiser's first statistics are poor, and would undo a warm start
COOL_DOWN_SHARE = 0.25  # of the steps taken before a stall


class Schedule(ABC):
    interval: int  # steps between validation checks
    keeps_best: bool  # whether the result is the best check's weights, rather than the last

    def __init__(self, settings: TrainingSettings) -> None:
        self._settings = settings.optimiser
        self.last_step, self.stopped_by = settings.steps, "steps"
        self._lowest, self._checks_without_gain = math.inf, 0

    def check(self, step: int, loss: float) -> bool:
        """Take note of a validation loss, and say whether it is the lowest so far."""
        gained = loss < self._lowest
        self._lowest = min(loss, self._lowest)
        self._checks_without_gain = 0 if gained else self._checks_without_gain + 1
        if self._checks_without_gain >= self._settings.patience:
            self._checks_without_gain = 0
            self._stall(step)
        return gained

    def state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_settings"}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    @abstractmethod
    def rate(self, step: int) -> float:
        """Steps count from 1."""

    @abstractmethod
    def _stall(self, step: int) -> None: ...


class LinearSchedule(Schedule):
    """A stall only steepens the fall: the noise of a high rate must still be annealed away."""

    keeps_best = False

    def __init__(self, settings: TrainingSettings) -> None:
        super().__init__(settings)
        self.interval = math.ceil(settings.steps / LINEAR_CHECKS)
        self._slope = self._settings.rate / settings.steps

    def rate(self, step: int) -> float:
        return self._slope * (self.last_step + 1 - step) * min(1.0, step / WARM_UP_STEPS)

    def _stall(self, step: int) -> None:
        end = step + math.ceil(COOL_DOWN_SHARE * step)
        if end < self.last_step:
            self._slope *= (self.last_step - step) / (end - step)
            self.last_step, self.stopped_by = end, "validation"


class PlateauSchedule(Schedule):
    keeps_best = True

    def __init__(self, settings: TrainingSettings, steps_per_epoch: int) -> None:
        super().__init__(settings)
        self.interval, self._rate = steps_per_epoch, self._settings.rate

    def rate(self, step: int) -> float:
        return self._rate

    def _stall(self, step: int) -> None:
        self._rate /= 2
        if self._rate < self._settings.final_rate:
            self.last_step, self.stopped_by = step, "final_rate"


def make_schedule(settings: TrainingSettings, n_frames: int) -> Schedule:
    if settings.optimiser.schedule == "linear":
        return LinearSchedule(settings)
    return PlateauSchedule(settings, math.ceil(n_frames / settings.batch_size))
