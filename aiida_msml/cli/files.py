"""The commands that turn files into nodes, and nodes into files."""

import tempfile
from pathlib import Path
from typing import Any

import click

from aiida_msml.cli import common
from aiida_msml.cli.common import INPUT_FILE, OUTPUT_FILE, Result, check_writable, command
from aiida_msml.cli.trajectories import import_trajectories_command
from aiida_msml.engine.errors import InputError


@click.group("import")
def import_() -> None:
    """Store files as nodes, with the files themselves as their provenance."""


length_option = click.option("--length-unit", help="angstrom or bohr, if positions are not in the format's unit.")


@command("dataset")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@common.electron_options
@click.option("--level", help="The level of theory, if the file does not state it.")
@length_option
@click.option("--energy-unit", help="Likewise: eV, Hartree, kcal/mol or kJ/mol.")
@click.option("--force-unit", help="Likewise, such as Hartree/Bohr.")
@click.option("--flip-forces", is_flag=True, default=None, help="The file has gradients for forces, or the reverse.")
@click.option("--singlets", type=int, help="How many states of a PyRAI2MD file are singlets, before its triplets.")
@click.option("--keep-suspect", is_flag=True, default=None, help="Keep what the checks would set aside or refuse.")
@common.label_option
def import_dataset_command(paths: tuple[Path, ...], label: str | None, **options: Any) -> Result:
    """Check files and import them as one dataset. Frames that look wrong are named, and kept apart.

    \b
    extended XYZ, X-MACE XYZ     Angstrom, eV, eV/Angstrom
    MLatom JSON                  Angstrom, Hartree, Hartree/Angstrom
    PyRAI2MD JSON                Angstrom, Hartree, Hartree/Bohr
    SchNarc or SPaiNN database   Bohr, Hartree, Hartree/Bohr, unless it states others
    our HDF5, folders of trajectories, and geometries that ASE reads
    """
    from aiida_msml.calculations.datasets import joined
    from aiida_msml.cli.describe import describe_data
    from aiida_msml.cli.given_files import GivenFiles

    files = GivenFiles()
    checked = [files.dataset(path, **options) for path in paths]
    return {**describe_data(joined(*map(files.store, checked)), label), **files.findings()}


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
    from aiida_msml.engine.importing.models import convert_model

    with tempfile.TemporaryDirectory() as scratch:  # a bad file is refused before anything is stored
        convert_model(path, Path(scratch) / "model.safetensors", states)
    return describe_data(import_model(orm.SinglefileData(path.absolute()), orm.Dict({"states": states})), label)


def _import_starts(kind: Any, path: Path, label: str | None, options: dict[str, Any]) -> Result:
    from aiida_msml.cli.describe import describe_data
    from aiida_msml.cli.given_files import GivenFiles

    files = GivenFiles()
    return {**describe_data(files.store(files.starts(kind, path, **options)), label), **files.findings()}


@command("modes")
@click.argument("path", type=INPUT_FILE)
@common.electron_options
@click.option("--mass", "masses", multiple=True, metavar="ATOM=AMU", help="An isotope, such as 2=2.014; atoms from 0.")
@length_option
@common.label_option
def import_modes_command(path: Path, masses: tuple[str, ...], label: str | None, **options: Any) -> Result:
    """Import a minimum's normal modes from a Molden frequency file, or exported HDF5."""
    from aiida_msml.cli.settings_text import parse_assignments
    from aiida_msml.data_types import NormalModesData

    if not all("=" in mass for mass in masses):
        raise InputError("`--mass` needs an atom and its mass: write it as `--mass 2=2.014`.")
    return _import_starts(NormalModesData, path, label, {**options, "masses": parse_assignments(masses) or None})


@command("initial-conditions")
@click.argument("path", type=INPUT_FILE)
@click.option("--state", type=int, help="The state that all start in. Default: the file's, otherwise 1.")
@common.electron_options
@length_option
@click.option("--velocity-unit", type=click.Choice(["angstrom/fs", "atomic", "ase"]), help="Likewise.")
@common.label_option
def import_conditions_command(path: Path, label: str | None, **options: Any) -> Result:
    """Import starts of trajectories: PyRAI2MD's (also in a .tar.xz), extended XYZ with velocities, or exported HDF5."""
    from aiida_msml.data_types import InitialConditionsData

    return _import_starts(InitialConditionsData, path, label, options)


for _command in (
    import_dataset_command,
    import_model_command,
    import_modes_command,
    import_conditions_command,
    import_trajectories_command,
):
    import_.add_command(_command)


@command()
@click.argument("node")
@click.argument("file", type=OUTPUT_FILE)
@click.option("--hops", is_flag=True, help="Of an ensemble, only the geometries of its hops (.xyz).")
@common.force_option
def export(node: str, file: Path, hops: bool, force: bool) -> Result:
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
    return {"uuid": export_node(find_node(node), file, hops).uuid, "file": str(file.resolve())}


COMMANDS = (import_, export)
