"""Whether a coordinate says more about the target than chance does, on trajectories that the search did not see.

All trajectories start alike, so any coordinate that drifts with time predicts the gap a little. The null baseline
therefore swaps values between trajectories at equal times: that keeps the drift, and the smoothness in time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aiida_msml.engine.analysis.decay.imbalance import Features, Neighbourhoods
from aiida_msml.engine.analysis.decay.search import Fit
from aiida_msml.engine.arrays import Floats, Ints

SWAPS, SWAP_ROWS = 20, 1000
STANDARD_ERRORS = 3.5  # of a spread that 20 swaps give, chance exceeds this about once in 700
LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Verdict:
    dii: float
    error: float
    null: float
    null_spread: float
    significant: bool


def standard_error(values: Floats, trajectories: Ints) -> float:
    """Of the mean, as a bootstrap over whole trajectories would give it."""
    sums = np.bincount(np.unique(trajectories, return_inverse=True)[1], values - values.mean())
    return float(np.sqrt((sums**2).sum() * len(sums) / max(len(sums) - 1, 1)) / len(values))


def swapped_frames(trajectories: Ints, times: Ints, random: np.random.Generator) -> Ints:
    """For each frame, that of the next trajectory at its time. The trajectories stand in one random circle."""
    order = np.lexsort((random.permutation(trajectories.max() + 1)[trajectories], times))
    _, firsts, counts = np.unique(times[order], return_index=True, return_counts=True)
    following = np.arange(1, len(order) + 1)
    following[firsts + counts - 1] = firsts
    donors = np.empty_like(order)
    donors[order] = order[following]
    return donors


def judge(
    ranking: Sequence[Fit], features: Features, space: Neighbourhoods, trajectories: Ints, swaps: Sequence[Ints]
) -> list[Verdict]:
    """Of nested sets. The newest coordinate must lower the DII, and by more than if it were another trajectory's."""
    before: Floats = np.ones(len(trajectories))
    verdicts, significant = [], True
    for fit in ranking:
        own = features.chosen(fit.columns)
        now = space.by_row(own, fit.weights)
        nulls = [space.dii(own.frames(donors), fit.weights, SWAP_ROWS) for donors in swaps]
        gain = float((before - now).mean())
        significant &= gain > max(LEAST_GAIN, STANDARD_ERRORS * standard_error(before - now, trajectories))
        if significant:
            without = [
                space.dii(
                    Features(np.vstack([own.values[:-1], own.values[-1, donors]]), own.periods), fit.weights, SWAP_ROWS
                )
                for donors in swaps
            ]
            lead = np.mean(without) - now[:SWAP_ROWS].mean()
            significant = bool(lead > max(LEAST_GAIN, STANDARD_ERRORS * float(np.std(without, ddof=1))))
        error, spread = standard_error(now, trajectories), float(np.std(nulls, ddof=1))
        verdicts.append(Verdict(float(now.mean()), error, float(np.mean(nulls)), spread, significant))
        before = now
    return verdicts
