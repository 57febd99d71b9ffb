"""mudslide's fewest switches on one of Tully's models, in atomic units."""

import time

import mudslide
import numpy as np

from benchmarks.workers.protocol import serve


def measure(model, momentum, start, time_step, steps, trajectories):
    surfaces = getattr(mudslide.models, model)()
    starts = mudslide.TrajGenConst(np.array([start]), momentum / surfaces.mass, 0, seed=0)
    options = {"samples": trajectories, "dt": time_step, "max_steps": steps, "trace_every": steps}
    started = time.process_time()
    traces = mudslide.BatchedTraj(surfaces, starts, mudslide.SurfaceHoppingMD, **options).compute()
    return {"counts": traces.counts().astype(int).ravel().tolist(), "seconds": time.process_time() - started}


if __name__ == "__main__":
    serve(measure)
