"""One step back from datasets: what made them, and from which others."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from aiida import orm

from aiida_msml.data_types import DatasetData
from aiida_msml.queries import graph

PARAMETERS = tuple(kind.class_node_type for kind in (orm.Dict, orm.List, orm.Int, orm.Float, orm.Str, orm.Bool))


@dataclass
class Creation:
    process: int
    rearranges: bool  # it only joins, splits or merges datasets
    datasets: dict[int, set[str]] = field(default_factory=dict)  # its inputs in order, with their parts' keys


def creations(datasets: Iterable[int]) -> dict[int, Creation]:
    """Of those that a process made. This is one query, since a training set is a chain of a hundred joins."""
    query = orm.QueryBuilder().append(orm.Data, filters={"id": {"in": list(datasets)}}, project="id", tag="made")
    query.append(orm.CalculationNode, with_outgoing="made", project=["id", "node_type"], tag="creator")
    query.append(
        orm.Data, with_outgoing="creator", project=["id", "node_type", "repository_metadata"], edge_project="label"
    )
    found: dict[int, Creation] = {}
    for made, process, process_type, source, source_type, files, port in sorted(query.all(), key=lambda row: row[-1]):
        creation = found.setdefault(made, Creation(process, process_type == orm.CalcFunctionNode.class_node_type))
        if source_type != DatasetData.class_node_type:
            creation.rearranges &= source_type in PARAMETERS
        elif port != "guides":
            creation.datasets[source] = part_keys(files)
    for creation in found.values():
        creation.rearranges &= bool(creation.datasets)
    return found


def part_keys(repository_metadata: dict[str, Any]) -> set[str]:
    """The repository names a file by its content, so these are equal for equal parts."""
    return {file["k"] for file in repository_metadata.get("o", {}).values()}


def first_sources(dataset: DatasetData) -> set[int]:
    """The pks of the datasets, from jobs and files, that joins, splits and merges have made this one of."""
    fresh: set[Any] = {dataset.pk}
    seen, firsts = set(fresh), set()
    while fresh:
        rearranged = {pk: creation for pk, creation in creations(fresh).items() if creation.rearranges}
        firsts |= fresh - rearranged.keys()
        fresh = {source for creation in rearranged.values() for source in creation.datasets} - seen
        seen |= fresh
    return firsts


def imported_files(data: Iterable[Any]) -> dict[int, str]:
    """The name of the file or folder that each node was imported from, if any."""
    makers = graph.creators(data)
    sources = graph.incoming(makers.values(), (orm.SinglefileData, orm.FolderData), project=["repository_metadata"])
    names = {maker: sorted(listing.get("o", {})) for maker, _, listing, port in sources if port in ("source", "files")}
    files = {maker: ", ".join(own if len(own) < 4 else [own[0], "...", own[-1]]) for maker, own in names.items()}
    return {pk: files[maker] for pk, maker in makers.items() if maker in files}
