"""Training the weights with DADApy, the program that the paper used."""

import numpy as np

from aiida_msml.engine.analysis.decay.imbalance import Features, Neighbourhoods
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.decay import ImbalanceSettings


def fit_with_dadapy(
    space: Neighbourhoods, features: Features, start: Floats, settings: ImbalanceSettings
) -> tuple[Floats, float]:
    """The weights and their DII, on all frames."""
    try:
        import jax
        from dadapy import DiffImbalance
    except ImportError:
        raise InputError(
            "The backend `dadapy` is not installed where the engine runs: install `aiida-msml[dadapy]` there."
        ) from None
    problem = DiffImbalance(
        features.values.T,
        space.target.T,
        periods_A=features.periods if features.periods.any() else None,
        num_epochs=settings.epochs if len(features) > 1 else 1,  # one weight has nothing to learn
        k_init=space.k,
        k_final=space.k,
        params_init=start,
        optimizer_name="adam",
        learning_rate=settings.rate,
        learning_rate_decay="cos",
    )
    weights = problem.train()[0][-1]
    dii = float(problem.return_final_dii(compute_error=False, ratio_rows_columns=None)[0])
    jax.clear_caches()  # it compiles anew for each problem, and would keep every one
    return np.asarray(weights, float), dii
