"""The calcfunction that ranks a search's trials."""

from aiida import orm
from aiida.engine import calcfunction

from aiida_msml.engine.analysis.ranking import rank, validation_error
from aiida_msml.engine.settings.search import SearchSettings


@calcfunction
def rank_trials(settings: orm.Dict, outcomes: orm.Dict, **summaries: orm.Dict) -> orm.Dict:
    """`outcomes` has what is known of every trial, and `summaries` the results of those that have a model."""
    measure = SearchSettings.parse(settings.get_dict()).rank_by
    scored, failed = [], []
    for name, outcome in sorted(outcomes.get_dict().items()):
        if name not in summaries:
            failed.append({"trial": name, **outcome})
            continue
        summary = summaries[name]
        mae = summary["validation"]["mae"]
        if (error := validation_error(mae, measure)) is None:
            failed.append({"trial": name, **outcome, "reason": f"The held-out frames give no `{measure}` error."})
            continue
        measured = {"error": error, "milliseconds": summary["milliseconds_per_geometry"], "mae": mae}
        scored.append({"trial": name, **measured, **outcome})
    return orm.Dict({"rank_by": measure, "trials": rank(scored), "failed": failed})
