"""Where jobs ran, how they ended and what they cost."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from aiida import orm

from aiida_msml.calculations.base import cores_in
from aiida_msml.queries import graph
from aiida_msml.queries.tables import ATTEMPT, Row, step_name
from aiida_msml.workchains.lookup import resumed_studies, workchains_under

HOUR = 3600
ATTRIBUTES = ("process_label", "process_state", "exit_status", "exit_message", "resources", "remote_workdir", "job_id")
# A job's stage is the first of these that it, or a workchain above it, was launched as.
STAGES = {
    "minimum": "minimum",
    "labels": "labelling",
    "learning_curve": "learning curve",
    "train_main": "training",
    "train_auxiliary": "training",
    "surface_hopping": "exploration",
    "gap_driven": "exploration",
    "broadening": "exploration",
    "trust_ensemble": "trust ensemble",
    "stability": "stability check",
}


@dataclass(frozen=True)
class Job:
    pk: int
    kind: str
    state: str  # finished, cached, failed or running
    message: str | None
    computer: str | None
    scheduler_id: str | None
    cores: int
    seconds: float
    estimated: bool  # the engine has not said how long it ran
    created: float
    ended: float


def load_jobs(pks: Iterable[Any]) -> list[Job]:
    """Oldest first."""
    fields = ("uuid", "ctime", "mtime", "dbcomputer_id", *(f"attributes.{name}" for name in ATTRIBUTES))
    found = graph.columns(pks, *fields, "attributes.last_job_info.wallclock_time_seconds")
    outputs = graph.outgoing(found, orm.Data, project=["ctime", "attributes.seconds"])
    made = {(job, port): (time.timestamp(), seconds) for job, _, time, seconds, port in outputs}
    query = orm.QueryBuilder().append(orm.Computer, project=["id", "label", "scheduler_type"])
    computers = {pk: (label, scheduler) for pk, label, scheduler in query.all()}
    jobs = []
    for pk, row in found.items():
        uuid, ctime, mtime, place, kind, state, status, message, resources, folder, scheduler_id, polled = row
        computer, scheduler = computers.get(place, (None, None))
        ended = made.get((pk, "retrieved"), (mtime.timestamp(), None))[0]
        reported = made.get((pk, "summary"), (None, None))[1]
        # The direct scheduler knows only CPU times, but has no queue that a job could have waited in.
        uploaded = made.get((pk, "remote_folder"), (ended, None))[0]
        estimate = ended - uploaded if scheduler == "core.direct" else polled or 0
        # A cached job names the folder of its original. AiiDA's own mark does not survive an archive.
        cached = bool(folder) and not folder.endswith(uuid[4:])
        state = _state(state, status, cached)
        seconds = 0 if cached else estimate if reported is None else reported
        cores = cores_in({"resources": resources or {}})
        estimated = reported is None and not cached
        jobs.append(
            Job(pk, kind, state, message, computer, scheduler_id, cores, seconds, estimated, ctime.timestamp(), ended)
        )
    return sorted(jobs, key=lambda job: job.created)


def _state(process_state: str, exit_status: int | None, cached: bool) -> str:
    if cached:
        return "cached"
    if process_state in ("finished", "killed", "excepted"):
        return "finished" if exit_status == 0 else "failed"
    return "running"


def attempts(pks: Iterable[Any]) -> list[Row]:
    """Those jobs, the other attempts of their restart workchains, and the jobs whose checkpoints they went on from."""
    every = set(pks)
    restarts = [by for by, name in graph.callers(every).values() if name.startswith(ATTEMPT)]
    fresh = every = every | {row[1] for row in graph.outgoing(restarts, orm.CalcJobNode)}
    while fresh:
        folders = [row[1] for row in graph.incoming(fresh, orm.RemoteData, "parent_folder")]
        fresh = set(graph.creators(folders).values()) - every
        every = every | fresh
    shown = ("pk", "kind", "computer", "scheduler_id", "cores", "seconds", "state", "message")
    return [{name: getattr(job, name) for name in shown} for job in load_jobs(every)]


def compute_time(process: orm.ProcessNode) -> list[Row]:
    """A row for each stage of a process and of the studies that it resumes, and last their `total`.

    `core_hours` are reserved cores times run time. `wall_hours` is the time during which any job ran, so jobs side by
    side count once. Failed attempts are in neither, but in `failed_core_hours`, and cached jobs cost nothing.
    `estimated` counts the jobs whose time is the scheduler's or the daemon's, since they reported none.
    """
    workchains = [pk for study in resumed_studies(process) for pk in workchains_under(study)]
    launched = [row[1] for row in graph.outgoing(workchains, orm.CalcJobNode)]
    jobs = load_jobs([process.pk] if isinstance(process, orm.CalcJobNode) else launched)
    chains = graph.call_chains(job.pk for job in jobs)
    stages: dict[str, list[Job]] = {}
    for job in jobs:
        known = next((STAGES[name] for _, name in chains[job.pk] if name in STAGES), None)
        stages.setdefault(known or step_name(chains[job.pk]) or job.kind, []).append(job)
    return [_cost(stage, own) for stage, own in (*stages.items(), ("total", jobs))]


def _cost(stage: str, jobs: list[Job]) -> Row:
    sound = [job for job in jobs if job.state in ("finished", "running")]
    failed = [job for job in jobs if job.state == "failed"]
    return {
        "stage": stage,
        "jobs": len(sound),
        "core_hours": sum(job.cores * job.seconds for job in sound) / HOUR,
        "wall_hours": covered((job.ended - job.seconds, job.ended) for job in sound) / HOUR,
        "failed": len(failed),
        "failed_core_hours": sum(job.cores * job.seconds for job in failed) / HOUR,
        "cached": len(jobs) - len(sound) - len(failed),
        "estimated": sum(job.estimated for job in jobs),
    }


def covered(intervals: Iterable[tuple[float, float]]) -> float:
    """The length of the intervals' union."""
    total, reached = 0.0, -float("inf")
    for start, stop in sorted(intervals):
        total += max(0, stop - max(start, reached))
        reached = max(reached, stop)
    return total
