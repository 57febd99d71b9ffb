"""Settings of a hyperparameter search, and the trials that follow from them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import Settings, merge
from aiida_msml.engine.settings.training import TrainingSettings

MAX_TRIALS = 1000
MAX_COMBINATIONS = 10**12
# With other values of these, trials would be scored on other frames or other quantities.
FIXED = ("validation_fraction", "extras")
DEFAULT_SPACE = {
    "network": {"hidden": [[64, 64], [96, 64, 64], [128, 128, 128]], "activation": ["gelu", "leaky-softplus"]}
}

Measure = Literal["all", "energy", "gap", "force", "coupling", "oscillator_strength"]


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        yield from _leaves(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(prefix + name, value)]


def _nested(leaves: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, value in leaves.items():
        for name in reversed(path.split(".")):
            value = {name: value}
        tree = merge(tree, value)
    return tree


class SearchSettings(Settings):
    training: TrainingSettings = TrainingSettings()
    space: dict[str, Any] = Field(default=DEFAULT_SPACE)
    """For each setting of `training` that is to vary, the list of its values."""
    method: Literal["grid", "random"] = "grid"
    """Try every combination, or draw `trials` of them without repeats."""
    trials: int = Field(24, ge=1, le=MAX_TRIALS)
    """Most trials. A grid with more is refused."""
    seed: int = Field(0, ge=0)
    """Seed of the random draw."""
    rank_by: Measure = "all"
    """The validation MAE that ranks the trials. `all` is the geometric mean of those that there are."""

    @field_validator("space")
    @classmethod
    def _check_space(cls, space: dict[str, Any]) -> dict[str, Any]:
        """Dotted names become groups, since AiiDA stores no key with a dot."""
        axes = dict(_leaves(space))
        if not axes:
            raise InputError("`space` is empty: give a setting a list of values, as in `space.batch_size=[16, 32]`.")
        for path, values in axes.items():
            if not isinstance(values, list | tuple) or not values:
                raise InputError(f"`space.{path}` is not a list of values to try: write it as `[first, second]`.")
            if path in FIXED:
                raise InputError(f"Trials that differ in `{path}` cannot be compared: set `training.{path}` instead.")
        return _nested(axes)

    @model_validator(mode="after")
    def _check_trials(self) -> Self:
        count = math.prod(map(len, self._axes().values()))
        if count > MAX_COMBINATIONS:
            raise InputError(f"`space` has over {MAX_COMBINATIONS:.0e} combinations: list fewer values.")
        if self.method == "grid" and count > self.trials:
            raise InputError(f"The grid has {count} trials: raise `trials` to that, or set `method` to random.")
        if self.rank_by in ("coupling", "oscillator_strength") and f"{self.rank_by}s" not in self.training.extras:
            raise InputError(f"`rank_by` names what is not learned: add `{self.rank_by}s` to `training.extras`.")
        self.trial_settings()
        return self

    def _axes(self) -> dict[str, list[Any]]:
        """Sorted, because a database need not keep the order of keys."""
        return dict(sorted(_leaves(self.space)))

    def trial_settings(self) -> list[TrainingSettings]:
        axes = self._axes()
        sizes = [len(values) for values in axes.values()]
        count = math.prod(sizes)
        drawn = np.random.default_rng(self.seed).choice(count, min(count, self.trials), replace=False)
        trials = []
        for number in sorted(drawn):
            picks = np.unravel_index(number, sizes)
            chosen = {path: values[pick] for (path, values), pick in zip(axes.items(), picks, strict=True)}
            trials.append(self.training.changed(**_nested(chosen)))
        return list(dict.fromkeys(trials))

    def varied(self, trial: TrainingSettings) -> dict[str, Any]:
        """A trial's values of the settings in `space`."""
        values, axes = dict(_leaves(trial.resolved())), self._axes()
        return _nested({path: value for path, value in values.items() if {path, path.partition(".")[0]} & set(axes)})
