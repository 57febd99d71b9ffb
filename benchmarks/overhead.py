"""What the command line and AiiDA cost. These are whole commands, so process starts count."""

import json
import statistics

from aiida_msml.engine.settings.jobs import JOB_FILE, SUMMARY_FILE
from benchmarks.decay_modes import run_protocol
from benchmarks.dynamics import fulvene_ensemble, fulvene_settings, warm_up_ensemble
from benchmarks.molecules import FULVENE
from benchmarks.processes import run
from benchmarks.profiles import SCRIPTS, new_profile
from benchmarks.table import Row

HELP_RUNS = 5


def platform(session):
    """What `msml dynamics` adds to the 1,000-trajectory run."""
    model, structure = session.data(FULVENE.model), session.data("fulvene/fulvene_eq.xyz")
    settings = fulvene_settings(session)
    warm_up_ensemble(session, FULVENE, settings)
    assignments = [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]
    with new_profile() as (call, home):
        _, imported = call("msml", "import", "model", model, "--states", FULVENE.n_states, "--json")
        uuid = json.loads(imported)["uuid"]
        seconds, _ = call("msml", "dynamics", uuid, "--structure", structure, "--cores", 1, *assignments)
        jobs = _job_seconds(home)
    note = f"of {seconds:.1f} s; includes the {jobs['minimum']:.1f} s of the job that finds the minimum"
    yield Row("`msml dynamics` beyond its ensemble job", "s", seconds - jobs["ensemble"], bar=15, note=note)


def analyse(session):
    """`msml analyse` of 1,000 fulvene trajectories, on all cores."""
    ensemble = fulvene_ensemble(session)
    run_protocol(session, "warm-up", [])
    with new_profile() as (call, home):
        call("msml", "import", "trajectories", ensemble, "--label", "fulvene")
        seconds, _ = call("msml", "analyse", "fulvene")
        note = ", ".join(f"{task} {time:.1f} s" for task, time in sorted(_job_seconds(home).items()))
    yield Row("`msml analyse`", "s", seconds, note=note)


def _job_seconds(home):
    """Each job's own time, by its task."""
    return {
        json.loads(path.with_name(JOB_FILE).read_text())["task"]: json.loads(path.read_text())["seconds"]
        for path in home.rglob(SUMMARY_FILE)
    }


def help_text(session):
    """The time that `msml --help` takes."""
    times = [run([SCRIPTS / "msml", "--help"], session.scratch)[0] for _ in range(HELP_RUNS)]
    yield Row("`msml --help`", "s", statistics.median(times), bar=0.5, note=f"median of {HELP_RUNS}")
