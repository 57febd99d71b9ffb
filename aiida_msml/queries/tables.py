"""Models, datasets and ensembles as rows of a table."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from aiida import orm

from aiida_msml.data_types import EnsembleData, ModelData
from aiida_msml.queries import graph, kinds

Row = dict[str, Any]

ROLES = {"model": "main", "auxiliary_model": "auxiliary", "committee": "committee"}  # by port
ATTEMPT = "iteration_"  # with its number, what a restart workchain launches each job as


def timestamp(time: datetime) -> str:
    """In the local time zone, which it names."""
    return time.astimezone().isoformat(sep=" ", timespec="seconds")


def role_of(link: str) -> str | None:
    """What a model is to the process that has it under this link."""
    return ROLES.get(link.partition("__")[0])


def _rows(pks: Iterable[Any]) -> list[tuple[Row, dict[str, Any], str | None]]:
    found = graph.columns(pks, "uuid", "label", "attributes")
    makers = graph.made_by(found)
    return [
        ({"pk": pk, "uuid": uuid, "label": label or None}, attributes, makers.get(pk))
        for pk, (uuid, label, attributes) in found.items()
    ]


def _systems(attributes: Mapping[str, Any]) -> Row:
    """What differs among several molecules is listed."""
    systems = attributes["systems"]
    levels = dict.fromkeys(system["level"] for system in systems)
    formulas = (system["formula"] + ("+" * system["charge"] or "-" * -system["charge"]) for system in systems)
    return {
        "formula": ", ".join(dict.fromkeys(formulas)) or None,
        "level": ", ".join(level or "unknown" for level in levels) if any(levels) else None,
        "states": attributes["states"],
    }


def model_rows(pks: Iterable[Any]) -> list[Row]:
    """The errors are on the validation frames, in eV and eV/Angstrom."""
    rows = _rows(pks)
    records = graph.outgoing((row["pk"] for row, _, _ in rows), orm.CalcFunctionNode)
    results = graph.outgoing((row[1] for row in records), orm.Dict, project=["attributes.iteration"])
    iterations = {record: iteration for record, _, iteration, _ in results if iteration is not None}
    in_study = {
        model: {"iteration": iterations[record], "role": role_of(port)}
        for model, record, port in records
        if record in iterations
    }
    return [
        {
            **row,
            **_systems(attributes),
            "frames": attributes.get("size"),
            **{f"{name}_mae": attributes.get("errors", {}).get(name) for name in ("energy", "gap", "force")},
            **in_study.get(row["pk"], {"iteration": None, "role": None}),
            "from": maker,
        }
        for row, attributes, maker in rows
    ]


def dataset_rows(pks: Iterable[Any]) -> list[Row]:
    rows = _rows(pks)
    holds = kinds.contents(row["pk"] for row, _, _ in rows)
    return [
        {**row, "holds": holds[row["pk"]], **_systems(attributes), "frames": attributes["size"], "from": maker}
        for row, attributes, maker in rows
    ]


def ensemble_rows(pks: Iterable[Any]) -> list[Row]:
    return [
        {
            **row,
            **{name: attributes[name] for name in ("formula", "trajectories", "duration", "hops", "broken")},
            "iteration": attributes["iteration"] if attributes["iteration"] >= 0 else None,
            "from": maker,
        }
        for row, attributes, maker in _rows(pks)
    ]


def ensembles_using(model: ModelData) -> list[Row]:
    """Every ensemble that ran on the model, or had it as its second opinion. One that jobs shared is listed whole."""
    roles = {job: port for _, job, port in graph.outgoing([model.pk], orm.CalcJobNode)}
    chains = graph.call_chains(roles)
    found = {
        ensemble: {"role": role_of(roles[job]), "purpose": step_name(chains[job])}
        for job, ensemble, _ in graph.outgoing(roles, EnsembleData)
    }
    fresh, parts = set(found), set()
    while fresh:
        part_of = {join: part for part, join, _ in graph.outgoing(fresh, orm.CalcFunctionNode)}
        wholes = {whole: join for join, whole, _ in graph.outgoing(part_of, EnsembleData)}
        parts |= {row[1] for row in graph.incoming(wholes.values(), EnsembleData)}
        found.update((whole, found[part_of[join]]) for whole, join in wholes.items())
        fresh = set(wholes)
    # An ensemble that a resumed study has added to is still the result of the earlier one.
    returns = graph.incoming(parts, orm.WorkChainNode, "ensemble")
    inner = graph.callers(row[1] for row in returns)
    parts -= {part for part, workchain, _ in returns if workchain not in inner}
    return [{**row, **found[row["pk"]]} for row in ensemble_rows(found.keys() - parts)]


def step_name(chain: list[tuple[int, str]]) -> str | None:
    """What a job was launched as, from its `call_chains`."""
    return next((name.replace("_", " ") for _, name in chain if not name.startswith((ATTEMPT, "CALL"))), None)
