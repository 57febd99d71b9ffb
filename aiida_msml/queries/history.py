"""A study's iterations."""

from aiida import orm

from aiida_msml.queries import graph
from aiida_msml.queries.tables import Row
from aiida_msml.workchains.lookup import called, resumed_studies


def study_history(study: orm.ProcessNode) -> list[Row]:
    """A row for each finished iteration, those of the studies that this one resumes included.

    `labels` counts all reference calculations so far. The energy errors, in eV, are on the validation frames, on the
    new labels before they were trained on, and in the trust check if there was one.
    """
    found: dict[int, Row] = {}
    for member in reversed(resumed_studies(study)):  # a study hands on the rows that it has taken over
        holders = [member.pk, *(loop.pk for loop in called(member, "learning"))]
        outputs = graph.outgoing(holders, orm.Dict, project=["attributes"])
        if found := {pk: row for _, pk, row, port in outputs if port.startswith("history__")}:
            break
    recorders = graph.creators(found)
    models = {row[0]: row[1] for row in graph.incoming(recorders.values(), orm.Data, "model")}
    studies = graph.outermost(recorders.values())
    rows = [
        {
            **{key: row[key] for key in ("iteration", "training_size", "certain", "labels", "failed")},
            "validation_energy_mae": row["validation_mae"]["energy"],
            "batch_energy_mae": (row["batch_mae"] or {}).get("energy"),
            "trust_energy_mae": row["trust"] and row["trust"]["mae"]["energy"],
            "trusted": row["trust"] and row["trust"]["passed"],
            "stable": (row.get("stability") or {}).get("passed"),
            "model": models[recorders[pk]],
            "study": studies[recorders[pk]],
        }
        for pk, row in found.items()
    ]
    return sorted(rows, key=lambda row: row["iteration"])
