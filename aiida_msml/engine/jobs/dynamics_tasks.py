"""The tasks that move on a potential's surfaces."""

from typing import Any

from aiida_msml.engine.dynamics.ensemble import run_ensemble
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.records.frames import Frames, write_dataset
from aiida_msml.engine.records.model import read_card
from aiida_msml.engine.records.starts import InitialConditions, NormalModes
from aiida_msml.engine.records.thresholds import decode_thresholds
from aiida_msml.engine.sampling.wigner import broaden, sample_initial_conditions
from aiida_msml.engine.settings.dynamics import SINGLE_REFERENCE_DECAY_GAP, EnsembleSettings
from aiida_msml.engine.settings.jobs import BroadenSettings


def run_dynamics(job: Job) -> dict[str, Any]:
    settings, runtime, [model] = EnsembleSettings.parse(job.settings), job.runtime(), job.paths("model")
    minima = [NormalModes.read(path) for path in job.paths("modes")]
    given = [InitialConditions.read(path) for path in job.paths("initial_conditions")]
    molecule = (minima or given)[0].molecule

    def make_potential() -> Potential:
        return load_potential(model, molecule, runtime, job.path("auxiliary_model"))

    if settings.decay_gap is None and read_card(model).single_reference_for(molecule):
        settings = settings.changed(decay_gap=SINGLE_REFERENCE_DECAY_GAP)
    starts = given[0] if given else sample_initial_conditions(minima, settings, make_potential())
    if not given:
        starts.write(job.folder / "sampled_conditions.h5")
    thresholds = decode_thresholds(path.read_bytes()) if (path := job.path("thresholds")) else None
    recalled: list[int] = []
    output = job.folder / "ensemble.h5"
    candidates = run_ensemble(make_potential, starts, settings, output, runtime, thresholds, recalled.append)
    write_dataset(job.folder / "candidates.h5", [candidates])
    return {"decay_gap": settings.decay_gap, "recalled": sum(recalled)}


def run_broaden(job: Job) -> dict[str, Any]:
    settings, runtime, [model] = BroadenSettings.parse(job.settings), job.runtime(), job.paths("model")
    results: list[tuple[Frames, int]] = [
        broaden(frames, load_potential(model, frames.molecule, runtime), settings) for frames in job.dataset("dataset")
    ]
    write_dataset(job.folder / "geometries.h5", [frames for frames, _ in results])
    return {"imaginary_modes": sum(count for _, count in results)}
