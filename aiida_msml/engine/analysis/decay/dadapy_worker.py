"""A script for DADApy's Python, which lacks this package. It answers each line of JSON with one."""

import json
import sys
from contextlib import redirect_stdout

import jax
import numpy as np
from dadapy import DiffImbalance


def fit(
    values: list[list[float]],
    target: list[list[float]],
    periods: list[float],
    start: list[float],
    epochs: int,
    neighbours: int,
    rate: float,
) -> tuple[list[float], float]:
    problem = DiffImbalance(
        np.array(values),
        np.array(target),
        periods_A=np.array(periods) if any(periods) else None,
        num_epochs=epochs,
        k_init=neighbours,
        k_final=neighbours,
        params_init=np.array(start),
        optimizer_name="adam",
        learning_rate=rate,
        learning_rate_decay="cos",
    )
    weights = problem.train()[0][-1]
    dii = float(problem.return_final_dii(compute_error=False, ratio_rows_columns=None)[0])
    jax.clear_caches()  # it compiles anew for each problem, and would keep every one
    return list(map(float, weights)), dii


if __name__ == "__main__":
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):
            answer = fit(**json.loads(line))
        print(json.dumps(answer), flush=True)
