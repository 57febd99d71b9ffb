"""Our greedy search, from ranking the target to the last set. Loading the kernels from numba's cache counts."""

import time

import numpy as np
from numba.core.registry import cpu_target

from aiida_msml.engine.analysis.decay.imbalance import Features, Neighbourhoods
from aiida_msml.engine.analysis.decay.search import GreedySearch
from aiida_msml.engine.settings.decay import ImbalanceSettings
from benchmarks.workers.protocol import serve


def measure(problem, settings):
    arrays, settings = dict(np.load(problem)), ImbalanceSettings.parse(settings)
    cpu_target.target_context.refresh()  # the rest of numba's imports
    started = time.process_time()
    groups = arrays["trajectories"] if settings.exclude_own_trajectory else None
    space = Neighbourhoods(arrays["target"], groups, settings.neighbours)
    fits = GreedySearch(space, Features(arrays["values"], arrays["periods"]), settings).run()
    seconds = time.process_time() - started
    return {"seconds": seconds, "sets": [sorted(fit.columns) for fit in fits], "diis": [fit.dii for fit in fits]}


if __name__ == "__main__":
    serve(measure)
