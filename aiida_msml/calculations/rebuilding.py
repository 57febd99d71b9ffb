"""Calcfunctions that say how far a rebuilt model is from its original."""

from collections.abc import Iterator, Mapping
from typing import Any

from aiida import orm
from aiida.engine import calcfunction

from aiida_msml.calculations.inputs import Inputs, in_order
from aiida_msml.data_types import ModelData
from aiida_msml.engine.analysis.distance import prediction_distance, weight_distance
from aiida_msml.engine.records.model import Model, read_model


def traces_of(job: orm.CalcJobNode) -> dict[str, orm.Data]:
    """What `compare_training` takes of a training job."""
    return {
        **{port: job.inputs[port] for port in ("settings", "engine_version")},
        **{port: job.outputs[port] for port in ("model", "predictions", "summary")},
    }


@calcfunction
def compare_training(**jobs: Any) -> orm.Dict:
    """`original` and `rebuilt` are the traces of two jobs."""
    original, rebuilt = jobs["original"], jobs["rebuilt"]
    models = [_read(job["model"]) for job in (original, rebuilt)]
    weights = weight_distance(*models)
    return orm.Dict(
        {
            "identical": weights["max"] == 0 and models[0].card == models[1].card,
            "weights": weights,
            "validation": prediction_distance(original["predictions"].frames(), rebuilt["predictions"].frames()),
            "validation_mae": {name: jobs[name]["summary"]["validation"]["mae"] for name in ("original", "rebuilt")},
            "engine": {name: jobs[name]["engine_version"].value for name in ("original", "rebuilt")},
            "environment": _differences(original["summary"]["environment"], rebuilt["summary"]["environment"]),
            "settings": _differences(_flat(original["settings"].get_dict()), _flat(rebuilt["settings"].get_dict())),
        }
    )


@calcfunction
def sum_up_rebuild(**comparisons: orm.Dict) -> orm.Dict:
    """The last job's distances, with what differed in any job. `first_different` counts jobs from 1."""
    rows = [node.get_dict() for node in in_order(comparisons)]
    result = {**rows[-1], "jobs": len(rows)}
    result["first_different"] = next((number for number, row in enumerate(rows, 1) if not row["identical"]), None)
    for key in ("environment", "settings"):
        result[key] = []
        for difference in (difference for row in rows for difference in row[key]):
            result[key] += [] if difference in result[key] else [difference]
    return orm.Dict({**result, "message": _message(result)})


def _read(node: ModelData) -> Model:
    [name] = node.filenames
    with node.base.repository.as_path(name) as path:
        return read_model(path)


def _flat(settings: Inputs) -> dict[str, Any]:
    def items(group: Inputs, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in group.items():
            yield from items(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(prefix + name, value)]

    return dict(items(settings, ""))


def _differences(original: Inputs, rebuilt: Inputs) -> list[dict[str, Any]]:
    names = sorted(name for name in {*original, *rebuilt} if original.get(name) != rebuilt.get(name))
    return [{"name": name, "original": original.get(name), "rebuilt": rebuilt.get(name)} for name in names]


def _message(result: Inputs) -> str:
    energy, engine = result["validation"]["max"]["energy"], result["engine"]
    if result["identical"]:
        sentences = ["The rebuilt model is identical to the original."]
    else:
        by = "" if energy is None else f": its energies differ by up to {energy:.2g} eV on the validation frames"
        sentences = [f"The rebuilt model is NOT identical to the original{by}."]
    if engine["original"] != engine["rebuilt"]:
        sentences.append(f"Today's engine, {engine['rebuilt']}, trained it; the original's was {engine['original']}.")
    for key in ("environment", "settings"):
        if names := dict.fromkeys(difference["name"] for difference in result[key]):
            sentences.append(f"Differences in the {key}: {', '.join(names)}.")
    return " ".join(sentences)
