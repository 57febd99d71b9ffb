"""95 % intervals: Wilson's for a share, percentiles for a resampled quantity, and Newcombe's for a difference."""

import numpy as np
from numpy.typing import ArrayLike

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.records.kinetics import Record

TWO_SIDED_95 = 1.96


def wilson(shares: ArrayLike, size: ArrayLike) -> tuple[Floats, Floats]:
    shares, weight = np.clip(shares, 0, 1), TWO_SIDED_95**2 / np.maximum(size, 1)
    centre = (shares + weight / 2) / (1 + weight)
    half_width = np.sqrt(weight * shares * (1 - shares) + weight**2 / 4) / (1 + weight)
    return np.maximum(centre - half_width, 0), np.minimum(centre + half_width, 1)


def binomial(share: float, size: float) -> Record:
    lower, upper = wilson(share, size)
    return {"value": share, "lower": lower, "upper": upper}


def percentile_interval(value: float, resampled: Floats) -> Record:
    """`error` is one standard error. A resample that gave NaN counts against both limits."""
    if not len(resampled) or not np.isfinite(value):
        return {"value": value, **dict.fromkeys(("lower", "upper", "error"), np.nan)}
    unknown = np.isnan(resampled)
    lower, low = np.quantile(np.where(unknown, -np.inf, resampled), [0.025, 0.159], method="lower").tolist()
    high, upper = np.quantile(np.where(unknown, np.inf, resampled), [0.841, 0.975], method="higher").tolist()
    return {"value": value, "lower": lower, "upper": upper, "error": (high - low) / 2}


def share_difference(first: Record, second: Record) -> Record:
    """The second less the first, of two independent shares with their intervals."""
    value = second["value"] - first["value"]
    return {
        "value": value,
        "lower": value - np.hypot(second["value"] - second["lower"], first["upper"] - first["value"]),
        "upper": value + np.hypot(second["upper"] - second["value"], first["value"] - first["lower"]),
    }
