"""The commands that turn files into nodes, and nodes into files."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from aiida_msml.cli import common
from aiida_msml.cli.common import INPUT_FILE, OUTPUT_FILE, Result, check_writable, command
from aiida_msml.engine.errors import InputError


@click.group("import")
def import_() -> None:
    """Store files as nodes, with the files themselves as their provenance."""


def _import_datasets(paths: Sequence[Path], defaults: dict[str, Any]) -> Any:
    from aiida import orm

    from aiida_msml.calculations.datasets import import_dataset, joined
    from aiida_msml.engine.formats.files import read_frames

    for path in paths:  # a bad file is refused before anything is stored
        read_frames(path, defaults)
    return joined(*(import_dataset(orm.SinglefileData(path.resolve()), orm.Dict(defaults)) for path in paths))


def load_dataset(name: str, **defaults: Any) -> Any:
    """The dataset of that name, or the file of that name imported as one."""
    from aiida_msml.data_types import DatasetData
    from aiida_msml.workchains.lookup import find_data

    if Path(name).is_file():
        return _import_datasets([Path(name)], defaults)
    dataset = find_data(name, DatasetData, "file or node")
    if any(value is not None for value in defaults.values()):
        raise InputError("A stored dataset has its own charge and multiplicity: leave those options out.")
    return dataset


@command("dataset")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=INPUT_FILE)
@common.electron_options
@click.option("--level", help="The level of theory, if the file does not state it.")
@common.label_option
def import_dataset_command(paths: tuple[Path, ...], label: str | None, **defaults: Any) -> Result:
    """Import extended XYZ (eV and Angstrom) or exported HDF5 as one dataset."""
    from aiida_msml.cli.describe import describe_data

    return describe_data(_import_datasets(paths, defaults), label)


@command("model")
@click.argument("path", type=INPUT_FILE)
@click.option(
    "--states", type=click.IntRange(1, 32), help="The states that it was trained on, which MLatom does not store."
)
@common.label_option
def import_model_command(path: Path, states: int | None, label: str | None) -> Result:
    """Import an exported .safetensors model, or an MS-ANI model from MLatom."""
    from aiida import orm

    from aiida_msml.calculations.datasets import import_model
    from aiida_msml.cli.describe import describe_data
    from aiida_msml.engine.formats.files import convert_model

    with tempfile.TemporaryDirectory() as scratch:  # a bad file is refused before anything is stored
        convert_model(path, Path(scratch) / "model.safetensors", states)
    return describe_data(import_model(orm.SinglefileData(path.resolve()), orm.Dict({"states": states})), label)


import_.add_command(import_dataset_command)
import_.add_command(import_model_command)


@command()
@click.argument("node")
@click.argument("file", type=OUTPUT_FILE)
@common.force_option
def export(node: str, file: Path, force: bool) -> Result:
    """Write a node to FILE, whose suffix picks the format.

    \b
    dataset      .xyz .extxyz .h5; from `msml label`, also .molden (starting orbitals)
    model        .safetensors
    ensemble     .xyz .extxyz .h5 .csv (populations)
    study, job   its dataset, .safetensors (model), .csv (populations), .molden (orbitals)
    """
    from aiida_msml.cli.exports import export_node
    from aiida_msml.workchains.lookup import find_node

    check_writable(file, force)
    return {"uuid": export_node(find_node(node), file).uuid, "file": str(file.resolve())}


COMMANDS = (import_, export)
