"""Registers computers and codes."""

import shlex
from pathlib import Path, PurePosixPath
from typing import Any

from aiida import orm
from aiida.plugins import TransportFactory

from aiida_msml.calculations.base import PROGRAM_PLUGIN
from aiida_msml.cli.computers import answer, check_engine_version, check_request, connected, find_program
from aiida_msml.engine.errors import InputError
from aiida_msml.workchains.resources import LOCAL_COMPUTER, SLURM, StageResources

SSH = "core.ssh_async"
LOCAL_POLL_SECONDS = 1.0  # a poll costs the daemon some 50 ms a job, which the jobs then lack
REMOTE_POLL_SECONDS = 10.0


def local_computer(workdir: Path) -> orm.Computer:
    new, computer = orm.Computer.collection.get_or_create(
        label=LOCAL_COMPUTER,
        hostname="localhost",
        transport_type="core.local",
        scheduler_type="core.direct",
        workdir=str(workdir),
    )
    if new:
        computer.store()
        computer.set_minimum_job_poll_interval(LOCAL_POLL_SECONDS)
        computer.set_default_mpiprocs_per_machine(1)
    elif computer.transport_type != "core.local":
        raise InputError(f"The computer `{LOCAL_COMPUTER}` of this profile is not local: give `--profile` a new name.")
    if not computer.is_configured:
        # The engine is named by its full path, and a login shell would slow every poll.
        computer.configure(safe_interval=0, use_login_shell=False)
    return computer


def ensure_code(
    computer: orm.Computer, label: str, path: str, prepend: str = "", plugin: str | None = None
) -> orm.InstalledCode:
    query = orm.QueryBuilder().append(orm.InstalledCode, filters={"label": label, "dbcomputer_id": computer.pk})
    for code in query.all(flat=True):
        if (str(code.filepath_executable), code.prepend_text) == (path, prepend):
            return code
        code.label = f"{label}-{code.pk}"  # of another installation; old jobs still name it
    return orm.InstalledCode(
        computer=computer, filepath_executable=path, label=label, prepend_text=prepend, default_calc_job_plugin=plugin
    ).store()


def register(
    name: str, label: str, program: str, prepend: str, check: StageResources | None, **chosen: Any
) -> orm.InstalledCode:
    """Look for the program on that computer, and store both only if all is well.

    `check` is what the job that checks an engine will ask for; other programs get none.
    `chosen` has the `host`, `scheduler`, `workdir`, `poll` and `cores` that the user gave, or None.
    """
    for text in (name, label):
        if "@" in text or not text.isprintable() or not text.strip():
            raise InputError(f"{text!r} cannot name a computer or code: give one line without `@`.")
    known = next(iter(orm.Computer.collection.find({"label": name})), None)
    computer = known or orm.Computer(name, chosen["host"] or name, "", SSH, chosen["scheduler"] or SLURM)
    for option, value in (("host", computer.hostname), ("scheduler", computer.scheduler_type)):
        if chosen[option] not in (None, value):
            raise InputError(f"The computer `{name}` has the {option} {value}: give `--computer` a new name.")
    if known and not known.is_configured:
        raise InputError(f"The computer `{name}` is not configured: run `verdi computer configure` for it.")

    if known and check:  # before its settings change
        trial = orm.InstalledCode(computer=known, filepath_executable=program, label=label)
        check_request(trial, check.stage_inputs({"code": trial})["options"])

    factory: Any = TransportFactory(SSH)
    with connected(known.get_transport() if known else factory(machine=computer.hostname), computer.hostname) as link:
        path = find_program(link, program, prepend)
        if check:
            check_engine_version(link, path, prepend)
        if computer.scheduler_type == SLURM:
            answer(link, "sinfo --version", "That computer has no Slurm ({said}): give `--scheduler direct`.")
        if chosen["workdir"] or not known:
            computer.set_workdir(_make_workdir(link, chosen["workdir"]))
    computer.store()
    if chosen["cores"] or not known:
        computer.set_default_mpiprocs_per_machine(chosen["cores"] or 1)
    if chosen["poll"] or not known:
        poll = chosen["poll"] or REMOTE_POLL_SECONDS
        computer.set_minimum_job_poll_interval(poll)
        computer.configure(safe_interval=poll / 4)
    return ensure_code(computer, label, path, prepend, None if check else PROGRAM_PLUGIN)


def _make_workdir(transport: Any, wanted: str | None) -> str:
    if wanted and (not PurePosixPath(wanted).is_absolute() or set(wanted) & set("{}*?[")):
        raise InputError("`--workdir` must be a full path on that computer, without any of {}*?[.")
    folder = shlex.quote(wanted) if wanted else '"$HOME"/msml-work'
    refusal = "The work folder cannot be written ({said}): give another `--workdir`."
    return answer(transport, f"mkdir -p {folder} && cd {folder} && test -w . && pwd", refusal)
