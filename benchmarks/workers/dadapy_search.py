"""DADApy's forward greedy search, on one core."""

import os
import time

import numpy as np

from benchmarks.workers.protocol import serve


def measure(problem, settings):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # JAX sizes its threads by this, as it is imported
    from dadapy import DiffImbalance

    arrays = np.load(problem)
    started = time.process_time()
    sets, diis, _, weights = DiffImbalance(
        arrays["values"].T,
        arrays["target"].T,
        periods_A=arrays["periods"],
        num_epochs=settings["epochs"],
        k_init=settings["neighbours"],
        k_final=settings["neighbours"],
        optimizer_name="adam",
        learning_rate=settings["rate"],
        learning_rate_decay="cos",
    ).forward_greedy_feature_selection(n_best=settings["beam"])
    seconds = time.process_time() - started
    return {
        "seconds": seconds,
        "sets": [list(map(int, one)) for one in sets],
        "diis": list(map(float, diis)),
        "weights": list(map(float, weights[-1])),
    }


if __name__ == "__main__":
    serve(measure)
