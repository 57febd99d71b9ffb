"""A reference method of your own: a diatomic molecule with two coupled harmonic wells. The numbers are made up."""

import numpy as np
from pydantic import Field

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.base import Potential, Prediction
from aiida_msml.engine.settings.reference import ReferenceSettings

STIFFNESS = 60.0  # eV/Angstrom^2
LENGTHS = np.array([1.13, 1.33])  # Angstrom, at the bottom of each well
BOTTOMS = np.array([0.0, 1.5])  # eV
LONGEST = 2.0  # Angstrom


class TwoWells(Potential):
    n_states = 2
    offers = frozenset({"couplings"})

    def __init__(self, coupling):
        self.off_diagonal = np.array([[0, coupling], [coupling, 0]])

    def evaluate(self, positions, gradient_states):
        bonds = positions[:, 1] - positions[:, 0]
        lengths = np.linalg.norm(bonds, axis=1)
        stretches = lengths[:, None] - LENGTHS  # (batch, wells)
        wells = BOTTOMS + STIFFNESS / 2 * stretches**2
        energies, vectors = np.linalg.eigh(wells[:, :, None] * np.eye(2) + self.off_diagonal)

        # <i|dH/dr|j> holds the states' slopes on its diagonal, and the coupling beside it.
        slopes = np.einsum("bwi,bw,bwj->bij", vectors, STIFFNESS * stretches, vectors)
        failed = lengths > LONGEST
        energies[failed] = slopes[failed] = np.nan

        along = np.stack([-bonds, bonds], axis=1) / lengths[:, None, None]  # dr/dx, (batch, atoms, 3)
        rows = np.arange(len(positions))[:, None]
        gradients = slopes[rows, gradient_states, gradient_states][:, :, None, None] * along[:, None]
        found = Prediction(energies, gradients, failures=["bond too long" if bad else "" for bad in failed])
        if "couplings" in self.extras:
            found.couplings = slopes[:, 0, 1, None, None, None] * along[:, None]
        return found


class TwoWellsSettings(ReferenceSettings):
    offers = TwoWells.offers

    coupling: float = Field(0.1, gt=0)
    """Between the wells, in eV."""

    @property
    def level(self):
        return f"Two wells (coupling {self.coupling} eV)"

    def check(self, molecule):
        if molecule.n_atoms != 2 or self.states > 2:
            raise InputError("`two-wells` has two states of a diatomic molecule: choose another method.")

    def build(self, molecule, runtime):
        return TwoWells(self.coupling)
