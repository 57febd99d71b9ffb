"""Models and datasets by what they hold."""

from typing import Any

from aiida import orm

from aiida_msml.data_types import DatasetData, ModelData
from aiida_msml.queries import graph, kinds
from aiida_msml.queries.criteria import Criteria


def find_datasets(
    formula: str | None = None, level: str | None = None, states: int | None = None, *, intermediate: bool = False
) -> list[DatasetData]:
    """Datasets of reference labels, oldest first: never predictions, suspect frames or bare geometries.

    `level` is a level of theory or whole words of one, in any case. With `intermediate`, also every batch and
    training set that a study made on its way.
    """
    found = matching(DatasetData, Criteria(formula, level, states), intermediate)
    labelled = {pk for pk, attributes in found.items() if attributes["states"]} - kinds.predictions()
    return graph.load_all(labelled - {row[0] for row in graph.incoming(labelled, orm.ProcessNode, "suspect")})


def find_models(
    formula: str | None = None,
    level: str | None = None,
    states: int | None = None,
    max_energy_mae: float | None = None,
    max_gap_mae: float | None = None,
    max_force_mae: float | None = None,
    *,
    intermediate: bool = False,
) -> list[ModelData]:
    """Models, oldest first. The bounds are on validation errors in eV and eV/Angstrom, which imported models lack.

    With `intermediate`, also the main and auxiliary models of every iteration.
    """
    criteria = Criteria(formula, level, states, {"energy": max_energy_mae, "gap": max_gap_mae, "force": max_force_mae})
    return graph.load_all(matching(ModelData, criteria, intermediate))


def matching(kind: type[orm.Data], criteria: Criteria, intermediate: bool) -> dict[int, dict[str, Any]]:
    """The attributes of the nodes that meet the criteria, by pk."""
    pks = orm.QueryBuilder().append(kind, project="id").all(flat=True) if intermediate else kinds.results(kind)
    return {pk: found for pk, [found] in graph.columns(pks, "attributes").items() if criteria.met_by(found)}
