"""Surface hopping on the published models, against MLatom."""

import numpy as np

from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from benchmarks import peers
from benchmarks.molecules import AZOBENZENE, FULVENE, WIRE, converted_model, starting_files
from benchmarks.table import Row

MLATOM_SECONDS = 12
WARM_UP_TRAJECTORIES, WARM_UP_STEPS = 16, 10


def ensemble_settings(session, trajectories, time_step, duration):
    return {
        "trajectories": session.size(trajectories, max(1, trajectories // 50)),
        "time_step": time_step,
        "duration": session.size(duration, 20 * time_step),
        "initial_state": 1,
    }


def fulvene_settings(session, trajectories=1000):
    return ensemble_settings(session, trajectories, time_step=0.1, duration=60)


def _run_job(session, title, system, settings, **options):
    files = {"model": converted_model(session, system), **starting_files(session, system, settings["trajectories"])}
    return session.run_job(title, "ensemble", settings, files, **options)


def warm_up_ensemble(session, system, settings, device="cpu"):
    """A small job, after which numba's kernels come from its cache as they do after a user's first job."""
    trajectories, duration = min(settings["trajectories"], WARM_UP_TRAJECTORIES), WARM_UP_STEPS * settings["time_step"]
    _run_job(
        session, "warm-up", system, {**settings, "trajectories": trajectories, "duration": duration}, device=device
    )


def our_ensemble(session, system, settings, cores=1, device="cpu", runs=1):
    """The job's measurement, with the `steps` that its trajectories really took and their `rate`."""
    warm_up_ensemble(session, system, settings, device)
    title = f"ours, {system.name}, {settings['trajectories']} trajectories, {cores} x {device}"
    job = _run_job(session, title, system, settings, cores=cores, device=device, runs=runs)
    with open_ensemble(job["folder"] / "ensemble.h5") as ensemble:
        summary = ensemble.summary()
    job.update(steps=summary["steps_taken"], broken=summary["broken"], rate=summary["steps_taken"] / job["seconds"])
    return job


def fulvene_ensemble(session):
    return our_ensemble(session, FULVENE, fulvene_settings(session))["folder"] / "ensemble.h5"


def _mlatom_ensemble(session, system, settings, ours, least_trajectories, least_seconds):
    """From the same initial conditions as `ours`."""
    given = starting_files(session, system, settings["trajectories"]).get("initial_conditions")
    starts = InitialConditions.read(given or ours["folder"] / "sampled_conditions.h5")
    path = ours["folder"] / "starts.npz"
    np.savez(path, numbers=starts.molecule.numbers, positions=starts.positions, velocities=starts.velocities)
    request = {
        "model": session.data(system.model),
        "n_states": system.n_states,
        "starts": path,
        "settings": settings,
        "stride": EnsembleSettings.parse(settings).stride,
        "least_trajectories": least_trajectories,
        "least_seconds": least_seconds,
    }
    return session.measure(f"MLatom, {system.name}", "mlatom_dynamics", request, peers.mlatom_python())


def _ensemble_row(session, name, system, settings, bar, aim):
    ours = our_ensemble(session, system, settings)
    peer = _mlatom_ensemble(session, system, settings, ours, 1, session.size(MLATOM_SECONDS, 0))
    # Loading the model would weigh more on MLatom's few trajectories than on a whole ensemble: leave it out.
    peer_rate = sum(peer["trajectory_steps"]) / sum(peer["trajectory_seconds"])
    work = f"{name}, {settings['trajectories']:,} x {settings['duration']:g} fs"
    note = (
        f"{ours['steps']:,} steps in {ours['seconds']:.1f} s, {ours['broken']} trajectories broke; "
        f"MLatom ran {len(peer['trajectory_steps'])}"
    )
    return Row(work, "steps/s", ours["rate"], peer_rate, ours["rate"] / peer_rate, bar, aim, note)


def fulvene(session):
    """1,000 fulvene trajectories of 60 fs, against MLatom."""
    yield _ensemble_row(session, "Fulvene", FULVENE, fulvene_settings(session), bar=75, aim=150)


def azobenzene(session):
    """200 cis-azobenzene trajectories of 400 fs, against MLatom."""
    settings = ensemble_settings(session, 200, time_step=0.5, duration=400)
    yield _ensemble_row(session, "Azobenzene", AZOBENZENE, settings, bar=40, aim=100)


def wire(session):
    """100 trajectories of 100 steps with 80 atoms and 4 states, against MLatom."""
    # The model never saw this molecule, so only the timing means anything.
    settings = ensemble_settings(session, 100, time_step=0.1, duration=10)
    yield _ensemble_row(session, "80 atoms, 4 states", WIRE, settings, bar=15, aim=30)


def single(session):
    """One fulvene trajectory alone, against MLatom."""
    settings = fulvene_settings(session, trajectories=1)
    ours = our_ensemble(session, FULVENE, settings, runs=2)
    peer = _mlatom_ensemble(session, FULVENE, settings, ours, least_trajectories=2, least_seconds=0)
    (first_steps, later_steps), (first, later) = peer["trajectory_steps"], peer["trajectory_seconds"]

    rate, peer_rate = ours["rate"], first_steps / (peer["load_seconds"] + first)
    note = f"{ours['seconds']:.2f} s; both sides load the model, and we load numba's cached kernels"
    yield Row("One fulvene trajectory", "steps/s", rate, peer_rate, rate / peer_rate, 15, 30, note)

    rate, peer_rate = ours["steps"] / ours["later_seconds"][0], later_steps / later
    note = "without what a process pays only once"
    yield Row("The same again, in that process", "steps/s", rate, peer_rate, rate / peer_rate, note=note)
