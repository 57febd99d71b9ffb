"""Finds nodes: the one that a user means, and those around a process."""

import re
from typing import Any

from aiida import orm
from aiida.orm.utils.loaders import IdentifierType, NodeEntityLoader

from aiida_msml.calculations.inputs import in_order
from aiida_msml.data_types import DatasetData, EnsembleData, ModelData
from aiida_msml.engine.errors import InputError

STUDY, LOOP = "aiida.workflows:msml.study", "aiida.workflows:msml.active_learning"
ANALYSIS = "aiida.workflows:msml.analysis"
ACTIVE = {"attributes.process_state": {"in": ["created", "waiting", "running"]}}
PK = re.compile(r"[0-9]{1,9}")
MAIN_OUTPUTS: dict[type, str] = {ModelData: "model", DatasetData: "dataset", EnsembleData: "ensemble"}


def find_node(name: str | int, sought: str = "node") -> orm.Node:
    """By pk, label, or a UUID's first eight or more characters, tried in that order."""
    name = str(name)
    for search in (_with_pk, _with_label, _with_uuid):
        found = search(name)
        if len(found) > 1:
            raise InputError(f"Several nodes are named `{name}`, such as {found[0].pk} and {found[1].pk}: give a pk.")
        if found:
            return found[0]
    raise InputError(f"There is no {sought} `{name}`: give a pk, UUID or label.")


def check_new_label(label: str) -> None:
    """Refuse a label that `find_node` would take for another node."""
    if PK.fullmatch(label):
        raise InputError(f"The label `{label}` would be taken for a pk: add a letter to it.")
    if used := _named_by_users(label):
        raise InputError(f"Node {used[0].pk} already has the label `{label}`: choose another.")


def _with_pk(name: str) -> list[orm.Node]:
    return _matching({"id": int(name)}) if PK.fullmatch(name) else []


def _with_label(name: str) -> list[orm.Node]:
    return _named_by_users(name) or _matching({"label": name}) if name else []


def _named_by_users(label: str) -> list[orm.Node]:
    """Workchains label their own jobs, as `ensemble` or `labels`. Those must not hide a result of the same name."""
    every = orm.QueryBuilder().append(orm.Node, filters={"label": label}, project="id")
    steps = orm.QueryBuilder().append(orm.ProcessNode, filters={"label": label}, project="id", tag="step")
    steps.append(orm.WorkflowNode, with_outgoing="step")
    return [orm.load_node(pk) for pk in sorted(set(every.all(flat=True)) - set(steps.all(flat=True)))[:2]]


def _with_uuid(name: str) -> list[orm.Node]:
    if not re.fullmatch(r"[0-9a-fA-F-]{8,36}", name):
        return []
    try:
        query, _ = NodeEntityLoader.get_query_builder(name.lower(), IdentifierType.UUID)
    except ValueError:
        return []
    return list(query.limit(2).all(flat=True))


def _matching(filters: dict[str, Any]) -> list[orm.Node]:
    return list(orm.QueryBuilder().append(orm.Node, filters=filters).limit(2).all(flat=True))


def find_data[N: orm.Node](name: str | int, kind: type[N], sought: str = "node") -> N:
    """A model, dataset or ensemble. The name of the process that gave it will do as well."""
    node, port = find_node(name, sought), MAIN_OUTPUTS[kind]
    if isinstance(node, orm.ProcessNode) and port in (outputs := results_of(node)):
        node = outputs[port]
    if not isinstance(node, kind):
        raise InputError(f"Node {node.pk} ({describe_kind(node)}) has no {port}: name a node that has one.")
    return node


def outputs_of(process: orm.ProcessNode) -> dict[str, Any]:
    links = process.base.links.get_outgoing(node_class=orm.Data)
    return dict(links.nested())


def describe_kind(node: orm.Node) -> str:
    return str(node.process_label) if isinstance(node, orm.ProcessNode) else type(node).__name__


def loop_that_gave(model: ModelData) -> orm.WorkChainNode | None:
    """The finished active-learning loop whose result this model is, if any."""
    for link in model.base.links.get_incoming(orm.WorkChainNode, link_label_filter="model").all():
        if link.node.process_type == LOOP:
            return link.node  # type: ignore[return-value]
    return None


def results_of(process: orm.ProcessNode) -> dict[str, Any]:
    """A process's outputs so far. A study has those of its loop at once, though it returns them later."""
    loops = called(process, "learning")
    return {**(outputs_of(loops[0]) if loops else {}), **outputs_of(process)}


def called(process: orm.ProcessNode, name: str) -> list[orm.ProcessNode]:
    """The children that a workchain launched under that name, newest first."""
    children: Any = process.base.links.get_outgoing(orm.ProcessNode, link_label_filter=name).all_nodes()
    return sorted(children, key=lambda child: child.ctime, reverse=True)


def workchains_under(process: orm.ProcessNode) -> list[int]:
    """The pks of the process and its workchains, found level by level, which is far quicker than a recursive query."""
    family = level = [process.pk]
    while level:
        query = orm.QueryBuilder().append(orm.WorkChainNode, filters={"id": {"in": level}}, tag="caller")
        level = query.append(orm.WorkChainNode, with_incoming="caller", project="id").all(flat=True)
        family = family + level
    return family  # type: ignore[return-value]


def family_of(process: orm.ProcessNode, name: str | None = None, filters: dict[str, Any] | None = None) -> list[Any]:
    """The workchains and jobs under a process: all, or those launched under `name`, that pass `filters`."""
    return launched_by(workchains_under(process), name, filters)


def launched_by(workchains: list[int], name: str | None = None, filters: dict[str, Any] | None = None) -> list[Any]:
    query = orm.QueryBuilder().append(orm.WorkChainNode, filters={"id": {"in": workchains}}, tag="by")
    edge = {"label": name} if name else {}
    query.append((orm.WorkChainNode, orm.CalcJobNode), with_incoming="by", edge_filters=edge, filters=filters or {})
    return list(query.all(flat=True))


def resumed_studies(study: orm.ProcessNode) -> list[orm.ProcessNode]:
    """The studies that this one continues, as far as the profile has them, oldest first, and then itself."""
    earlier = _with_uuid(study.inputs.resumes.value) if "resumes" in study.inputs else []
    return [*(resumed_studies(earlier[0]) if earlier else []), study]  # type: ignore[arg-type]


def continuation_of(study: orm.ProcessNode) -> orm.ProcessNode | None:
    query = orm.QueryBuilder().append(orm.Str, filters={"attributes.value": study.uuid}, tag="uuid")
    query.append(orm.WorkChainNode, with_incoming="uuid", edge_filters={"label": "resumes"})
    return query.first(flat=True)


def job_that_ran(ensemble: EnsembleData) -> orm.ProcessNode | None:
    """The job of an ensemble's first part, unless it was imported. The others differ only in their trajectories."""
    creator: Any = ensemble.creator
    if creator is None or isinstance(creator, orm.CalcJobNode):
        return creator
    parts = in_order(creator.base.links.get_incoming(EnsembleData).nested())
    return job_that_ran(parts[0]) if parts else None
