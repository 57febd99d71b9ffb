"""The commands that explore a potential without dynamics."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from aiida_msml.cli import common
from aiida_msml.cli.common import OUTPUT_FILE, Result, command

SHOWN = ("gap", "rounded", "end", "saddle_frequencies", "failed")

path_options = common.combine(
    click.option("--model", help="Run on this model, not on a reference method."),
    click.option("--guides", help="A labelled dataset or study whose orbitals start the calculations."),
    click.option("--frame", type=int, help="Of several frames, start from this one: 0 is the first, -1 the last."),
    common.electron_options,
    common.set_option,
    common.resource_options,
    common.label_option,
    common.detach_option,
)
state_option = click.option("--state", type=int, help="The state to minimise or follow (default 1; 0 is the lowest).")
structure_argument = click.argument("structure")


@click.group()
def path() -> None:
    """Crossing points, minima, minimum-energy paths and scans.

    A STRUCTURE is a dataset or a file, in any format that ASE reads. They run on --model, or on a reference
    method such as `--set reference.basis=6-31G*`.
    """


def _explore(
    structures: Sequence[str],
    settings: dict[str, Any],
    state: int | None = None,
    *,
    model: str | None,
    guides: str | None,
    frame: int | None,
    charge: int | None,
    multiplicity: int | None,
    assignments: tuple[str, ...],
    label: str | None,
    detach: bool,
    **resources: Any,
) -> Result:
    from aiida_msml.cli.describe import describe_data
    from aiida_msml.cli.given_files import GivenFiles
    from aiida_msml.cli.launch import launch
    from aiida_msml.cli.settings_text import parse_assignments
    from aiida_msml.data_types import ModelData
    from aiida_msml.engine.settings.base import merge
    from aiida_msml.workchains.lookup import find_data
    from aiida_msml.workchains.paths import PathWorkChain

    given = {name: value for name, value in {**settings, "state": state, "frame": frame}.items() if value is not None}
    stage, files = common.stage_inputs(resources), GivenFiles()
    builder = PathWorkChain.get_builder_from_protocol(
        stage["code"],
        [files.dataset(name, charge=charge, multiplicity=multiplicity) for name in structures],
        merge(parse_assignments(assignments), given),
        find_data(model, ModelData) if model else None,
    )
    builder["labelling"] = stage
    if guides:
        builder["guides"] = files.dataset(guides)

    def finish(process: Any) -> Result:
        dataset, summary = process.outputs.dataset, process.outputs.summary.get_dict()
        result = {**describe_data(dataset), **{key: summary[key] for key in SHOWN if key in summary}}
        if not summary["axes"]:
            result["energies"] = dataset.frames()[0].energies[0].tolist()
        if summary["failed"]:
            result["failed_frames"] = process.outputs.failed.uuid
        return {**result, "error": summary["problem"]} if summary["problem"] else result

    return launch(builder, detach, finish, label, files)


@command()
@structure_argument
@click.option("--state", type=int, help="The upper of the two states (default 1).")
@path_options
def crossing(structure: str, **options: Any) -> Result:
    """The nearest minimum-energy crossing point of a state and the one below."""
    return _explore([structure], {"kind": "crossing"}, **options)


@command()
@structure_argument
@state_option
@path_options
def minimum(structure: str, **options: Any) -> Result:
    """The nearest minimum of a state."""
    return _explore([structure], {"kind": "minimum"}, **options)


@command()
@structure_argument
@state_option
@path_options
def mep(structure: str, **options: Any) -> Result:
    """The minimum-energy path down a state, to a minimum or a crossing."""
    return _explore([structure], {"kind": "mep"}, **options)


@command()
@structure_argument
@click.option(
    "--along",
    type=(str, float, float, int),
    multiple=True,
    required=True,
    metavar="ATOMS START STOP POINTS",
    help="Such as `2-0-1-4 0 90 10`: atoms from 0, and Angstrom or degrees. Repeat for a second coordinate.",
)
@click.option("--relaxed", is_flag=True, help="Minimise the energy of --state in all other coordinates.")
@state_option
@path_options
def scan(structure: str, along: Sequence[tuple[str, float, float, int]], relaxed: bool, **options: Any) -> Result:
    """Scan one or two distances, angles or dihedrals."""
    coordinates = [
        {"atoms": atoms.replace(",", "-").split("-"), "start": start, "stop": stop, "points": points}
        for atoms, start, stop, points in along
    ]
    chosen = {"coordinates": coordinates, **({"relaxed": True} if relaxed else {})}
    return _explore([structure], {"kind": "scan", "scan": chosen}, **options)


@command()
@click.argument("structures", nargs=-1, required=True)
@click.option("--steps", type=int, help="Steps from each structure to the next (default 10).")
@path_options
def interpolate(structures: tuple[str, ...], steps: int | None, **options: Any) -> Result:
    """Interpolate through two or more structures in internal coordinates."""
    return _explore(structures, {"kind": "interpolation", "interpolation_steps": steps}, **options)


@command()
@click.argument("path_name", metavar="PATH")
@click.argument("relabelled", nargs=-1)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="An .svg, .png, .pdf or .csv file.")
@common.force_option
def plot(path_name: str, relabelled: tuple[str, ...], output: Path, force: bool) -> Result:
    """Draw or tabulate the energies along a path, beside those that `msml label PATH` gave."""
    from aiida_msml.data_types import DatasetData
    from aiida_msml.report.paths import path_profile, write_profile
    from aiida_msml.workchains.lookup import find_data

    common.check_writable(output, force)
    first, *others = (find_data(name, DatasetData) for name in (path_name, *relabelled))
    profile = path_profile(first, others)
    write_profile(profile, output)
    return {"file": str(output), "points": len(profile.coordinates), "levels": [level for level, _ in profile.levels]}


for _command in (crossing, minimum, mep, scan, interpolate, plot):
    path.add_command(_command)

COMMANDS = (path,)
