"""One model of three molecules, against a model of each."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aiida_msml.engine.analysis.populations import populations
from aiida_msml.engine.dynamics.ensemble import run_ensemble
from aiida_msml.engine.merging import merge_frames
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.potentials.morse import MorsePotential
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.records.frames import Frames, make_origins, write_dataset
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.sampling.normal_modes import hessian, normal_modes
from aiida_msml.engine.sampling.wigner import sample_initial_conditions
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from aiida_msml.engine.settings.merging import MergeSettings
from benchmarks.molecules import AZOBENZENE, CARBON, FULVENE, NITROGEN, converted_model, minimum_modes
from benchmarks.table import Row

TRAJECTORIES, BAR = 2000, 0.06
SAMPLING_TRAJECTORIES, SAMPLING_SEED = 400, 1  # the compared trajectories have the seed 0
NEAR_HOP_SHARE, NEAR_HOP_FS = 0.3, 2
MERGED_STEPS = 30_000
MORSE_COUPLING = 0.15  # eV


@dataclass(frozen=True)
class Case:
    name: str
    potential: object
    modes: object
    dynamics: dict
    frames: int
    published: Path | None = None


def _published_case(session, system, dynamics, frames):
    from aiida_msml.engine.potentials.learned import load_potential

    model, modes = converted_model(session, system), minimum_modes(session, system)
    return Case(system.name, load_potential(model, modes.molecule, Runtime()), modes, dynamics, frames, model)


def _morse_case():
    """A ring of carbon and nitrogen, so that it has no network to itself in the merged model."""
    molecule = Molecule((CARBON, NITROGEN, NITROGEN))
    side, _, base = molecule.bond_lengths
    positions = np.array([[0, np.sqrt(side**2 - base**2 / 4), 0], [-base / 2, 0, 0], [base / 2, 0, 0]])
    potential = MorsePotential(molecule, 3, MORSE_COUPLING)
    modes = normal_modes(molecule, positions, hessian(potential, positions))
    return Case("three-state Morse CN2", potential, modes, {"time_step": 0.1, "duration": 20, "initial_state": 2}, 6000)


def _cases(session):
    return [
        _published_case(session, FULVENE, {"time_step": 0.25, "duration": 60}, 3000),
        _published_case(session, AZOBENZENE, {"time_step": 0.5, "duration": 150, "excitation_window": {}}, 4000),
        _morse_case(),
    ]


def _training_frames(session, case):
    """Random frames of the reference's own trajectories, some of them near hops."""
    trajectories, count = session.size(SAMPLING_TRAJECTORIES, 8), session.size(case.frames, 40)
    settings = EnsembleSettings(**case.dynamics, trajectories=trajectories, seed=SAMPLING_SEED)
    starts, path = sample_initial_conditions([case.modes], settings, case.potential), session.new_folder() / "run.h5"
    run_ensemble(lambda: case.potential, starts, settings, path, Runtime())
    with open_ensemble(path) as ensemble:
        positions, hops = ensemble.positions[:], ensemble.hops
        steps = settings.stride * np.arange(positions.shape[1])
        sound = np.arange(len(steps)) < ensemble.stored_frames(certain_only=False)[:, None]
    near_hop = np.zeros_like(sound)
    for hop in hops:
        near_hop[hop["trajectory"]] |= abs(steps - hop["step"]) * settings.time_step <= NEAR_HOP_FS
    random, near = np.random.default_rng(0), round(NEAR_HOP_SHARE * count)
    pools = ((sound & near_hop, near), (sound & ~near_hop, count - near))
    rows, columns = np.concatenate([random.permutation(np.argwhere(pool))[:size] for pool, size in pools]).T
    origins = make_origins(len(rows), "trajectory", trajectory=rows, step=steps[columns])
    geometries = Frames.unlabelled(case.modes.molecule, positions[rows, columns], origins)
    return label(case.potential, geometries, case.potential.n_states, level=case.name)[0]


def _train(session, name, dataset, settings):
    path = session.new_folder() / "dataset.h5"
    write_dataset(path, dataset)
    return session.run_job(f"training, {name}", "train", session.size(settings, {"steps": 20}), {"dataset": path})


def _populations(session, title, model, settings, starts):
    """Also how many trajectories broke."""
    job = session.run_job(title, "ensemble", settings.resolved(), {"model": model, "initial_conditions": starts})
    with open_ensemble(job["folder"] / "ensemble.h5") as ensemble:
        return populations(ensemble).populations, ensemble.summary()["broken"]


def _compare(session, case, frames, merged):
    settings = EnsembleSettings(**case.dynamics, trajectories=session.size(TRAJECTORIES, 8))
    starts = session.new_folder() / "starts.h5"
    sample_initial_conditions([case.modes], settings, case.potential).write(starts)
    dedicated = case.published or _train(session, case.name, [frames], {"steps": 5000})["folder"] / "model.safetensors"
    own, own_broken = _populations(session, f"{case.name}, its own model", dedicated, settings, starts)
    shared, shared_broken = _populations(session, f"{case.name}, the merged model", merged, settings, starts)
    note = (
        f"{len(frames):,} frames; final populations {shared[:, -1].round(3)} against {own[:, -1].round(3)}; "
        f"{shared_broken} against {own_broken} trajectories broke"
    )
    return Row(f"Largest population difference, {case.name}", "", float(abs(shared - own).max()), bar=BAR, note=note)


def merged_model(session):
    """Populations of one model of fulvene, azobenzene and a three-state molecule, against each one's own model."""
    cases = _cases(session)
    datasets = [_training_frames(session, case) for case in cases]
    merged, report = merge_frames(datasets, MergeSettings())
    job = _train(session, "all three molecules", merged, {"steps": MERGED_STEPS})
    summary = job["summary"]
    errors = ", ".join(f"{name} {value:.3f}" for name, value in summary["validation"]["mae"].items())
    note = f"{report['frames']:,} frames, {summary['steps']:,} steps; validation MAE: {errors}"
    yield Row("Training on the merged dataset", "s", job["seconds"], note=note)
    for case, frames in zip(cases, datasets, strict=True):
        yield _compare(session, case, frames, job["folder"] / "model.safetensors")
