"""Steps through the graph, each for many nodes at once.

Nothing here uses `with_ancestors`, which gives a row for every path: millions, in an active-learning graph.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from aiida import orm

BATCH = 5000  # pks per query, well within what databases allow


def _batches(pks: Iterable[Any]) -> Iterator[dict[str, Any]]:
    ordered = sorted(set(pks))
    return ({"id": {"in": ordered[start : start + BATCH]}} for start in range(0, len(ordered), BATCH))


def columns(pks: Iterable[Any], *project: str) -> dict[int, list[Any]]:
    """Those columns of each node, in the order of the pks' values."""
    queries = (orm.QueryBuilder().append(orm.Node, filters=batch, project=["id", *project]) for batch in _batches(pks))
    return {pk: values for pk, *values in sorted((row for query in queries for row in query.all()), key=lambda r: r[0])}


def load_all(pks: Iterable[Any]) -> list[Any]:
    """The nodes, oldest first."""
    return sorted((node for [node] in columns(pks, "*").values()), key=lambda node: node.ctime)


def incoming(pks: Iterable[Any], kind: Any, label: str | None = None, project: Sequence[str] = ()) -> list[list[Any]]:
    """A row for each link from a node of that kind: our pk, its pk, its `project` columns, and the link's label."""
    return _linked(pks, kind, label, project, "with_outgoing")


def outgoing(pks: Iterable[Any], kind: Any, label: str | None = None, project: Sequence[str] = ()) -> list[list[Any]]:
    """Like `incoming`, for the links to nodes of that kind."""
    return _linked(pks, kind, label, project, "with_incoming")


def _linked(pks: Iterable[Any], kind: Any, label: str | None, project: Sequence[str], relation: str) -> list[list[Any]]:
    rows = []
    for batch in _batches(pks):
        query = orm.QueryBuilder().append(orm.Node, filters=batch, project="id", tag="ours")
        joining: dict[str, Any] = {relation: "ours", "edge_filters": {"label": label} if label else {}}
        rows += query.append(kind, project=["id", *project], edge_project="label", **joining).all()
    return rows


def callers(processes: Iterable[Any]) -> dict[int, tuple[int, str]]:
    """The workflow that launched each process, if any, and the name that it gave it."""
    return {child: (parent, name) for child, parent, name in incoming(processes, orm.WorkflowNode)}


def creators(data: Iterable[Any]) -> dict[int, int]:
    return {node: creator for node, creator, _ in incoming(data, orm.CalculationNode)}


def call_chains(processes: Iterable[Any]) -> dict[int, list[tuple[int, str]]]:
    """Each process's `callers`, from the nearest to the outermost."""
    chains: dict[int, list[tuple[int, str]]] = {pk: [] for pk in processes}
    tips = {pk: pk for pk in chains}
    while tips:
        above = callers(tips.values())
        for pk, tip in tips.items():
            chains[pk] += [above[tip]] if tip in above else []
        tips = {pk: above[tip][0] for pk, tip in tips.items() if tip in above}
    return chains


def outermost(processes: Iterable[Any]) -> dict[int, int]:
    """The process that a user launched, and that each of these is or is part of."""
    return {pk: chain[-1][0] if chain else pk for pk, chain in call_chains(processes).items()}


def names(processes: Iterable[Any]) -> dict[int, str]:
    """Such as `StudyWorkChain 12 (fulvene)`."""
    found = columns(processes, "attributes.process_label", "label")
    return {pk: f"{kind} {pk}" + (f" ({name})" if name not in ("", kind) else "") for pk, (kind, name) in found.items()}


def made_by(data: Iterable[Any]) -> dict[int, str]:
    """The name of the outermost process that led to each node, for those that a process made."""
    makers = creators(data)
    tops = outermost(makers.values())
    named = names(tops.values())
    return {pk: named[tops[maker]] for pk, maker in makers.items()}
