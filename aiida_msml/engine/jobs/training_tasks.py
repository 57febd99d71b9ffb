"""The tasks that train models."""

from typing import Any

from aiida_msml.engine.analysis.accuracy import errors, match
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.records.frames import write_dataset
from aiida_msml.engine.settings.jobs import LearningCurveSettings
from aiida_msml.engine.settings.training import TrainingSettings


def run_train(job: Job) -> dict[str, Any]:
    from aiida_msml.engine.training.loop import train

    model, runtime = job.folder / "model.safetensors", job.runtime()
    dataset = job.dataset("dataset")
    result = train(dataset, TrainingSettings.parse(job.settings), runtime, model, job.path("start"))
    predicted = [
        label(load_potential(model, frames.molecule, runtime), frames, frames.n_states, "model")[0]
        for frames in result.validation
        if len(frames)
    ]
    write_dataset(job.folder / "predictions.h5", predicted)
    return {
        "frames": sum(map(len, dataset)),
        "steps": result.steps,
        "stopped_by": result.stopped_by,
        "history": result.history,
        "validation": errors(match(result.validation, predicted)),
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
