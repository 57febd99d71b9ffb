"""Which datasets hold a model's predictions, and which nodes are results rather than steps on the way."""

from collections.abc import Iterable

from aiida import orm

from aiida_msml.calculations import LabelCalculation
from aiida_msml.data_types import DatasetData, ModelData
from aiida_msml.queries import graph
from aiida_msml.workchains.lookup import LOOP, STUDY, continuation_of
from aiida_msml.workchains.steps import LABELS

LABELLED = {"attributes.states": {">": 0}}
REFERENCE_STEPS = (LABELS, "minimum")
# These are part of a process's `dataset` or were left out of it, or serve only to judge its `model`.
SIDE_OUTPUTS = ("minima", "failed", "predictions", "candidates", "auxiliary_model", "committee", "trust", "suspect")


def predictions() -> set[int]:
    """The pks of all datasets with a frame whose energies a model gave without standing in as the reference."""
    query = orm.QueryBuilder().append(DatasetData, filters=LABELLED, project=["id", "attributes.systems"])
    levels = {pk: {system["level"] for system in systems} for pk, systems in query.all()}
    of_models = [pk for pk, found in levels.items() if any(level.startswith("model ") for level in found)]
    jobs = {node: job for node, job, _ in graph.incoming(of_models, orm.CalcJobNode)}
    references = _run_as_reference(jobs.values())
    found = {pk for pk in levels if "model" in levels[pk]} | {pk for pk, job in jobs.items() if job not in references}
    fresh = found
    while fresh:
        functions = [row[1] for row in graph.outgoing(fresh, orm.CalcFunctionNode)]
        fresh = {row[1] for row in graph.outgoing(functions, DatasetData)}.intersection(levels) - found
        found |= fresh
    return found


def contents(datasets: Iterable[int]) -> dict[int, str]:
    """What each dataset holds: `labels`, `predictions`, `failed frames`, `suspect frames` or `geometries`."""
    states = graph.columns(datasets, "attributes.states")
    holds = {pk: "labels" if count else "geometries" for pk, [count] in states.items()}
    holds.update((row[0], "failed frames") for row in graph.incoming(states, orm.ProcessNode, "failed"))
    holds.update((row[0], "suspect frames") for row in graph.incoming(states, orm.ProcessNode, "suspect"))
    holds.update(dict.fromkeys(predictions() & states.keys(), "predictions"))
    return holds


def _run_as_reference(jobs: Iterable[int]) -> set[int]:
    """Label jobs that a user launched, and the jobs by which a workchain runs its `reference_model`."""
    chains = graph.call_chains(jobs)
    launches = {job: chain[1] for job, chain in chains.items() if len(chain) > 1}  # above the job's restart workchain
    standing_in = {row[0] for row in graph.incoming((by for by, _ in launches.values()), ModelData, "reference_model")}
    alone = graph.columns(chains.keys() - launches.keys(), "process_type")
    return {job for job, (by, name) in launches.items() if by in standing_in and name in REFERENCE_STEPS} | {
        job for job, [kind] in alone.items() if kind == LabelCalculation.build_process_type()
    }


def results(kind: type[orm.Data]) -> set[int]:
    """The pks of the models or datasets that a user has named, stored or asked for.

    A study that has not got to its end counts with the last one that it trained, or trained on.
    """
    names = dict(orm.QueryBuilder().append(kind, project=["id", "label"]).all())
    outermost = _outermost_processes()
    outputs = graph.outgoing(outermost, kind)
    given = {node for _, node, port in outputs if port.partition("__")[0] not in SIDE_OUTPUTS}
    joins = [pk for pk, label in outermost.items() if label == "join_datasets"]
    imports = [pk for pk, label in outermost.items() if label == "import_dataset"]
    pieces = {row[1] for row in graph.incoming(joins, kind)} & {row[1] for row in graph.outgoing(imports, kind)}
    made = orm.QueryBuilder().append(orm.CalculationNode, tag="creator")
    stored = names.keys() - set(made.append(kind, with_incoming="creator", project="id").all(flat=True))
    return (given - pieces) | stored | {pk for pk, label in names.items() if label} | _latest(kind)


def _outermost_processes() -> dict[int, str]:
    called = orm.QueryBuilder().append(orm.WorkflowNode, tag="caller")
    inner = set(called.append(orm.ProcessNode, with_incoming="caller", project="id").all(flat=True))
    every = orm.QueryBuilder().append(orm.ProcessNode, project="id").all(flat=True)
    return {pk: label for pk, [label] in graph.columns(set(every) - inner, "attributes.process_label").items()}


def _latest(kind: type[orm.Data]) -> set[int]:
    loops = orm.QueryBuilder().append(orm.WorkChainNode, filters={"process_type": LOOP}, project="id").all(flat=True)
    returned = [row for row in graph.outgoing(loops, kind) if row[2] in ("model", "dataset")]
    found = {row[1] for row in returned}
    for loop in graph.load_all(set(loops) - {row[0] for row in returned}):
        if loop.caller is not None and loop.caller.process_type == STUDY and continuation_of(loop.caller):
            continue
        trainings = [row[1] for row in graph.outgoing([loop.pk], orm.WorkChainNode, "train_main")]
        if kind is ModelData:
            rows = graph.outgoing(trainings, kind, "model", ["ctime"])
        else:
            rows = graph.incoming(trainings, kind, "job__dataset", ["ctime"])
        found |= {max(rows, key=lambda row: row[2])[1]} if rows else set()
    return found
