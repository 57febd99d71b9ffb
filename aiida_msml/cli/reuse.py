"""The commands that merge datasets and rebuild models."""

from typing import Any

import click

from aiida_msml.cli import common
from aiida_msml.cli.common import Result, command


def _level_choice(flag: str, name: str, meaning: str) -> common.Decorator:
    return click.option(flag, name, multiple=True, metavar="LEVEL", help=f"Of a molecule at several levels, {meaning}.")


@command()
@click.argument("datasets", metavar="[DATASET]...", nargs=-1)
@click.option("--formula", multiple=True, help="Add the profile's labels of this molecule; repeat for more.")
@click.option("--level", help="Add, or narrow that to, the labels at this level of theory.")
@click.option("--states", type=click.IntRange(1), help="Add, or narrow that to, the labels with so many states.")
@_level_choice("--keep-level", "keep_levels", "keep only this one")
@_level_choice("--shift-to", "shift_to", "shift the others onto this one by a fitted offset")
@click.option("--max-residual", type=float, help="Refuse a shift that leaves more, in eV RMS (default 0.1).")
@click.option("--rename-level", "renamed", nargs=2, multiple=True, metavar="OLD NEW", help="Give a level another name.")
@click.option("--keep-charge", "keep_charges", type=int, multiple=True, help="Of a molecule with several, keep this.")
@click.option("--keep-multiplicity", "keep_multiplicities", type=int, multiple=True, help="Likewise.")
@click.option(
    "--disagreeing",
    type=click.Choice(["refuse", "drop", "keep"]),
    help="If the copies of a geometry have different labels: refuse (the default), drop them all, or keep one.",
)
@common.label_option
def merge(datasets: tuple[str, ...], renamed: tuple[tuple[str, str], ...], label: str | None, **given: Any) -> Result:
    """Make one training set of datasets, studies or files, and of the labels that a query finds."""
    from aiida_msml import merging
    from aiida_msml.cli.describe import describe_data
    from aiida_msml.cli.given_files import GivenFiles

    options = {name: value for name, value in given.items() if value is not None}
    # A file is imported only once the merge is known to succeed, or later queries would find a refused one.
    files = GivenFiles()
    merged = merging.merge(map(files.dataset, datasets), store=files.store, rename_levels=dict(renamed), **options)
    report = {key: value for key, value in merged.report.items() if key != "frames"}
    sources = [node.pk for node in merged.sources]
    return {**describe_data(merged.dataset, label), "sources": sources, **files.findings(), **report}


@command()
@click.argument("model")
@click.option("--chain", is_flag=True, help="Also rebuild the models that it started from, back to the first.")
@common.resource_options
@common.label_option
@common.detach_option
def rebuild(model: str, chain: bool, label: str | None, detach: bool, **resources: Any) -> Result:
    """Train a model again from its stored inputs, and compare. Without --cores, each job gets the original's."""
    from aiida_msml.cli.launch import launch
    from aiida_msml.data_types import ModelData
    from aiida_msml.workchains.lookup import find_data
    from aiida_msml.workchains.rebuild import RebuildSettings, RebuildWorkChain

    original = find_data(model, ModelData)
    builder = RebuildWorkChain.get_builder()
    builder["training"] = common.stage_inputs(resources)
    builder.update(model=original, settings=RebuildSettings(chain=chain, original_cores=resources["cores"] is None))

    def finish(process: Any) -> Result:
        rebuilt, comparison = process.outputs.model, process.outputs.comparison
        shown = ("identical", "message", "jobs", "first_different", "weights", "validation", "validation_mae")
        differences = ("engine", "environment", "settings")
        facts = {key: comparison[key] for key in (*shown, *differences)}
        return {"uuid": rebuilt.uuid, "pk": rebuilt.pk, "original": original.uuid, **facts}

    return launch(builder, detach, finish, label)


COMMANDS = (merge, rebuild)
