"""Ranking trained models by validation error and by speed."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from aiida_msml.engine.settings.search import Measure


def validation_error(mae: Mapping[str, float | None], measure: Measure) -> float | None:
    """From mean absolute errors, which mean the same whatever loss was trained on.

    In a geometric mean, a tenth off any of them counts alike, whatever its unit.
    """
    if measure != "all":
        return mae.get(measure)
    known = [value for value in mae.values() if value]
    return geometric_mean(known) if known else None


def rank(trials: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Sort by `error`, and mark as `efficient` each trial that is faster than all the more accurate ones."""
    by_error = sorted(trials, key=lambda trial: (trial["error"], trial["milliseconds"]))
    times = [trial["milliseconds"] for trial in by_error]
    return [
        {
            "rank": place + 1,
            "speed_rank": 1 + sum(time < times[place] for time in times),
            "efficient": all(time > times[place] for time in times[:place]),
            **trial,
        }
        for place, trial in enumerate(by_error)
    ]
