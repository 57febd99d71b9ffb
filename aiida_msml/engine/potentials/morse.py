"""An analytic molecule whose states cross."""

import numpy as np
from ase.units import Hartree

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.geometry import atom_pairs
from aiida_msml.engine.potentials.base import Potential, Prediction
from aiida_msml.engine.records.frames import EXTRAS
from aiida_msml.engine.records.molecule import Molecule

DEPTH = 8.0  # eV, shared among the pairs
STIFFNESS = 1.5  # 1/Angstrom
ELONGATION = 0.3  # Angstrom per state
OFFSET = 1.2  # eV per state
WALL, WALL_RANGE = 1000.0, 0.75  # eV, and covalent bond lengths


class MorsePotential(Potential):
    """The eigenvalues of a matrix with `coupling` beside the diagonal and, on it,

    V_kk = k OFFSET + DEPTH mean_pairs (1 - exp(-STIFFNESS (r - r_covalent - k ELONGATION)))^2.

    Morse repulsion is too soft to keep hot atoms apart, so each pair adds WALL (WALL_RANGE - r/r_covalent)^3 inside
    that range.

    The couplings are exact. The oscillator strengths are made up: any two diabatic states have a transition dipole of
    mean_pairs r/r_covalent atomic units, along one axis.
    """

    offers = frozenset(EXTRAS)

    def __init__(self, molecule: Molecule, n_states: int, coupling: float) -> None:
        self.n_states = n_states
        self._coupling = coupling * (np.eye(n_states, k=1) + np.eye(n_states, k=-1))
        self._lengths = molecule.bond_lengths + ELONGATION * np.arange(n_states)[:, None]
        self._state_pairs = np.triu_indices(n_states, 1)
        first, second = atom_pairs(molecule.n_atoms)
        self._incidence = np.eye(molecule.n_atoms)[first] - np.eye(molecule.n_atoms)[second]

    def evaluate(self, positions: Floats, gradient_states: Ints) -> Prediction:
        separations = self._incidence @ positions
        distances = np.linalg.norm(separations, axis=-1)
        decay = np.exp(-STIFFNESS * (distances[:, None] - self._lengths))
        diabats = DEPTH * ((1 - decay) ** 2).mean(-1) + OFFSET * np.arange(self.n_states)
        slopes = 2 * DEPTH * STIFFNESS * (1 - decay) * decay / distances.shape[1]
        depths = np.maximum(WALL_RANGE - distances / self._lengths[0], 0)[:, None]
        diabats += WALL * (depths**3).sum(-1)
        slopes -= 3 * WALL * depths**2 / self._lengths[0]
        energies, vectors = np.linalg.eigh(self._coupling + diabats[:, :, None] * np.eye(self.n_states))

        def matrix_elements(left: Floats, right: Floats) -> Floats:
            """<left|grad H|right> for states given as columns."""
            along_pairs = np.einsum("bdk,bdp->bkp", left * right, slopes) / distances[:, None]
            return self._incidence.T @ (along_pairs[..., None] * separations[:, None])

        wanted = np.take_along_axis(vectors, gradient_states[:, None, :], axis=2)
        found = Prediction(energies, matrix_elements(wanted, wanted))
        lower, upper = self._state_pairs
        if "couplings" in self.extras:
            found.couplings = matrix_elements(vectors[:, :, lower], vectors[:, :, upper])
        if "oscillator_strengths" in self.extras:
            sums = vectors.sum(axis=1)
            dipoles = sums[:, lower] * sums[:, upper] * (distances / self._lengths[0]).mean(-1, keepdims=True)
            found.oscillator_strengths = 2 / 3 * (energies[:, upper] - energies[:, lower]) / Hartree * dipoles**2
        return found
