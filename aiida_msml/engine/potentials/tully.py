"""Tully's three scattering models (J. Chem. Phys. 93, 1061, 1990), whose formulas are in atomic units."""

from collections.abc import Callable

import numpy as np
from ase import units

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.potentials.base import Potential, Prediction
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.units import BOHR, HARTREE, HBAR

MASS = 2000  # electron masses
PARTICLES = Molecule((1, 1), masses=(2 * MASS * units._me / units._amu,) * 2)  # with that reduced mass
SEPARATION = 100.0  # Angstrom at x = 0, so that a reflected pair is far from colliding

# x -> a diabatic matrix and its derivative, each (states, states, batch)
Diabats = Callable[[Floats], tuple[Floats, Floats]]


def _matrix(first: Floats, second: Floats, coupling: Floats) -> Floats:
    return np.array([[first, coupling], [coupling, second]])


def single_crossing(x: Floats) -> tuple[Floats, Floats]:
    decay, coupling = 0.01 * np.exp(-1.6 * abs(x)), 0.005 * np.exp(-(x**2))
    level = np.sign(x) * (0.01 - decay)
    return _matrix(level, -level, coupling), _matrix(1.6 * decay, -1.6 * decay, -2 * x * coupling)


def dual_crossing(x: Floats) -> tuple[Floats, Floats]:
    well, coupling = 0.1 * np.exp(-0.28 * x**2), 0.015 * np.exp(-0.06 * x**2)
    return _matrix(0 * x, 0.05 - well, coupling), _matrix(0 * x, 0.56 * x * well, -0.12 * x * coupling)


def extended_coupling(x: Floats) -> tuple[Floats, Floats]:
    level, decay = np.full(len(x), 6e-4), 0.1 * np.exp(-0.9 * abs(x))
    return _matrix(level, -level, np.where(x < 0, decay, 0.2 - decay)), _matrix(0 * x, 0 * x, 0.9 * decay)


class ScatteringPotential(Potential):
    """A model of one coordinate: how far the second of two particles lies beyond `SEPARATION` along the first axis."""

    offers = frozenset({"couplings"})

    def __init__(self, diabats: Diabats) -> None:
        self._diabats, self.n_states = diabats, len(diabats(np.zeros(1))[0])
        self._pairs = np.triu_indices(self.n_states, 1)

    def evaluate(self, positions: Floats, gradient_states: Ints) -> Prediction:
        matrices, slopes = (values.transpose(2, 0, 1) for values in self._diabats(coordinate(positions)))
        energies, vectors = np.linalg.eigh(matrices)
        along_x = vectors.swapaxes(1, 2) @ slopes @ vectors * (HARTREE / BOHR)
        elements = along_x[..., None, None] * np.array([[-1, 0, 0], [1, 0, 0]])
        gradients = elements[np.arange(len(positions))[:, None], gradient_states, gradient_states]
        return Prediction(energies * HARTREE, gradients, couplings=elements[:, *self._pairs] if self.extras else None)


def coordinate(positions: Floats) -> Floats:
    """x in Bohr."""
    return np.asarray((positions[..., 1, 0] - positions[..., 0, 0] - SEPARATION) / BOHR)


def speed(momentum: float) -> float:
    """In Angstrom/fs, of a momentum in atomic units."""
    return momentum / MASS * BOHR * HARTREE / HBAR


def incoming(count: int, momentum: float, x: float, state: int = 0) -> InitialConditions:
    positions = np.tile([[0, 0, 0], [SEPARATION + x * BOHR, 0, 0]], (count, 1, 1))
    velocities = np.tile([[-0.5, 0, 0], [0.5, 0, 0]], (count, 1, 1)) * speed(momentum)
    ones = np.ones(count, dtype=int)
    return InitialConditions(PARTICLES, positions, velocities, state * ones, 0 * ones, ones)
