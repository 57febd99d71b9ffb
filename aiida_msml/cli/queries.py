"""The commands that ask the graph."""

from pathlib import Path
from typing import Any

import click

from aiida_msml.cli.common import INPUT_FILE, Result, command
from aiida_msml.engine.errors import InputError

BOUND = click.FloatRange(0)


@command("list")
@click.argument("kind", type=click.Choice(["models", "datasets", "ensembles"], case_sensitive=False), required=False)
@click.option("--formula", help="Written in any order, such as CH2NH2+. Nodes of several molecules are found too.")
@click.option("--level", help="The level of theory, or whole words of it, such as casscf.")
@click.option("--states", type=click.IntRange(0), help="The number of states.")
@click.option("--max-energy-mae", "energy", type=BOUND, help="Bound on a model's validation error, in eV.")
@click.option("--max-gap-mae", "gap", type=BOUND, help="Likewise for gaps.")
@click.option("--max-force-mae", "force", type=BOUND, help="Likewise for force components, in eV/Angstrom.")
@click.option("--all", "intermediate", is_flag=True, help="Also all that studies and jobs made on their way.")
def list_(
    kind: str | None, formula: str | None, level: str | None, states: int | None, intermediate: bool, **bounds: Any
) -> Result:
    """List the models and datasets that were imported, named, or the result of a study or command.

    Ensembles are listed only if you ask for them.
    """
    from aiida_msml.data_types import DatasetData, EnsembleData, ModelData
    from aiida_msml.queries.criteria import Criteria
    from aiida_msml.queries.search import matching
    from aiida_msml.queries.tables import dataset_rows, ensemble_rows, model_rows

    if any(bound is not None for bound in bounds.values()):
        if kind not in (None, "models"):
            raise InputError("Only models have errors: leave out the `--max-...` options, or list `models`.")
        kind = "models"
    criteria = Criteria(formula, level, states, bounds)
    kinds: dict[str, Any] = {
        "models": (ModelData, model_rows),
        "datasets": (DatasetData, dataset_rows),
        "ensembles": (EnsembleData, ensemble_rows),
    }
    tables = {
        name: rows(matching(node_class, criteria, intermediate))
        for name, (node_class, rows) in kinds.items()
        if name in ([kind] if kind else ["models", "datasets"])
    }
    return {"found": sum(map(len, tables.values())), **tables}


@command()
@click.argument("node")
@click.option("--frame", type=click.IntRange(0), help="Ask about this frame, counted from 0 as in the export.")
@click.option("--geometry", type=INPUT_FILE, help="Ask about the frame with the geometry in this XYZ file.")
def lineage(node: str, frame: int | None, geometry: Path | None) -> Result:
    """Show where NODE came from, and what came of it.

    \b
    model        its data, job, warm starts and study, and every ensemble that used it
    dataset      its molecules and sources, and the models trained on it
    ensemble     its models, starts and jobs, or its source files; and its analyses
    study, job   its results, history and compute time, with those of the studies that it resumes

    With --frame or --geometry: why, when and by which job one frame was labelled. NODE is then a dataset, a study,
    or a model for its training set.
    """
    from aiida_msml import queries
    from aiida_msml.engine.importing.datasets import read_geometry
    from aiida_msml.workchains.lookup import find_node

    if frame is None and geometry is None:
        return queries.lineage(find_node(node))
    if frame is not None and geometry is not None:
        raise InputError("`--frame` and `--geometry` each name a frame: give one of them.")
    return queries.frame_origin(_dataset_of(node), read_geometry(geometry) if geometry else frame or 0)


def _dataset_of(name: str) -> Any:
    from aiida_msml.data_types import DatasetData, ModelData
    from aiida_msml.queries import training_set
    from aiida_msml.workchains.lookup import find_data, find_node

    node = find_node(name)
    trained_on = training_set(node) if isinstance(node, ModelData) else None
    return trained_on or find_data(name, DatasetData)


COMMANDS = (list_, lineage)
