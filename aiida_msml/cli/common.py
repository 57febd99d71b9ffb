"""The options and the behaviour that all commands share."""

import json
import os
import sys
import sysconfig
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Any

import click

from aiida_msml.cli.tables import plain, table
from aiida_msml.engine.errors import CalculationError, InputError

Result = dict[str, Any]
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

SCRIPTS = sysconfig.get_path("scripts")
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


class JsonOnly(list[Any]):
    """A part of a result that is too long to print for people."""


class Lines(list[str]):
    """A part of a result that people get one item to a line."""


def combine(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


label_option = click.option("--label", help="A name to find the result by.")
force_option = click.option("--force", is_flag=True, help="Overwrite the file if it exists.")
detach_option = click.option("--detach", is_flag=True, help="Submit and return at once.")
set_option = click.option("--set", "assignments", multiple=True, metavar="A.B=VALUE", help="Override a setting.")
protocol_option = click.option("--protocol", help="fast, balanced (the default) or published.")
electron_options = combine(
    click.option("--charge", type=int, help="Total charge, if the file does not state it (default 0)."),
    click.option("--multiplicity", type=click.IntRange(1), help="Likewise (default 1)."),
)
jobs_option = click.option("--jobs", type=int, help="Share the work among this many jobs, which run at once.")
resource_options = combine(
    click.option("--code", help="The engine's code. Default: the local one from `msml setup`."),
    click.option("--cores", type=click.IntRange(1), help="Cores per job. Default: all."),
    click.option("--device", type=click.Choice(["cpu", "cuda"]), help="Where networks run. Default: cpu."),
    click.option("--gpus", type=int, help="GPUs to ask Slurm for: 0 or 1."),
    click.option("--hours", type=float, help="Wall time per job."),
    click.option("--memory-gb", type=float, help="Memory per job."),
    click.option("--queue", help="The scheduler's queue or partition."),
    click.option("--account", help="The account to charge."),
    click.option("--clean", is_flag=True, default=None, help="Remove the work folders of jobs that succeed."),
)


def stage_inputs(resources: dict[str, Any]) -> dict[str, Any]:
    """A workchain stage's inputs, from the values of `resource_options` and any `jobs_option`."""
    from aiida_msml.workchains.resources import StageResources

    return StageResources.parse(resources).stage_inputs()


class Command(click.Command):
    """Reports a misused command as JSON too, when that was asked for."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:
                click.echo(json.dumps({"error": error.format_message()}))
            raise


def command(name: str | None = None, profile: bool = True) -> Callable[[Callable[..., Result]], click.Command]:
    """Make a command of a function that returns its result. With `profile`, AiiDA's is loaded first."""

    def decorate(function: Callable[..., Result]) -> click.Command:
        @wraps(function)
        def execute(as_json: bool, **arguments: Any) -> None:
            # The daemon is started as `verdi`, which must be this installation's even if it is not activated.
            os.environ["PATH"] = os.pathsep.join([SCRIPTS, os.environ.get("PATH", os.defpath)])
            warnings.filterwarnings("ignore", "Creating AiiDA configuration folder")
            try:
                with redirect_stdout(sys.stderr):
                    if profile:
                        _load_profile(arguments.pop("profile_name"))
                    if arguments.get("label"):
                        from aiida_msml.workchains.lookup import check_new_label

                        check_new_label(arguments["label"])
                    result = function(**arguments)
            except (InputError, CalculationError, OSError) as error:
                result = {"error": str(error)}
            _show(result, as_json)
            if "error" in result:
                raise SystemExit(1)

        options = [click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")]
        if profile:
            options.append(click.option("-p", "--profile", "profile_name", help="AiiDA profile, if not the default."))
        return click.command(name, cls=Command)(combine(*options)(execute))

    return decorate


def _load_profile(name: str | None) -> None:
    from aiida import load_profile
    from aiida.common import ConfigurationError

    try:
        load_profile(name)
    except ConfigurationError:
        which = f"profile `{name}`" if name else "default profile"
        raise InputError(f"There is no AiiDA {which}: run `msml setup` first.") from None


def _show(result: Result, as_json: bool) -> None:
    if "error" in result:
        click.echo(f"Error: {result['error']}", err=True)
    if as_json:
        click.echo(json.dumps(result, allow_nan=False))
        return
    for key, value in result.items():
        if key != "error" and value not in (None, [], {}) and not isinstance(value, JsonOnly):
            if isinstance(value, Lines):
                click.echo("\n  ".join([f"{key}:", *value]))
            elif isinstance(value, list) and isinstance(value[0], dict):
                click.echo(f"{key}:\n{table(value)}")
            else:
                click.echo(f"{key}: {plain(value)}")


def check_writable(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise InputError(f"{path} exists: choose another name, or give `--force` to overwrite it.")
    if not path.resolve().parent.is_dir():
        raise InputError(f"There is no folder {path.parent}: create it, or choose another path.")
