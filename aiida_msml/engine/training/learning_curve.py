"""One point of a learning curve."""

from dataclasses import replace

import numpy as np

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned.cpu_potential import CpuPotential
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.loop import fit


def cross_validated_error(frames: Frames, settings: TrainingSettings, runtime: Runtime, folds: int = 5) -> float:
    """The RMSE (eV) of energy-only models of the ground state, each on the fold that it did not see."""
    ground = replace(frames, energies=frames.energies[:, :1], forces=frames.forces[:, :1])
    ground = ground[np.flatnonzero(np.isfinite(ground.energies))]
    if len(ground) < folds:
        raise InputError(f"{folds}-fold cross-validation needs {folds} ground-state energies: add frames.")
    settings = settings.changed(loss={"force": 0.0}, extras=())
    fold_of = np.random.default_rng(settings.seed).permutation(len(ground)) % folds
    journal = f"folds-{len(frames)}"
    errors = [entry["errors"] for entry in runtime.checkpoints.replay(journal)]
    for fold in range(len(errors), folds):
        model = fit([ground[fold_of != fold]], settings, Runtime(runtime.cores, runtime.device)).model
        unseen = ground[fold_of == fold]
        predicted = CpuPotential(model, frames.molecule).evaluate_states(unseen.positions, [])
        errors.append(predicted.energies - unseen.energies)
        runtime.checkpoints.append(journal, {"errors": errors[-1]})
        runtime.checkpoints.stop_if_needed()
        runtime.progress(fold + 1, folds)
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))
