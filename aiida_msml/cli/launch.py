"""Submits a process to the daemon and follows it."""

from collections.abc import Callable
from typing import Any

from aiida import orm
from aiida.engine import ProcessBuilder, submit
from aiida.engine.processes import control

from aiida_msml.cli.common import Result
from aiida_msml.cli.daemon import DAEMON_START_SECONDS, ensure_daemon
from aiida_msml.cli.given_files import GivenFiles
from aiida_msml.cli.progress import follow
from aiida_msml.workchains.base import NOT_CONVERGED
from aiida_msml.workchains.lookup import ACTIVE, family_of
from aiida_msml.workchains.resources import runs_here


def launch(
    builder: ProcessBuilder,
    detach: bool,
    describe: Callable[[Any], Result],
    label: str | None = None,
    files: GivenFiles | None = None,
) -> Result:
    """Submit, wait unless `detach`, and give what `describe` makes of the finished process."""
    process_class: Any = builder.process_class
    process_class.check_inputs(builder)
    ensure_daemon()
    _check_requests(builder)
    if label:
        builder["metadata"]["label"] = label
    files = files or GivenFiles()
    files.store_in(builder)
    return {**await_result(submit(builder), detach, describe), **files.findings()}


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


def _check_requests(builder: Any) -> None:
    """Ask the scheduler about the options of each stage, or of the one job."""
    if stages := getattr(builder.process_class, "stages", ()):
        requests = [(builder[stage]["code"], builder[stage]["options"]) for stage in stages]
    else:
        job = builder.get("job", builder)
        requests = [(job["code"], dict(job["metadata"]["options"]))]
    for index, (code, options) in enumerate(requests):
        if not runs_here(code) and (code, options) not in requests[:index]:
            from aiida_msml.cli.computers import check_request  # SSH's libraries are slow to import

            check_request(code, options)
