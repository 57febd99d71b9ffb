"""`msml setup`: from nothing to a profile, a computer, a code and a running daemon."""

from pathlib import Path
from typing import Any

import click

from aiida_msml.cli.common import SCRIPTS, Result, command
from aiida_msml.engine.errors import InputError

NEW_PROFILE = "msml"
POLL_SECONDS = 1.0  # a poll costs the daemon some 50 ms a job, which the jobs then lack


@command(profile=False)
@click.option("-p", "--profile", "name", help="Use or create this profile. Default: your default one, if any.")
def setup(name: str | None) -> Result:
    """Set up whatever is missing to run studies on this computer. Safe to repeat."""
    from aiida import load_profile
    from aiida.manage import get_config

    from aiida_msml.cli.launch import ensure_daemon

    config = get_config(create=True)
    name = name or config.default_profile_name or NEW_PROFILE
    if name not in config.profile_names:
        _create_profile(config, name)
    load_profile(name, allow_switch=True)
    code = _ensure_code(_ensure_computer(Path(config.dirpath) / "scratch" / name))
    ensure_daemon()
    return {
        "profile": name,
        "folder": str(config.dirpath),
        "code": code.full_label,
        "uuid": code.uuid,
        "daemon": "running",
    }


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
    config.set_default_profile(name, overwrite=False)
    config.store()


def _ensure_computer(workdir: Path) -> Any:
    from aiida import orm

    from aiida_msml.workchains.resources import LOCAL_COMPUTER

    new, computer = orm.Computer.collection.get_or_create(
        label=LOCAL_COMPUTER,
        hostname="localhost",
        transport_type="core.local",
        scheduler_type="core.direct",
        workdir=str(workdir),
    )
    if new:
        computer.store()
        computer.set_minimum_job_poll_interval(POLL_SECONDS)
        computer.set_default_mpiprocs_per_machine(1)
    elif computer.transport_type != "core.local":
        raise InputError(f"The computer `{LOCAL_COMPUTER}` of this profile is not local: give `--profile` a new name.")
    if not computer.is_configured:
        # The engine is named by its full path, and a login shell would slow every poll.
        computer.configure(safe_interval=0, use_login_shell=False)
    return computer


def _ensure_code(computer: Any) -> Any:
    from aiida import orm

    from aiida_msml.workchains.resources import LOCAL_CODE

    executable = Path(SCRIPTS) / "msml-engine"
    query = orm.QueryBuilder().append(orm.InstalledCode, filters={"label": LOCAL_CODE, "dbcomputer_id": computer.pk})
    for code in query.all(flat=True):
        if str(code.filepath_executable) == str(executable):
            return code
        code.label = f"{LOCAL_CODE}-{code.pk}"  # of another installation; old jobs still name it
    return orm.InstalledCode(computer=computer, filepath_executable=str(executable), label=LOCAL_CODE).store()


COMMANDS = (setup,)
