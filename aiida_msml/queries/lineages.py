"""Where a model, dataset, ensemble or study came from, and what came of it."""

from typing import Any

from aiida import orm

from aiida_msml.data_types import DatasetData, EnsembleData, ModelData
from aiida_msml.engine.errors import InputError
from aiida_msml.queries import graph, kinds
from aiida_msml.queries.history import study_history
from aiida_msml.queries.jobs import attempts, compute_time
from aiida_msml.queries.sources import first_sources, imported_files
from aiida_msml.queries.tables import Row, dataset_rows, ensemble_rows, ensembles_using, model_rows, role_of, timestamp
from aiida_msml.workchains.lookup import ANALYSIS, called, continuation_of, describe_kind, resumed_studies


def lineage(node: orm.Node) -> Row:
    """Plain values and tables, as `msml lineage` prints them. Other nodes are named by pk."""
    for kind, name, describe in (
        (ModelData, "model", _model),
        (DatasetData, "dataset", _dataset),
        (EnsembleData, "ensemble", _ensemble),
        (orm.ProcessNode, describe_kind(node), _process),
    ):
        if isinstance(node, kind):
            return {"uuid": node.uuid, "pk": node.pk, "kind": name, "created": timestamp(node.ctime), **describe(node)}
    raise InputError(
        f"Node {node.pk} ({describe_kind(node)}) has no lineage: name a model, dataset, ensemble or study."
    )


def training_set(model: ModelData) -> DatasetData | None:
    """None for an imported model."""
    found = graph.incoming(graph.creators([model.pk]).values(), DatasetData, "dataset", ["*"])
    return found[0][2] if found else None


def warm_starts(model: ModelData) -> list[ModelData]:
    """The model whose weights this one's training started from, the one that that started from, and so on."""
    query = orm.QueryBuilder().append(ModelData, project="id", tag="trained")
    query.append(orm.CalcJobNode, with_outgoing="trained", tag="job")
    starts = dict(query.append(ModelData, with_outgoing="job", edge_filters={"label": "start"}, project="id").all())
    chain = [model.pk]
    while chain[-1] in starts:
        chain.append(starts[chain[-1]])
    nodes = graph.columns(chain[1:], "*")
    return [nodes[pk][0] for pk in chain[1:]]  # type: ignore[index]


def _model(model: Any) -> Row:
    dataset = training_set(model)
    chain = [start.pk for start in warm_starts(model)]
    brief = ("pk", "uuid", "label", "iteration", "frames", "energy_mae", "from")
    earlier = {row["pk"]: {key: row[key] for key in brief} for row in model_rows(chain)}
    trainings = [row[1] for row in graph.outgoing([model.pk], orm.CalcJobNode, "start")]
    return {
        **model_rows([model.pk])[0],
        "file": imported_files([model.pk]).get(model.pk),
        "jobs": attempts([row[1] for row in graph.incoming([model.pk], orm.CalcJobNode)]),
        "trained_on": dataset_rows([dataset.pk]) if dataset else [],
        "warm_starts": [earlier[pk] for pk in chain],
        "start_of": model_rows(row[1] for row in graph.outgoing(trainings, ModelData)),
        "ensembles": ensembles_using(model),
    }


def _dataset(dataset: Any) -> Row:
    firsts = first_sources(dataset)
    makers, files, holds = graph.made_by(firsts), imported_files(firsts), kinds.contents(firsts)
    sources: dict[tuple[Any, ...], Row] = {}
    for pk, [size] in graph.columns(firsts, "attributes.size").items():
        named = {"from": makers.get(pk), "file": files.get(pk), "holds": holds[pk]}
        row = sources.setdefault(tuple(named.values()), {**named, "batches": 0, "frames": 0})
        row.update(batches=row["batches"] + 1, frames=row["frames"] + size)
    reasons = sorted(dataset.base.attributes.get("reasons").items(), key=lambda pair: -pair[1])
    shown = ("formula", "charge", "multiplicity", "level", "states", "size")
    trainings = [row[1] for row in graph.outgoing([dataset.pk], orm.CalcJobNode, "dataset")]
    return {
        **dataset_rows([dataset.pk])[0],
        "systems": [{name: system[name] for name in shown} for system in dataset.base.attributes.get("systems")],
        "reasons": [{"reason": reason, "frames": count} for reason, count in reasons],
        "sources": list(sources.values()),
        "models": model_rows(row[1] for row in graph.outgoing(trainings, ModelData)),
    }


def _ensemble(ensemble: Any) -> Row:
    jobs, parts = [], [ensemble.pk]
    while parts:
        jobs += [row[1] for row in graph.incoming(parts, orm.CalcJobNode)]
        joins = [row[1] for row in graph.incoming(parts, orm.CalcFunctionNode)]
        parts = [row[1] for row in graph.incoming(joins, EnsembleData)]
    inputs = graph.incoming(jobs, orm.Data)
    roles = {pk: role for _, pk, port in inputs if (role := role_of(port))}
    starts = ("modes", "initial_conditions")
    return {
        **ensemble_rows([ensemble.pk])[0],
        **{name: sorted({pk for _, pk, port in inputs if port.startswith(name)}) for name in starts},
        "models": [{**row, "role": roles[row["pk"]]} for row in model_rows(roles)],
        "jobs": attempts(jobs),
        "program": ensemble.base.attributes.get("program", None),
        "file": imported_files([ensemble.pk]).get(ensemble.pk),
        "analyses": [
            pk
            for _, pk, kind, _ in graph.outgoing([ensemble.pk], orm.WorkChainNode, project=["process_type"])
            if kind == ANALYSIS
        ],
    }


def _process(process: Any) -> Row:
    holders = [process.pk, *(loop.pk for loop in called(process, "learning"))]
    outputs = {port: pk for _, pk, port in graph.outgoing(holders, orm.Data)}
    if process.process_type == ANALYSIS:
        outputs["ensemble"] = process.inputs.ensemble.pk
    later = continuation_of(process)
    tables = {"model": model_rows, "dataset": dataset_rows, "ensemble": ensemble_rows}
    return {
        "label": process.label or None,
        "resumes": [study.pk for study in resumed_studies(process)[:-1]],
        "continued_by": later and later.pk,
        **{port: rows([outputs[port]]) for port, rows in tables.items() if port in outputs},
        **{port: outputs[port] for port in ("kinetics", "decay_modes") if port in outputs},
        "history": study_history(process),
        "time": compute_time(process),
    }
