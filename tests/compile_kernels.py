"""Fills numba's cache with the usual kernels, which the tests' processes and their jobs would all compile at once."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from aiida_msml.engine.analysis.decay.protocol import find_decay_modes
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.settings.decay import DecayModesSettings
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.forms import CONICAL_FORM
from aiida_msml.engine.training.loop import train
from benchmarks.planted import write_planted
from tests.engine.learned_models import water
from tests.engine.molecules import WATER, Runner

with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
    folder = Path(scratch)
    model, run = folder / "model.safetensors", Runner(folder, stack)
    for form in ({}, CONICAL_FORM):
        train([water(20, states=2, extras=())], TrainingSettings(steps=2, **form), Runtime(), model)
        run(load_potential(model, WATER, Runtime(), model), trajectories=2, duration=1)
    ensemble = stack.enter_context(open_ensemble(write_planted(folder / "planted.h5", (1, 2))))
    find_decay_modes(ensemble, DecayModesSettings.parse({"resamples": 1, "imbalance": {"features": 2}}), Runtime())
