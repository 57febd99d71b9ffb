"""`msml import trajectories`."""

from pathlib import Path
from typing import Any

import click

from aiida_msml.cli import common
from aiida_msml.cli.common import Result, command

MOST_SHOWN = 50


@command("trajectories")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@common.electron_options
@click.option("--skip-unreadable", is_flag=True, help="Leave out and name those that cannot be read.")
@click.option(
    "--stop-after-ground-state",
    type=float,
    metavar="FS",
    help="Runs were stopped on purpose after this long in the ground state. Default: as their input says.",
)
@click.option("--decay-gap", type=float, metavar="EV", help="A run that ends in S1 below this S1/S0 gap has decayed.")
@click.option("--max-energy-drift", type=float, metavar="EV", help="A run is broken once its energy drifts this far.")
@common.label_option
def import_trajectories_command(paths: tuple[Path, ...], label: str | None, **settings: Any) -> Result:
    """Import trajectories of SHARC, Newton-X, PyRAI2MD or MLatom, or extended XYZ, as one ensemble.

    A PATH is a trajectory's folder or file, or a folder with many.
    """
    from aiida_msml.calculations.trajectories import import_paths
    from aiida_msml.cli.describe import describe_data
    from aiida_msml.engine.formats.runs.reader import some_of
    from aiida_msml.engine.settings.trajectory_import import TrajectoryImportSettings

    outputs: dict[str, Any] = import_paths(paths, TrajectoryImportSettings.parse(settings))
    ensemble, warnings = outputs["ensemble"], outputs["warnings"]
    return {
        **describe_data(ensemble, label),
        **{key: ensemble.base.attributes.get(key) for key in ("program", "formula", "states", "time_step")},
        "warnings": [{**row, "trajectories": some_of(row["trajectories"])} for row in warnings[:MOST_SHOWN]],
        "more_warnings": max(len(warnings) - MOST_SHOWN, 0) or None,
        "warnings_pk": warnings.pk if len(warnings) else None,
    }
