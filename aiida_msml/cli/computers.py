"""Asks a computer directly, so that a wrong host, path or queue is refused before anything is stored or submitted."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import asyncssh
from aiida import orm
from aiida.common.datastructures import CodeRunMode
from aiida.schedulers import JobTemplate
from aiida.transports import Transport

from aiida_msml import __version__
from aiida_msml.engine.errors import InputError
from aiida_msml.workchains.resources import SLURM

TEMPLATE_OPTIONS = ("queue_name", "account", "max_wallclock_seconds", "max_memory_kb", "custom_scheduler_commands")


@contextmanager
def connected(transport: Transport, host: str) -> Iterator[Transport]:
    try:
        transport.open()
    except (OSError, asyncssh.Error) as error:
        raise InputError(
            f"There is no connection to {host} ({error}): `ssh {host}` must work without a prompt."
        ) from None
    try:
        yield transport
    finally:
        transport.close()


def answer(transport: Transport, command: str, refusal: str, stdin: str | None = None) -> str:
    """The last line that a command prints, since login scripts print too. `refusal` has a field for its error."""
    status, output, errors = transport.exec_command_wait(command, stdin=stdin)
    if status:
        said = [line.strip() for line in errors.splitlines() if line.strip()][-2:]
        raise InputError(refusal.replace("{said}", "; ".join(said) or f"status {status}"))
    return str([*output.splitlines()[-1:], ""][0])


def find_program(transport: Transport, name: str, prepend: str) -> str:
    """The full path that `name` has after the lines that a job runs first."""
    lookup = f'{prepend}\nfound=$(type -P -- {shlex.quote(name)}) && test -x "$found" && realpath -s -- "$found"'
    return answer(transport, lookup, f"There is no program `{name}` on that computer ({{said}}): give its full path.")


def check_engine_version(transport: Transport, path: str, prepend: str) -> None:
    refusal = f"{path} does not run ({{said}}): give the path of `msml-engine`, and what it needs in `--prepend`."
    version = answer(transport, f"{prepend}\n{shlex.quote(path)} --version", refusal)
    if version != __version__:
        raise InputError(f"{path} has version {version}, but this is aiida-msml {__version__}: install that there.")


def check_request(code: orm.AbstractCode, options: Mapping[str, Any]) -> None:
    """Slurm can say whether it would take a job. AiiDA would try a refused one again for hours."""
    computer = code.computer
    if computer is None or computer.scheduler_type != SLURM:
        return
    scheduler = computer.get_scheduler()
    template = JobTemplate({name: options[name] for name in TEMPLATE_OPTIONS if name in options})
    template.job_resource = scheduler.create_job_resource(**options["resources"])
    template.codes_info, template.codes_run_mode = [], CodeRunMode.SERIAL
    refusal = f"Slurm on {computer.label} refuses these resources ({{said}}): change them."
    with connected(computer.get_transport(), computer.hostname) as transport:
        answer(transport, "sbatch --test-only", refusal, scheduler.get_submit_script(template))
