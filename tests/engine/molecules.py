"""Small systems, and a way to run an ensemble of them."""

from dataclasses import replace

import numpy as np

from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.dynamics.ensemble import run_ensemble
from aiida_msml.engine.potentials.base import Potential, Prediction, Runtime
from aiida_msml.engine.potentials.morse import MorsePotential
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.records.thresholds import Thresholds
from aiida_msml.engine.sampling.normal_modes import hessian, normal_modes
from aiida_msml.engine.sampling.wigner import sample_initial_conditions
from aiida_msml.engine.settings.dynamics import EnsembleSettings

WATER = Molecule((8, 1, 1))
WATER_POSITIONS = np.array([[0, 0, 0], [0.919, 0.31, 0], [0.919, -0.31, 0]])  # the Morse model's minimum
CARBON_MONOXIDE = Molecule((6, 8))


def morse(states=2, coupling=0.1):
    return MorsePotential(WATER, states, coupling)


def water_modes():
    return normal_modes(WATER, WATER_POSITIONS, hessian(morse(), WATER_POSITIONS))


class LinearCrossing(Potential):
    """Two straight diabats in the distance of two atoms, which cross at 2 Angstrom."""

    n_states = 2

    def __init__(self, slope, coupling):
        self.slope, self.coupling = slope, coupling

    def evaluate(self, positions, gradient_states):
        bond = positions[:, 1] - positions[:, 0]
        length = np.linalg.norm(bond, axis=1)
        diabat = self.slope * (length - 2)
        half_gap = np.hypot(diabat, self.coupling)
        upper = (self.slope * diabat / half_gap / length)[:, None, None] * np.stack([-bond, bond], axis=1)
        signs = 2 * gradient_states - 1
        return Prediction(np.stack([-half_gap, half_gap], axis=1), signs[:, :, None, None] * upper[:, None])


def collision(count, speed, state, distance=1.5):
    """Carbon and oxygen that part at `speed`, with their centre of mass at rest."""
    carbon, oxygen = CARBON_MONOXIDE.masses
    positions = np.tile([[0, 0, 0], [distance, 0, 0]], (count, 1, 1))
    velocities = np.tile([[-oxygen, 0, 0], [carbon, 0, 0]], (count, 1, 1)) * speed / (carbon + oxygen)
    ones = np.ones(count, dtype=int)
    return InitialConditions(CARBON_MONOXIDE, positions, velocities, state * ones, 0 * ones, ones)


class Altered(Potential):
    """A potential whose predictions pass through `change(positions, prediction) -> fields to replace`."""

    def __init__(self, inner, change):
        self.inner, self.change, self.n_states, self.offers = inner, change, inner.n_states, inner.offers

    def include(self, extras):
        super().include(extras)
        self.inner.include(extras)

    def evaluate(self, positions, gradient_states):
        found = self.inner.evaluate(positions, gradient_states)
        return replace(found, **self.change(positions, found))


class Runner:
    """Runs ensembles into a folder, and keeps them open."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.count = folder, stack, 0

    def __call__(self, potential, starts=None, thresholds=None, cores=1, checkpoints=None, **settings):
        settings = EnsembleSettings.parse(settings)
        if starts is None:
            starts = sample_initial_conditions([water_modes()], settings, morse(potential.n_states))
        self.count += 1
        path = self.folder / f"{self.count}.h5"
        limits = Thresholds(thresholds) if isinstance(thresholds, list) else thresholds
        runtime, self.recalled = Runtime(cores, checkpoints=checkpoints or Checkpoints()), []
        self.candidates = run_ensemble(lambda: potential, starts, settings, path, runtime, limits, self.recalled.append)
        return self.stack.enter_context(open_ensemble(path))
