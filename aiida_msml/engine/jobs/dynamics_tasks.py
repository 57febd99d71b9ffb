"""The tasks that move on a potential's surfaces."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import h5py

from aiida_msml.engine.dynamics.direct import run_direct, snapshots
from aiida_msml.engine.dynamics.ensemble import run_ensemble
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.potentials.base import Potential, ignore_progress
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.records.ensemble import Ensemble, open_ensemble
from aiida_msml.engine.records.frames import Extra, Frames, write_dataset
from aiida_msml.engine.records.hdf5 import read_molecule
from aiida_msml.engine.records.model import read_card
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.records.starts import InitialConditions, NormalModes
from aiida_msml.engine.records.thresholds import Thresholds
from aiida_msml.engine.records.transitions import add_transitions, first_transitions, stored_transitions
from aiida_msml.engine.sampling.wigner import broaden, sample_initial_conditions, unfiltered_transitions
from aiida_msml.engine.settings.direct_dynamics import DirectEnsembleSettings
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from aiida_msml.engine.settings.jobs import BroadenSettings

ENSEMBLE_FILE = "ensemble.h5"


def run_dynamics(job: Job) -> dict[str, Any]:
    settings, runtime, [model] = EnsembleSettings.parse(job.settings), job.runtime(), job.paths("model")
    molecule = _molecule(job)

    def make_potential() -> Potential:
        return load_potential(model, molecule, runtime, job.path("auxiliary_model"), job.paths("committee"))

    card = read_card(model)
    settings = settings.for_reference(card.single_reference_for(molecule))
    thresholds = Thresholds.decode(path.read_bytes()) if (path := job.path("thresholds")) else None
    recalled: list[int] = []
    with _starts(job, settings, make_potential) as starts:
        output = job.folder / ENSEMBLE_FILE
        candidates = run_ensemble(make_potential, starts, settings, output, runtime, thresholds, recalled.append)
    write_dataset(job.folder / "candidates.h5", [candidates])
    return {**_choices(settings, card.extras), "recalled": sum(recalled)}


def run_direct_dynamics(job: Job) -> dict[str, Any]:
    settings, runtime, molecule = DirectEnsembleSettings.parse(job.settings), job.runtime(), _molecule(job)
    reference, output = settings.reference, job.folder / ENSEMBLE_FILE
    reference.check_thoroughly(molecule)
    stand_in = read_card(runtime.model).single_reference_for(molecule) if runtime.model else False
    settings = settings.for_reference(reference.single_reference or stand_in)
    potential = reference.build(molecule, replace(runtime, progress=ignore_progress))
    with closing(potential), _starts(job, settings, lambda: potential) as starts:
        summary = run_direct(potential, starts, settings, output, runtime)
    with open_ensemble(output) as ensemble:
        every = settings.steps_in(settings.snapshot_interval, ensemble.stride)
        write_dataset(job.folder / "candidates.h5", [snapshots(ensemble, every)])
    return {**_choices(settings, potential.offers), **summary}


def _molecule(job: Job) -> Molecule:
    [path, *_] = job.paths("modes") or job.paths("initial_conditions") or job.paths("earlier")
    with h5py.File(path) as file:
        return read_molecule(file)


@contextmanager
def _starts(
    job: Job, settings: EnsembleSettings, make_potential: Callable[[], Potential]
) -> Iterator[InitialConditions | Ensemble]:
    """Once the trajectories are written, their file gets the sample for a spectrum, if there is one."""
    output = job.folder / ENSEMBLE_FILE
    if path := job.path("earlier"):
        with open_ensemble(path) as earlier:
            yield earlier
            add_transitions(output, stored_transitions(earlier))
    elif path := job.path("initial_conditions"):
        yield InitialConditions.read(path)
    else:
        minima, potential = list(map(NormalModes.read, job.paths("modes"))), make_potential()
        starts = sample_initial_conditions(minima, settings, potential)
        starts.write(job.folder / "sampled_conditions.h5")
        unfiltered = unfiltered_transitions(minima, settings, potential) if settings.excitation_window else None
        yield starts
        with open_ensemble(output) as ensemble:
            transitions = first_transitions(ensemble) if unfiltered is None else unfiltered
        add_transitions(output, transitions)


def _choices(settings: EnsembleSettings, offered: Collection[Extra]) -> dict[str, Any]:
    """The settings whose defaults depend on the potential."""
    choices: dict[str, Any] = {"decay_gap": settings.decay_gap}
    if settings.hopping == "fewest-switches" and not settings.gap_driven:
        choices["couplings"] = "vectors" if "couplings" in settings.extras(offered) else "curvature"
    return choices


def run_broaden(job: Job) -> dict[str, Any]:
    settings, runtime, [model] = BroadenSettings.parse(job.settings), job.runtime(), job.paths("model")
    results: list[tuple[Frames, int]] = [
        broaden(frames, load_potential(model, frames.molecule, runtime), settings) for frames in job.dataset("dataset")
    ]
    write_dataset(job.folder / "geometries.h5", [frames for frames, _ in results])
    return {"imaginary_modes": sum(count for _, count in results)}
