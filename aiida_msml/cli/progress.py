"""What a running process is doing, and following it to its end."""

import time
from contextlib import suppress
from pathlib import Path

from aiida import orm
from rich.console import Console
from rich.text import Text

from aiida_msml.cli.daemon import daemon_is_alive
from aiida_msml.engine.errors import CalculationError
from aiida_msml.engine.settings.jobs import PROGRESS_FILE
from aiida_msml.workchains.lookup import ACTIVE, launched_by, workchains_under

# A look at the progress takes a dozen queries, whose time the jobs here then lack. Asking for the end is cheap.
LOOK_SECONDS, END_POLL_SECONDS = 2.0, 0.1


def running_jobs(process: orm.ProcessNode) -> list[str]:
    return list(map(_in_brief, _active_jobs(process, workchains_under(process))))


def _active_jobs(process: orm.ProcessNode, workchains: list[int]) -> list[orm.CalcJobNode]:
    family = (process, *launched_by(workchains, filters=ACTIVE))
    return [job for job in family if isinstance(job, orm.CalcJobNode) and not job.is_terminated]


def _in_brief(job: orm.CalcJobNode) -> str:
    return f"{job.label or job.process_label} {_state_of(job)}".strip()


def _state_of(job: orm.CalcJobNode) -> str:
    """The progress of a job on this computer, and what the scheduler says of any other."""
    if job.paused:
        return f"(paused: {_last_error(job)})"
    folder = job.get_remote_workdir()
    if job.computer and job.computer.transport_type != "core.local":
        state = job.get_scheduler_state()
        return f"({state.value if state else 'on its way'} on {job.computer.label})"
    with suppress(FileNotFoundError):
        return (Path(folder) / PROGRESS_FILE).read_text() if folder else ""
    return ""


def _last_error(job: orm.CalcJobNode) -> str:
    errors = orm.Log.collection.find({"dbnode_id": job.pk, "levelname": "ERROR"}, order_by=[{"id": "desc"}], limit=1)
    return _cause(errors[0]) if errors else "by hand"


def _cause(entry: orm.Log) -> str:
    """The last line of a traceback."""
    return entry.message.strip().splitlines()[-1][:300]


def follow(process: orm.ProcessNode) -> None:
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    console.print(f"Following process {process.pk}. Ctrl-C or closing the terminal leaves it running.")
    last_seen = 0
    with console.status("") as spinner:
        while True:
            finished, workchains = process.is_terminated, workchains_under(process)
            jobs = _active_jobs(process, workchains)
            reports = {"dbnode_id": {"in": workchains}, "levelname": "REPORT"}
            troubles = {"dbnode_id": {"in": [0, *(job.pk for job in jobs)]}, "levelname": "ERROR"}
            filters = {"and": [{"id": {">": last_seen}}, {"or": [reports, troubles]}]}
            for entry in orm.Log.collection.find(filters, order_by=[{"id": "asc"}]):
                last_seen, elapsed = entry.pk or 0, round((entry.time - process.ctime).total_seconds())
                text = entry.message.partition("]: ")[2] or entry.message
                if entry.levelname == "ERROR":
                    text = f"Job {entry.dbnode_id} is held up, and AiiDA will try again: {_cause(entry)}"
                console.print(f"{elapsed // 60:3}:{elapsed % 60:02}  {text}")
            if finished:
                return
            if not daemon_is_alive():
                raise CalculationError(
                    f"The daemon has stopped: `msml resume {process.pk}` starts it, and the work goes on."
                )
            if paused := [job for job in jobs if job.paused]:
                raise CalculationError(
                    f"Job {paused[0].pk} is paused ({_last_error(paused[0])}): once that is mended, run "
                    f"`msml resume {process.pk}`."
                )
            if console.is_terminal:
                spinner.update(Text(", ".join(map(_in_brief, jobs))))
            next_look = time.monotonic() + LOOK_SECONDS
            while time.monotonic() < next_look and not process.is_terminated:
                time.sleep(END_POLL_SECONDS)
