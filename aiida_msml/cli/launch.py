"""Submits a process to the daemon and follows it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aiida import orm
from aiida.engine import ProcessBuilder, submit
from aiida.engine.daemon.client import DaemonException, DaemonTimeoutException, get_daemon_client
from aiida.engine.processes import control
from aiida.manage import get_manager
from rich.console import Console
from rich.text import Text

from aiida_msml.cli.common import Result
from aiida_msml.engine.errors import CalculationError, InputError
from aiida_msml.engine.settings.jobs import PROGRESS_FILE
from aiida_msml.workchains.base import NOT_CONVERGED
from aiida_msml.workchains.lookup import ACTIVE, family_of, workchains_under

POLL_SECONDS = (0.2, 2.0)  # at first, and once a process has proved long
DAEMON_START_SECONDS = 60


def ensure_daemon() -> None:
    profile = get_manager().get_profile()
    if profile is None or profile.process_control_backend is None:
        raise InputError("This profile has no broker, so it cannot run a daemon: use `msml setup --profile NEW_NAME`.")
    if not _daemon_is_alive():
        try:
            get_daemon_client().start_daemon(timeout=DAEMON_START_SECONDS)
        except DaemonException as error:
            raise CalculationError(f"The daemon did not start ({error}): see `verdi daemon logshow`.") from None


def _daemon_is_alive() -> bool:
    """A pid file outlives a crash or a reboot, so the daemon is asked too. One that is slow to answer is alive."""
    client = get_daemon_client()
    try:
        return client.is_daemon_running and bool(client.get_status())
    except DaemonException as error:
        return isinstance(error, DaemonTimeoutException)


def launch(
    builder: ProcessBuilder, detach: bool, describe: Callable[[Any], Result], label: str | None = None
) -> Result:
    """Submit, wait unless `detach`, and give what `describe` makes of the finished process."""
    process_class: Any = builder.process_class
    process_class.check_inputs(builder)
    ensure_daemon()
    if label:
        builder["metadata"]["label"] = label
    return await_result(submit(builder), detach, describe)


def wake(process: orm.ProcessNode) -> None:
    """Get a process going that waits for the daemon, or whose jobs AiiDA paused when their computer was away."""
    ensure_daemon()
    if paused := [node for node in (process, *family_of(process, filters=ACTIVE)) if node.paused]:
        control.play_processes(paused, timeout=DAEMON_START_SECONDS)


def await_result(process: orm.ProcessNode, detach: bool, describe: Callable[[Any], Result]) -> Result:
    named = {"uuid": process.uuid, "pk": process.pk}
    if detach:
        return {**named, "state": "submitted", "follow": f"msml status {process.pk} --follow"}
    follow(process)
    if problem := failure_of(process):
        return {**named, "error": problem}
    return describe(process)


def failure_of(process: orm.ProcessNode) -> str | None:
    if not process.is_terminated or process.exit_status in (0, NOT_CONVERGED):
        return None
    state = "was killed" if process.is_killed else "crashed"
    return process.exit_message or f"Process {process.pk} {state}: see `verdi process report {process.pk}`."


def running_jobs(process: orm.ProcessNode) -> list[str]:
    """What is being computed now, with the progress of the jobs that run on this computer."""
    lines = []
    for job in (process, *family_of(process, filters=ACTIVE)):
        if not isinstance(job, orm.CalcJobNode) or job.is_terminated:
            continue
        folder = job.get_remote_workdir()
        progress = Path(folder or "") / PROGRESS_FILE
        visible = folder and job.computer and job.computer.transport_type == "core.local" and progress.exists()
        lines.append(f"{job.label or job.process_label} {progress.read_text() if visible else ''}".strip())
    return lines


def follow(process: orm.ProcessNode) -> None:
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    console.print(f"Following process {process.pk}. Ctrl-C or closing the terminal leaves it running.")
    last_seen, started = 0, time.monotonic()
    with console.status("") as spinner:
        while True:
            finished, family = process.is_terminated, workchains_under(process)
            filters = {"dbnode_id": {"in": family}, "id": {">": last_seen}, "levelname": "REPORT"}
            for entry in orm.Log.collection.find(filters, order_by=[{"id": "asc"}]):
                last_seen, elapsed = entry.pk or 0, round((entry.time - process.ctime).total_seconds())
                console.print(
                    f"{elapsed // 60:3}:{elapsed % 60:02}  {entry.message.partition(']: ')[2] or entry.message}"
                )
            if finished:
                return
            if not _daemon_is_alive():
                raise CalculationError(
                    f"The daemon has stopped: `msml status {process.pk} --follow` starts it, and the work goes on."
                )
            if console.is_terminal:
                spinner.update(Text(", ".join(running_jobs(process))))
            time.sleep(POLL_SECONDS[time.monotonic() > started + 60])
