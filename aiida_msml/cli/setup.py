"""`msml setup`: from nothing to a profile, a computer, a code and a running daemon; and further codes."""

from pathlib import Path
from typing import Any

import click

from aiida_msml.cli.common import SCRIPTS, Result, command
from aiida_msml.engine.errors import InputError

NEW_PROFILE = "msml"
SCHEDULERS = ("slurm", "pbspro", "direct")


@command(profile=False)
@click.option("-p", "--profile", "name", help="Use or create this profile. Default: your default one, if any.")
@click.option("--computer", help="Register a code on this computer, which is set up over SSH if it is new.")
@click.option("--host", help="Its name as in `ssh HOST`. Default: that of --computer.")
@click.option("--scheduler", type=click.Choice(SCHEDULERS), help="Its scheduler. Default: slurm.")
@click.option("--workdir", help="Where its jobs run. Default: ~/msml-work there.")
@click.option("--cores", type=click.IntRange(1), help="Its cores per job, where a study names none. Default: 1.")
@click.option("--poll", type=click.FloatRange(0.1), help="Seconds between questions to its scheduler. Default: 10.")
@click.option("--engine", help="The path of msml-engine there. Default: the one on its PATH.")
@click.option("--program", help="In place of the engine: an external program that labels, such as pymolcas.")
@click.option("--code", "code_label", help="The code's label. Default: msml, or the program's name.")
@click.option("--prepend", multiple=True, help="A shell line to run before it, such as 'module load python'.")
@click.option("--queue", help="The partition for the job that checks the engine.")
@click.option("--account", help="The account for that job.")
@click.option("--gpus", type=int, help="With 1, that job asks for a GPU and checks it.")
def setup(name: str | None, **options: Any) -> Result:
    """Set up whatever is missing to run studies on this computer, or on another. Safe to repeat."""
    from aiida import load_profile
    from aiida.manage import get_config

    from aiida_msml.calculations.base import ENGINE
    from aiida_msml.cli import codes
    from aiida_msml.cli.daemon import ensure_daemon
    from aiida_msml.workchains.resources import LOCAL_CODE

    given = [option for option, value in options.items() if value not in (None, ())]
    if given and not options["computer"] and not options["program"]:
        raise InputError("These options describe another code: give `--computer` or `--program` too.")
    if options["engine"] and options["program"]:
        raise InputError("A code is the engine or another program: give only one of `--engine` and `--program`.")
    config = get_config(create=True)
    name = name or config.default_profile_name or NEW_PROFILE
    if name not in config.profile_names:
        _create_profile(config, name)
    load_profile(name, allow_switch=True)
    computer = codes.local_computer(Path(config.dirpath) / "scratch" / name)
    code = codes.ensure_code(computer, LOCAL_CODE, str(Path(SCRIPTS) / ENGINE))
    ensure_daemon()
    result = {"profile": name, "folder": str(config.dirpath), "daemon": "running"}
    return {**result, **(_add_code(**options) if given else {"code": code.full_label, "uuid": code.uuid})}


def _add_code(
    computer: str | None,
    engine: str | None,
    program: str | None,
    code_label: str | None,
    prepend: tuple[str, ...],
    scheduler: str | None,
    **options: Any,
) -> Result:
    from aiida_msml.calculations import CheckCalculation
    from aiida_msml.calculations.base import ENGINE
    from aiida_msml.cli import codes
    from aiida_msml.cli.launch import launch
    from aiida_msml.engine.settings.jobs import CHECK_SECONDS
    from aiida_msml.workchains.resources import LOCAL_CODE, LOCAL_COMPUTER, StageResources

    label = code_label or (Path(program).name if program else LOCAL_CODE)
    computer = computer or LOCAL_COMPUTER
    if (label, computer) == (LOCAL_CODE, LOCAL_COMPUTER):
        raise InputError(f"`{label}@{computer}` is this installation's own engine: give `--code` another label.")
    asked = {name: options.pop(name) for name in ("queue", "account", "gpus")}
    request = StageResources.parse({**asked, "cores": 1, "hours": CHECK_SECONDS / 3600})
    options["scheduler"] = scheduler and f"core.{scheduler}"
    path = program or engine or ENGINE
    code = codes.register(computer, label, path, "\n".join(prepend), None if program else request, **options)
    named = {"code": code.full_label, "uuid": code.uuid}
    if program:
        return named
    stage = request.stage_inputs({"code": code})
    builder = CheckCalculation.get_builder()
    builder.update(code=code, settings={}, metadata={"options": stage["options"]})
    return {**launch(builder, False, lambda job: {"checked": job.outputs.summary["environment"]}), **named}


def _create_profile(config: Any, name: str) -> None:
    """SQLite and the built-in broker, which need no services. Another default profile stays the default."""
    from aiida.manage.configuration import create_profile
    from aiida.plugins import BrokerFactory

    broker: Any = BrokerFactory("core.zeromq")
    create_profile(
        config,
        name=name,
        email="aiida@localhost",
        storage_backend="core.sqlite_dos",
        storage_config={},
        broker_backend="core.zeromq",
        broker_config=broker.get_default_config(),
    )
    config.set_option("runner.poll.interval", 1, scope=name)
    # With waits that double from 20 s, AiiDA then rides out a cluster that is away for some hours.
    config.set_option("transport.task_maximum_attempts", 10, scope=name)
    config.set_default_profile(name, overwrite=False)
    config.store()


COMMANDS = (setup,)
