"""The tasks that train models."""

import timeit
from typing import Any

import numpy as np

from aiida_msml.engine.analysis.accuracy import errors, match
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.records.frames import Frames, write_dataset
from aiida_msml.engine.settings.jobs import LearningCurveSettings
from aiida_msml.engine.settings.training import TrainingSettings

TIMED_GEOMETRIES, TIMINGS = 96, 3


def _milliseconds(potential: Potential, frames: Frames) -> float:
    """Per geometry of a batch, with one gradient. The fastest timing is the one that other work disturbed least."""
    positions = frames.positions[np.arange(TIMED_GEOMETRIES) % len(frames)]
    seconds = timeit.repeat(lambda: potential.evaluate_states(positions, [0]), number=1, repeat=TIMINGS)
    return 1000 * min(seconds) / TIMED_GEOMETRIES


STORED_PREDICTIONS = 256  # frames of each molecule; all of them would soon outweigh a study's labels


def run_train(job: Job) -> dict[str, Any]:
    from aiida_msml.engine.training.loop import train

    model, runtime = job.folder / "model.safetensors", job.runtime()
    dataset = job.dataset("dataset")
    result = train(dataset, TrainingSettings.parse(job.settings), runtime, model, job.path("start"))
    predicted = []
    for frames in result.validation:
        potential = load_potential(model, frames.molecule, runtime)
        potential.include(potential.offers)
        predicted.append(label(potential, frames, frames.n_states, "model")[0])
    write_dataset(job.folder / "predictions.h5", [block[:STORED_PREDICTIONS] for block in predicted])
    return {
        "frames": sum(map(len, dataset)),
        "steps": result.steps,
        "stopped_by": result.stopped_by,
        "history": result.history,
        "extras": {name: vars(descent) for name, descent in result.extras.items()},
        "validation": errors(match(result.validation, predicted)),
        "milliseconds_per_geometry": _milliseconds(potential, frames),
    }


def run_learning_curve(job: Job) -> dict[str, Any]:
    from aiida_msml.engine.training.learning_curve import cross_validated_error

    settings, [frames], runtime = (
        LearningCurveSettings.parse(job.settings),
        job.dataset("dataset"),
        job.runtime(),
    )
    return {
        "sizes": settings.sizes,
        "errors": [
            cross_validated_error(frames[:size], settings.training, runtime, settings.folds) for size in settings.sizes
        ],
    }
