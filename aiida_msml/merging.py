"""One training set from several datasets, named or found by a query."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from aiida import orm

from aiida_msml.calculations.inputs import numbered
from aiida_msml.calculations.merging import FOUND, NAMED, merge_datasets, merge_parts
from aiida_msml.data_types import DatasetData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.merging.merge import SYSTEM_KEYS
from aiida_msml.engine.settings.merging import MergeSettings
from aiida_msml.queries import find_datasets
from aiida_msml.queries.criteria import Criteria

MAX_DATASETS = 10_000


class Merged(NamedTuple):
    dataset: DatasetData
    report: orm.Dict
    sources: list[DatasetData]


def merge(
    datasets: Iterable[DatasetData] = (),
    formula: str | Sequence[str] | None = None,
    level: str | None = None,
    states: int | None = None,
    store: Callable[[DatasetData], DatasetData] = lambda dataset: dataset,
    **choices: Any,
) -> Merged:
    """Merge all of `datasets` with the profile's labels of that formula (or those formulas), level and state count.

    `choices` are the fields of `MergeSettings`. A refused merge raises `InputError` and stores nothing.
    `store` gives the node that is recorded for each of `datasets`, once the merge is known to succeed.
    """
    settings, named = MergeSettings.parse(choices), list(datasets)
    formulas: list[str | None] = [formula] if isinstance(formula, str) else list(formula or [])
    if not formulas and (level or states is not None):
        formulas = [None]
    if not named and not formulas:
        raise InputError("There is nothing to merge: name datasets, or give `--formula`, `--level` or `--states`.")
    found: dict[str, DatasetData] = {}
    systems: list[dict[str, Any]] = []
    for one in formulas:
        matches, sought = _search(one, level, states)
        found.update({node.uuid: node for node in matches if node not in named})
        systems += [system for system in sought if system not in systems]
    inputs = {**numbered(named, NAMED), **numbered(list(found.values()), FOUND)}
    if len(inputs) > MAX_DATASETS:
        raise InputError(f"A merge takes at most {MAX_DATASETS:,} datasets, not {len(inputs):,}: merge in steps.")
    merge_parts(settings, systems, inputs)
    inputs.update(numbered([store(dataset) for dataset in named], NAMED))
    outputs: Any = merge_datasets(orm.Dict(settings.resolved()), orm.List(systems), **inputs)
    return Merged(outputs["dataset"], outputs["report"], list(inputs.values()))


def _search(
    formula: str | None, level: str | None, states: int | None
) -> tuple[list[DatasetData], list[dict[str, Any]]]:
    """The datasets, and the systems in them that fit. Earlier merges are passed over: their choices were their own."""
    found = [node for node in find_datasets(formula, level, states) if not _is_merged(node)]
    if not found:
        asked = {"formula": formula, "level": level, "states": states}
        query = ", ".join(f"{name} `{value}`" for name, value in asked.items() if value is not None)
        raise InputError(f"No dataset has labels with {query}: see what there is with `msml list datasets`.")
    criteria = Criteria(formula, level, states)
    held = (system for node in found for system in node.base.attributes.get("systems"))
    fitting = (system for system in held if criteria.met_by({"systems": [system]}))
    return found, [{key: system[key] for key in SYSTEM_KEYS} for system in fitting]


def _is_merged(dataset: DatasetData) -> bool:
    return dataset.creator is not None and dataset.creator.process_label == "merge_datasets"
