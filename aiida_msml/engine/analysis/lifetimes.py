"""Half-lives, and lifetimes from fits to the rise of the ground state, with bootstrap errors."""

from dataclasses import dataclass

import numpy as np

from aiida_msml.engine.analysis.histories import Histories, Shares
from aiida_msml.engine.analysis.intervals import percentile_interval
from aiida_msml.engine.analysis.populations import even_times, followed_until, half_lives
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.records.kinetics import Record

LEAST_SAMPLE = 10  # trajectories for a bootstrap, and decays for a fit
WINDOW_HALF_LIVES = 20  # a longer tail says nothing more about the decay, and would cost resolution
FIT_TIMES, GRID, ZOOMS = 401, 31, 4
LONGEST = 20  # the longest lifetime that is tried, in lengths of the run
# A fit is poor if it misses by more than this, and by more than sampling explains: Lilliefors's 95 % point for an
# exponential, over the root of the number of trajectories.
TOLERATED_MISS, SAMPLING_MISS = 0.05, 1.1
DECAYED_SHARE = 0.95  # in the ground state at the end, for a mean decay time
LEAST_LATENCY = 0.03  # of the lifetime


@dataclass(frozen=True)
class Lifetimes:
    record: Record
    samples: dict[str, tuple[float, Floats]]  # each quantity that was determined: its value, and its resamples


def rise(time: Floats, lifetime: Floats | float, delay: Floats | float = 0) -> Floats:
    return np.asarray(-np.expm1(-np.maximum(time - delay, 0) / lifetime))


def fit_rise(time: Floats, curves: Floats, delayed: bool) -> Floats:
    """Least squares of A (1 - exp(-(t - delay)/lifetime)) to (times, curves). Gives rows of A, lifetime and delay.

    A follows linearly, so all the curves are tried on one grid of the other two, which then closes in on them.
    """
    limits = np.array([np.log([time[1] / 10, LONGEST * time[-1]]), [0, time[-2] if delayed else 0]])
    box = limits.copy()
    for _ in range(ZOOMS + 1):
        axes = [np.unique(np.linspace(low, high, GRID if delayed else GRID**2 // 4)) for low, high in box]
        grid = np.stack(np.meshgrid(*axes)).reshape(2, -1)
        shapes = rise(time, np.exp(grid[0, :, None]), grid[1, :, None])
        norms = np.linalg.norm(shapes, axis=1)
        overlaps = shapes @ curves / norms[:, None]
        best = overlaps.argmax(axis=0)
        margins = 3 * np.diff(box) / (GRID - 1) * [-1, 1]
        box = (np.quantile(grid[:, best], [0.005, 0.995], axis=1).T + margins).clip(limits[:, :1], limits[:, 1:])
    return np.stack([overlaps.max(axis=0) / norms[best], np.exp(grid[0, best]), grid[1, best]])


def find_lifetimes(
    histories: Histories, overview: Shares, time_step: float, resamples: int, random: np.random.Generator
) -> Lifetimes:
    """`overview` has the populations over the whole run. The half-life is that of the commonest initial state."""
    state = int(overview.populations[:, 0].argmax())
    slowest = max(
        float(half_lives(overview.time, curve)) for curve in (1 - overview.populations[0], overview.populations[state])
    )
    time = even_times(time_step, min(followed_until(overview), WINDOW_HALF_LIVES * slowest))
    found, every = histories.estimate(time), max(1, -(-(len(time) - 1) // (FIT_TIMES - 1)))
    halves: list[Floats] = [np.empty(0)]
    means: list[Floats] = [np.empty(0)]
    grounds = []
    for shares in histories.bootstrap(time, resamples * (histories.size >= LEAST_SAMPLE), random):
        halves.append(half_lives(time, shares[state]))
        means.append(_time_excited(time, shares[0]))
        grounds.append(shares[0, ::every].copy())

    samples = {"half_life": (float(half_lives(time, found.populations[state])), np.concatenate(halves))}
    # At the worst, every lost trajectory left the state at once, or never.
    bounds = [
        min(
            float(half_lives(one.time, one.counts[state] + stays * (histories.size - one.observed)))
            for one in (found, overview)
        )
        for stays in (0, 1)
    ]
    record: Record = {
        "initial_state": state,
        "half_life": {**percentile_interval(*samples["half_life"]), "least": bounds[0], "most": bounds[1]},
        "followed_until": time[-1],
        "mean_decay_time": None,
        "lifetime": None,
        "delayed_lifetime": None,
    }
    if state and (decayed := found.populations[0, -1]) >= DECAYED_SHARE:
        mean = samples["mean_decay_time"] = float(_time_excited(time, found.populations[0])), np.concatenate(means)
        record["mean_decay_time"] = {**percentile_interval(*mean), "still_excited": 1 - decayed}
    decays = histories.events[(histories.events["source"] > 0) & (histories.events["target"] == 0)]
    if state and len(np.unique(decays["row"][decays["time"] <= time[-1]])) >= LEAST_SAMPLE:
        ground, resampled = found.populations[0, ::every], np.hstack(grounds)
        for name, delayed in (("lifetime", False), ("delayed_lifetime", True)):
            fit, sample = _fit(time[::every], ground, resampled, delayed, histories.size)
            if not delayed or _has_latency(fit, time_step):
                record[name], samples[name] = fit, sample
    return Lifetimes(record, {name: sample for name, sample in samples.items() if np.isfinite(sample[0])})


def _time_excited(time: Floats, ground: Floats) -> Floats:
    """The area above the ground state's population (times, ...). A state holds from its time until the next."""
    return np.asarray(np.diff(time) @ (1 - ground[:-1]))


def _fit(
    time: Floats, ground: Floats, resampled: Floats, delayed: bool, size: int
) -> tuple[Record, tuple[float, Floats]]:
    """A lifetime that the run does not outlast, or that its steps do not resolve, is no result: its `value` is NaN."""
    amplitude, lifetime, delay = fit_rise(time, ground[:, None], delayed)[:, 0].tolist()
    amplitudes, lifetimes, delays = fit_rise(time, resampled, delayed)
    miss = float(abs(amplitude * rise(time, lifetime, delay) - ground).max())
    quality = "poor" if miss > max(TOLERATED_MISS, SAMPLING_MISS / np.sqrt(size)) else "good"
    if delay + lifetime > time[-1]:
        quality, lifetime = "too_short", np.nan
    elif lifetime < time[1]:
        quality, lifetime = "too_quick", np.nan
    sample = lifetime, np.where(lifetimes < 0.9 * LONGEST * time[-1], lifetimes, np.inf)
    return {
        **percentile_interval(*sample),
        "amplitude": percentile_interval(amplitude, amplitudes),
        "delay": percentile_interval(delay, delays),
        "largest_miss": miss,
        "quality": quality,
    }, sample


def _has_latency(fit: Record, time_step: float) -> bool:
    """A hop is dated to a step, so a delay must be surely longer than one. Without a lifetime there is none."""
    return bool(fit["delay"]["lower"] > np.maximum(time_step, LEAST_LATENCY * fit["value"]))
