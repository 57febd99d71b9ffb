"""Calcfunctions that sum up an iteration, a whole loop and an ensemble."""

from typing import Any

import numpy as np
from aiida import orm
from aiida.engine import calcfunction

from aiida_msml.data_types import DatasetData, EnsembleData, ModelData, NormalModesData
from aiida_msml.engine.analysis.populations import half_life, populations_by_isomer
from aiida_msml.engine.sampling.failed_labels import count_failures, describe_failures


def certain_share(ensembles: list[EnsembleData]) -> float:
    certain, total = np.sum([node.base.attributes.get_many(["certain", "trajectories"]) for node in ensembles], axis=0)
    return float(certain / total)


@calcfunction
def record_iteration(
    counts: orm.Dict,
    model: ModelData,
    selected: DatasetData,
    trust: orm.Dict | None = None,
    stability: orm.Dict | None = None,
    failed: DatasetData | None = None,
    batch_errors: orm.Dict | None = None,
    **more: Any,
) -> orm.Dict:
    """One row of a study's history. `counts` has the `iteration`, and the `labels` spent by its end.

    `more` has the ensembles under `hopping`, and the `auxiliary_model` or the `committee`.
    """
    labelled = failed is not None
    return orm.Dict(
        {
            **counts.get_dict(),
            "model": model.uuid,
            "training_size": model.base.attributes.get("size"),
            "validation_mae": model.base.attributes.get("errors"),
            "certain": certain_share(list(more["hopping"].values())),
            "sampled": selected.base.attributes.get("reasons") if labelled else {},
            "skipped": selected.base.attributes.get("skipped"),
            "failed": failed.size if failed is not None else 0,
            "batch_mae": batch_errors["mae"] if batch_errors is not None else None,
            "trust": trust.get_dict() if trust is not None else None,
            "stability": stability.get_dict() if stability is not None else None,
        }
    )


STOP_SENTENCES = {
    "iterations": "the budget of iterations ran out (`learning.max_iterations`)",
    "labels": "the budget of labels ran out (`learning.max_labels`)",
    "failing_labels": "too many new labels failed, two iterations running (mostly: {commonest})",
    "no_new_points": "no new point could be labelled",
}
STABILITY_SENTENCES = {
    True: " Its populations and yields are stable.",
    False: " Its populations or yields are still changing.",
    None: " Whether its populations are stable was not tested.",
}


@calcfunction
def conclude(
    outcome: orm.Dict, best: orm.Dict, trust: orm.Dict, failed: DatasetData, modes: NormalModesData
) -> orm.Dict:
    """The loop's verdict. `outcome` has `stopped_by`, `iterations` and `labels`; `best` is a row of its history."""
    converged = outcome["stopped_by"] == "converged"
    lost = failed.frames()
    why = STOP_SENTENCES.get(outcome["stopped_by"], "").format(commonest=next(iter(count_failures(lost)), ""))
    opening = "Converged" if converged else f"NOT converged: {why}"
    energy = trust["mae"]["energy"]
    accuracy = "could not be measured" if energy is None else f"is {energy:.3f} eV"
    stable = (best.get("stability") or {}).get("passed")
    message = (
        f"{opening}. With the model of iteration {best['iteration']}, {best['certain']:.1%} of the trajectories "
        f"finish certain, and the true energy MAE {accuracy}; it {'passes' if trust['passed'] else 'fails'} the "
        f"trust check.{STABILITY_SENTENCES[stable]} Labels: {outcome['labels']}; iterations: {outcome['iterations']}."
    )
    return orm.Dict(
        {
            **outcome.get_dict(),
            "converged": converged,
            "trusted": trust["passed"],
            "stable": stable,
            "message": message,
            "best_iteration": best["iteration"],
            "certain": best["certain"],
            "true_mae": trust["mae"],
            "failed_labels": failed.size,
            "failing_regions": describe_failures(lost, modes.read().positions),
        }
    )


@calcfunction
def state_populations(ensemble: EnsembleData) -> orm.ArrayData:
    """`time`; `observed` (isomer, time); `populations`, `lower` and `upper` (isomer, state, time).

    The attribute `half_lives` is that of the initial state in fs, per isomer, or None if it is not reached.
    """
    with ensemble.open() as trajectories:
        found = populations_by_isomer(trajectories)
    arrays: dict[str, Any] = {
        name: np.array([getattr(one, name) for one in found]) for name in ("observed", "populations", "lower", "upper")
    }
    result = orm.ArrayData({"time": found[0].time, **arrays})
    initial = [one.populations[np.argmax(one.populations[:, 0])] for one in found]
    result.base.attributes.set("half_lives", [half_life(found[0].time, curve) for curve in initial])
    return result
