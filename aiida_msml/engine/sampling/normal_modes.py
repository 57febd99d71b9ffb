"""Harmonic analysis of any potential's ground state."""

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import OptimisationError
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.records.starts import NormalModes
from aiida_msml.engine.settings.jobs import HESSIAN_STEP
from aiida_msml.engine.units import AMU, HBAR, WAVENUMBER

# A molecule is linear when its atoms lie within this distance (Angstrom, root mean square) of one axis.
LINEAR_TOLERANCE = 0.01
# Finite differences leave a free rotor with a small frequency of either sign; up to this many cm-1.
IMAGINARY_NOISE = 20.0


def hessian(potential: Potential, positions: Floats, displacement: float = HESSIAN_STEP) -> Floats:
    """Central differences of the gradient, in eV/Angstrom^2."""
    steps = displacement * np.eye(positions.size).reshape(-1, *positions.shape)
    found = potential.evaluate_states(np.concatenate([positions + steps, positions - steps]), [0])
    if not np.isfinite(found.gradients).all():
        raise OptimisationError(f"A displaced geometry of the Hessian failed ({found.first_failure}).")
    forward, backward = found.gradients.reshape(2, positions.size, positions.size)
    matrix = (forward - backward) / (2 * displacement)
    return np.asarray((matrix + matrix.T) / 2)


def vibrational_basis(molecule: Molecule, positions: Floats) -> Floats:
    """Orthonormal columns, in mass-weighted coordinates, that neither shift nor turn the molecule."""
    masses = np.array(molecule.masses)
    centred = positions - masses @ positions / masses.sum()
    _, spread, axes = np.linalg.svd(positions - positions.mean(axis=0))
    linear = np.linalg.norm(spread[1:]) < LINEAR_TOLERANCE * np.sqrt(len(masses))
    shifts = [np.broadcast_to(axis, positions.shape) for axis in axes]
    turns = [np.cross(axis, centred) for axis in (axes[1:] if linear else axes)]
    rigid = (np.array(shifts + turns) * np.sqrt(masses)[:, None]).reshape(-1, positions.size)
    return np.asarray(np.linalg.svd(rigid.T)[0][:, len(rigid) :])


def normal_modes(molecule: Molecule, positions: Floats, second_derivatives: Floats) -> NormalModes:
    basis = vibrational_basis(molecule, positions)
    weighted = basis / np.sqrt(AMU * np.repeat(molecule.masses, 3))[:, None]
    squares, vectors = np.linalg.eigh(weighted.T @ second_derivatives @ weighted)
    frequencies = np.sign(squares) * np.sqrt(abs(squares)) * HBAR / WAVENUMBER
    # LAPACK's signs differ between builds, and a seed's Wigner samples would too. No symmetry is orthogonal to this.
    modes = basis @ vectors
    modes *= np.where(np.sqrt(np.arange(positions.size)) @ modes < 0, -1, 1)
    return NormalModes(molecule, positions, frequencies, modes.T.reshape(-1, *positions.shape))


def is_minimum(modes: NormalModes) -> bool:
    return not (modes.frequencies < -IMAGINARY_NOISE).any()
