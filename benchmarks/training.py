"""Training on hexafluorobutene, against MLatom's MS-ANI."""

from functools import cache

import numpy as np

from aiida_msml.engine.analysis.accuracy import errors, match
from aiida_msml.engine.formats.extxyz import read_extxyz
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.records.frames import write_dataset
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.units import HARTREE
from benchmarks import peers
from benchmarks.processes import Failed
from benchmarks.table import Row

STEP_BUDGETS = (100, 140, 200, 280, 400, 560, 800, 1100, 1600, 2200, 3200, 4500, 6400, 9000)
UNITS = {"energy": "eV", "gap": "eV", "force": "eV/A"}
DEFAULT_TARGETS = {"energy": (0.035, 0.02), "gap": (0.06, 0.035), "force": (0.16, 0.11)}  # bar and aim
INVERSE_DISTANCE = {"descriptor": {"kind": "inverse-distance"}, "extras": ["couplings"]}
INVERSE_DISTANCE_TARGETS = {"energy": (0.035, 0.023), "force": (0.16, 0.14)}
# The better of the PyRAI2MD paper's two networks, from three times the data.
PAPER_COUPLING_MAE, PAPER_COUPLING_R2 = 0.170, 0.7423
# Any epoch that fails to halve the loss counts as a stall, so MLatom's own stopping rule soon ends the run.
IMPATIENT_MLATOM = {"lr_reduce_patience": 0, "lr_reduce_threshold": 0.5}


@cache
def _frames(session, part):
    [frames] = read_extxyz(session.data(f"hexafluorobutene/{part}.extxyz"))
    return frames[: session.size(None, 100)]


@cache
def _training_file(session):
    path = session.scratch / "hexafluorobutene.h5"
    write_dataset(path, [_frames(session, "train")])
    return path


def _test_errors(session, energies, gradients):
    """Mean absolute errors; both sides are scored here."""
    test = _frames(session, "test")
    deviations = energies - test.energies
    parts = {"energy": deviations, "gap": np.diff(deviations, axis=1), "force": gradients + test.forces}
    return {name: float(abs(values).mean()) for name, values in parts.items()}


def warm_up_training(session, device="cpu", settings=None):
    brief = {**(settings or {}), "steps": 5}
    session.run_job("warm-up", "train", brief, {"dataset": _training_file(session)}, device=device)


def our_training(session, settings, device="cpu"):
    """The job's measurement, with its model's test `errors`."""
    from aiida_msml.engine.potentials.learned import load_potential

    warm_up_training(session, device, settings)
    title = f"ours, {settings.get('steps', 'default')} steps, {device}"
    job = session.run_job(title, "train", settings, {"dataset": _training_file(session)}, device=device)
    test = _frames(session, "test")
    potential = load_potential(job["folder"] / "model.safetensors", test.molecule, Runtime())
    potential.include(potential.offers)
    predicted, _ = label(potential, test, test.n_states)
    job["errors"] = _test_errors(session, predicted.energies, -predicted.forces)
    if potential.extras:
        found = errors(match([test], [predicted]))
        job["errors"].update(coupling=found["mae"]["coupling"], coupling_r2=found["r2"]["coupling"])
    return job


def our_default_training(session, device="cpu"):
    return our_training(session, session.size({}, {"steps": 40}), device)


def mlatom_training(session):
    request = {
        "training_share": 1 - TrainingSettings().validation_fraction,
        "hyperparameters": session.size({}, IMPATIENT_MLATOM),
    }
    for part in ("train", "test"):
        frames, request[part] = _frames(session, part), session.scratch / f"{part}.npz"
        labels = {"energies": frames.energies / HARTREE, "gradients": -frames.forces / HARTREE}
        np.savez(request[part], numbers=frames.molecule.numbers, positions=frames.positions, **labels)
    peer = session.measure("MLatom, until it stops by itself", "mlatom_training", request, peers.mlatom_python())
    with np.load(peer["folder"] / "predictions.npz") as predicted:
        peer["errors"] = _test_errors(session, predicted["energies"] * HARTREE, predicted["gradients"] * HARTREE)
    if not peer["stopped_by_itself"]:
        raise Failed("MLatom's training ran out of epochs")
    return peer


def training_race(session):
    """Our time to reach the three test errors of MLatom's finished MS-ANI (MLatom takes about 30 minutes)."""
    warm_up_training(session)  # if our side is broken, say so before the long wait
    peer = mlatom_training(session)
    for steps in session.size(STEP_BUDGETS, (10, 40)):
        ours = our_training(session, {"steps": steps})
        if reached := all(ours["errors"][name] <= peer["errors"][name] for name in UNITS):
            break
    note = f"a budget of {steps:,} steps; MLatom stopped after {peer['epochs']:,} epochs"
    ratio, status = (peer["seconds"] / ours["seconds"], "") if reached else (None, "NOT REACHED")
    targets = (50, 150) if reached else (None, None)
    yield Row("Time to MLatom's test errors", "s", ours["seconds"], peer["seconds"], ratio, *targets, note, status)
    for name, unit in UNITS.items():
        yield Row(f"Its {name} MAE", unit, ours["errors"][name], peer["errors"][name])


def training_default(session):
    """Time and test errors of our default training."""
    ours = our_default_training(session)
    note = f"{ours['summary']['steps']:,} steps, stopped by {ours['summary']['stopped_by']}"
    yield Row("Default training", "s", ours["seconds"], bar=600, note=note)
    for name, (bar, aim) in DEFAULT_TARGETS.items():
        yield Row(f"Its {name} MAE", UNITS[name], ours["errors"][name], bar=bar, aim=aim)


def training_inverse_distance(session):
    """Time and test errors of the default inverse-distance model with couplings. The peer is the PyRAI2MD paper."""
    ours = our_training(session, {**INVERSE_DISTANCE, **session.size({}, {"steps": 40})})
    found = ours["errors"]
    yield Row("Inverse-distance training, with couplings", "s", ours["seconds"], bar=600)
    for name, (bar, aim) in INVERSE_DISTANCE_TARGETS.items():
        yield Row(f"Its {name} MAE", UNITS[name], found[name], peer=aim, bar=bar, aim=aim)
    yield Row("Its coupling MAE", "eV/A", found["coupling"], PAPER_COUPLING_MAE)
    yield Row("Its coupling R^2", "", found["coupling_r2"], PAPER_COUPLING_R2)
