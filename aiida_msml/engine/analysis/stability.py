"""Whether more labels still change what the trajectories show."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aiida_msml.engine.analysis.comparison import yield_differences
from aiida_msml.engine.analysis.histories import Histories
from aiida_msml.engine.analysis.intervals import TWO_SIDED_95
from aiida_msml.engine.analysis.populations import even_times, isomer_masks, state_histories
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.records.ensemble import Ensemble
from aiida_msml.engine.records.kinetics import Record

# Of the sampling noise. Two would be too few, since the worst of many times and products counts.
STANDARD_ERRORS = 3
TIMES = 601

Change = tuple[str, float, float]  # what has changed, by how much, and the bound on that


def judge_stability(
    ensembles: tuple[Ensemble, Ensemble], kinetics: tuple[Record, Record], tolerance: float
) -> dict[str, Any]:
    """Each pair is of an earlier and a later model, whose trajectories have the same seed.

    A change passes if it is within `tolerance`, or if the trajectories are too few to tell it from noise.
    """
    first = ensembles[0]
    time = even_times(first.time_step, first.steps * first.time_step, TIMES)
    earlier, later = map(state_histories, ensembles)
    checks = []
    for isomer, included in enumerate(isomer_masks(first)):
        before, after = (record["isomers"][isomer]["products"] for record in kinetics)
        changes = [
            _population_change(earlier.select(included), later.select(included), time, first.state_names, tolerance),
            *sorted(_yield_changes(before, after, tolerance), key=lambda row: abs(row[1]) / row[2])[-1:],
        ]
        checks += [
            {"isomer": isomer, "name": name, "change": change, "bound": bound, "passed": abs(change) <= bound}
            for name, change, bound in changes
        ]
    return {"checks": checks, "passed": all(check["passed"] for check in checks)}


def _population_change(
    earlier: Histories, later: Histories, time: Floats, names: list[str], tolerance: float
) -> Change:
    """The one that comes nearest to its bound. Only the trajectories that the models disagree on add noise."""
    changes = np.nan_to_num(later.estimate(time).populations - earlier.estimate(time).populations, nan=1)
    before, after = (side.latest(np.arange(side.size), time)["target"] for side in (earlier, later))
    disputed = [((before == state) != (after == state)).sum(axis=0) for state in range(len(names))]
    bounds = np.maximum(tolerance, STANDARD_ERRORS * np.sqrt(disputed) / earlier.size)
    # What the ground state gains, the excited states lose, so it is the last to be named.
    ratios = (abs(changes) / bounds).round(9)[::-1]
    from_top, moment = np.unravel_index(ratios.argmax(), ratios.shape)
    worst = len(names) - 1 - from_top, moment
    return f"population of {names[worst[0]]} at {time[moment]:g} fs", float(changes[worst]), float(bounds[worst])


def _yield_changes(earlier: Record, later: Record, tolerance: float) -> Iterator[Change]:
    for row in yield_differences(earlier, later):
        change, lower, upper = (float(row["difference"][key]) for key in ("value", "lower", "upper"))
        error = (change - lower if change > 0 else upper - change) / TWO_SIDED_95
        yield f"yield of {row['name']}", change, max(tolerance, STANDARD_ERRORS * error)
