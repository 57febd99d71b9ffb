"""State populations over time, with confidence bands."""

import numpy as np

from aiida_msml.engine.analysis.histories import BLOCK_ENTRIES, LOST, Histories, Shares, changes
from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.records.ensemble import Ensemble, Outcome

MAX_TIMES = 2001
STOPPED = (Outcome.RELAXED, Outcome.DECAYED)  # on purpose, in the ground state
MAX_STRANDED = 0.05


def state_histories(ensemble: Ensemble, certain_only: bool = False) -> Histories:
    """A trajectory that was stopped in the ground state stays there. Any other is lost after its last step.

    With `certain_only`, it is lost after its first uncertain step.
    """
    events, block = [], max(1, BLOCK_ENTRIES // (ensemble.steps + 1))
    for start in range(0, len(ensemble), block):
        states, endings = ensemble.states[start : start + block], ensemble.endings[start : start + block]
        for row in np.flatnonzero(np.isin(endings["outcome"], STOPPED)):
            states[row, endings["step"][row] :] = 0
        for row in np.flatnonzero(certain_only & (endings["uncertain_step"] >= 0)):
            states[row, endings["uncertain_step"][row] + 1 :] = LOST
        events.append(changes(states, ensemble.time_step, start))
    return Histories(len(ensemble), ensemble.n_states, np.concatenate(events))


def even_times(time_step: float, duration: float, most: int = MAX_TIMES) -> Floats:
    """Every step, or every so many."""
    steps = round(duration / time_step)
    return np.arange(0, steps + 1, max(1, -(-steps // (most - 1)))) * time_step


def times_of(ensemble: Ensemble) -> Floats:
    return even_times(ensemble.time_step, ensemble.steps * ensemble.time_step)


def isomer_masks(ensemble: Ensemble) -> list[Bools]:
    isomers = ensemble.endings["isomer"]
    return [isomers == isomer for isomer in np.unique(isomers)]


def populations(ensemble: Ensemble) -> Shares:
    return state_histories(ensemble).estimate(times_of(ensemble))


def populations_by_isomer(ensemble: Ensemble) -> list[Shares]:
    histories = state_histories(ensemble)
    return [histories.select(included).estimate(times_of(ensemble)) for included in isomer_masks(ensemble)]


def followed_until(found: Shares) -> float:
    """The last time at which trajectories are left to show how the excited states decay."""
    followed = (found.observed > 0) & (found.stranded[1:].sum(axis=0) <= MAX_STRANDED)
    return float(found.time[followed][-1])


def half_lives(time: Floats, curves: Floats) -> Floats:
    """When each of the curves (times, ...) first falls to half its start, or infinity."""
    below = (curves <= curves[0] / 2 + 1e-9) & (curves[0] > 0)
    return np.where(below.any(axis=0), time[below.argmax(axis=0)], np.inf)


def half_life(time: Floats, population: Floats) -> float | None:
    """When a population first falls to half its starting value, if it does."""
    found = float(half_lives(time, population))
    return found if np.isfinite(found) else None
