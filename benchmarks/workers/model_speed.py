"""Times untrained inverse-distance models of three states: the weights' values do not change the time."""

import time
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np

from aiida_msml.engine.formats.extxyz import read_extxyz
from aiida_msml.engine.potentials.learned.cpu_potential import CpuPotential
from aiida_msml.engine.records.model import Model
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.initial import make_card, random_layers
from benchmarks.workers.protocol import serve

STATES = [0, 1, 1]  # the data has two


def _model(frames, settings):
    card, random = make_card([frames], settings, None), np.random.default_rng(0)
    extras = {name: [random_layers(card, True, random, name)] for name in card.extras}
    return Model(card, [random_layers(card, True, random)], extras)


def measure(data, training, second_network, batches, geometries):
    [frames] = read_extxyz(Path(data))
    frames = replace(frames, energies=frames.energies[:, STATES], forces=frames.forces[:, STATES])
    model = _model(frames, TrainingSettings.parse(training))
    potential = CpuPotential(model, frames.molecule, model if second_network else None)
    potential.include(potential.offers)
    milliseconds = []
    for batch in batches:
        positions, wanted, calls = frames.positions[:batch], np.ones((batch, 1), int), max(geometries // batch, 1)
        timer = timeit.Timer(lambda p=positions, w=wanted: potential.evaluate(p, w), timer=time.process_time)
        milliseconds.append(1000 * min(timer.repeat(3, calls)) / (calls * batch))
    return {"milliseconds": milliseconds}


if __name__ == "__main__":
    serve(measure)
