"""A state-averaged CASCI wavefunction, and the first two derivatives of its mean energy.

A step is one vector: the rotations between the core, active and virtual orbitals, C -> C exp(K), then a
change of each state that is orthogonal to all the states. With i a core orbital and t, u, v, w active, the
generalised Fock matrix is

    F[p, i] = 2 (inactive + active)[p, i]        F[p, t] = inactive[p, u] D[u, t] + (pu|vw) P[t, u, v, w]

and the orbital gradient is 2 (F - F^T). The Hessian is its derivative along a step, by the product rule.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import expm

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.potentials.quantum_chemistry.configurations import Configurations
from aiida_msml.engine.potentials.quantum_chemistry.integrals import Integrals

SOFTEST_CURVATURE = 0.02  # Hartree; the floor of the preconditioner


@dataclass(frozen=True)
class Ansatz:
    n_core: int
    n_active: int
    n_states: int
    configurations: Configurations


@dataclass(frozen=True)
class Response:
    """The first-order changes along a step."""

    rotation: Floats  # K
    density: Floats  # D, from the change of the states alone
    pair_density: Floats  # P, likewise
    fock: Floats
    core_density: Floats  # in basis functions
    active_density: Floats  # in basis functions
    active_integrals: tuple[Floats, Floats]


class Wavefunction:
    def __init__(self, ansatz: Ansatz, integrals: Integrals, orbitals: Floats, guess: Floats | None = None) -> None:
        self.ansatz, self.integrals, self.orbitals = ansatz, integrals, orbitals
        self.core = core = slice(ansatz.n_core)
        self.active = active = slice(ansatz.n_core, ansatz.n_core + ansatz.n_active)
        self.active_orbitals = cas = orbitals[:, active]

        self.core_density = 2 * orbitals[:, core] @ orbitals[:, core].T
        inactive = integrals.core_hamiltonian + integrals.mean_fields(self.core_density[None])[0]
        core_energy = np.vdot(self.core_density, integrals.core_hamiltonian + inactive) / 2
        self._inactive = orbitals.T @ inactive @ orbitals
        self._aapp = integrals.transform(cas, cas, orbitals, orbitals)
        self._paaa = np.ascontiguousarray(self._aapp[..., active].transpose(2, 3, 0, 1))

        active_integrals = self._inactive[active, active], self._paaa[active]
        self._hamiltonian = ansatz.configurations.hamiltonian(*active_integrals)
        self._diagonal = ansatz.configurations.diagonal(*active_integrals)
        self._levels, self.states = ansatz.configurations.lowest_states(
            self._hamiltonian, self._diagonal, ansatz.n_states, guess
        )
        self.energies: Floats = self._levels + core_energy + integrals.nuclear_repulsion

        self.density, self.pair_density = ansatz.configurations.densities(self.states, self.states)
        self._active_field = self.active_field(self.density)
        self.mean_fock = self._inactive + self._active_field
        self.fock = self.generalised_fock(self.density, self.pair_density, self._active_field)
        kinds = np.searchsorted([active.start, active.stop], np.arange(orbitals.shape[1]), side="right")
        self._rotations = kinds[:, None] > kinds
        self._n_rotations = int(self._rotations.sum())
        self.gradient = self.energy_gradient(self.fock)
        self.slope = float(np.linalg.norm(self.gradient))

    @cached_property
    def _apap(self) -> Floats:
        cas = self.active_orbitals
        return self.integrals.transform(cas, self.orbitals, cas, self.orbitals)

    def densities_between(self, bra: int, ket: int) -> tuple[Floats, Floats]:
        """The active one- and two-particle densities of a state, or of the transition between two."""
        return self.ansatz.configurations.densities(self.states[[bra]], self.states[[ket]])

    def active_field(self, density: Floats) -> Floats:
        cas = self.active_orbitals
        return self.orbitals.T @ self.integrals.mean_fields((cas @ density @ cas.T)[None])[0] @ self.orbitals

    def generalised_fock(self, density: Floats, pair_density: Floats, active_field: Floats, overlap: int = 1) -> Floats:
        """Transition densities have an `overlap` of 0, which removes the core's own energy."""
        fock = np.zeros_like(self._inactive)
        fock[:, self.core] = 2 * (overlap * self._inactive + active_field)[:, self.core]
        fock[:, self.active] = self._active_columns(self._inactive, self._paaa, density, pair_density)
        return fock

    def _active_columns(self, inactive: Floats, paaa: Floats, density: Floats, pair_density: Floats) -> Floats:
        two_electron = paaa.reshape(len(paaa), -1) @ pair_density.reshape(len(density), -1).T
        return inactive[:, self.active] @ density + two_electron

    def energy_gradient(self, fock: Floats) -> Floats:
        """Of the energy whose generalised Fock matrix is given. The states are already stationary."""
        return np.concatenate([2 * (fock - fock.T)[self._rotations], np.zeros(self.states.size)])

    def _split(self, step: Floats) -> tuple[Floats, Floats]:
        lower = np.zeros_like(self.fock)
        lower[self._rotations] = step[: self._n_rotations]
        return lower - lower.T, step[self._n_rotations :].reshape(self.states.shape)

    def _outside_states(self, vectors: Floats) -> Floats:
        return vectors - vectors @ self.states.T @ self.states

    def moved(self, step: Floats) -> Wavefunction:
        rotation, changes = self._split(step)
        return Wavefunction(self.ansatz, self.integrals, self.orbitals @ expm(rotation), self.states + changes)

    def response(self, step: Floats) -> Response:
        core, active, orbitals, cas = self.core, self.active, self.orbitals, self.active_orbitals
        rotation, changes = self._split(step)
        density, pair_density = self.ansatz.configurations.densities(2 * changes, self.states)

        turned = orbitals @ rotation[:, : active.stop]
        halves = np.array(
            [2 * turned[:, core] @ orbitals[:, core].T, (turned[:, active] @ self.density + cas @ density / 2) @ cas.T]
        )
        densities = halves + halves.transpose(0, 2, 1)
        inactive, active_field = orbitals.T @ self.integrals.mean_fields(densities) @ orbitals
        inactive += self._inactive @ rotation - rotation @ self._inactive
        active_field += self._active_field @ rotation - rotation @ self._active_field

        inner = self._apap @ rotation[:, active]  # (up|v w')
        paaa = (inner + inner.transpose(0, 1, 3, 2)).transpose(1, 0, 2, 3)
        paaa = paaa + (self._aapp @ rotation[:, active]).transpose(2, 3, 0, 1)
        paaa -= (rotation @ self._paaa.reshape(len(rotation), -1)).reshape(paaa.shape)

        fock = np.zeros_like(self.fock)
        fock[:, core] = 2 * (inactive + active_field)[:, core]
        fock[:, active] = self._active_columns(inactive, paaa, self.density, self.pair_density)
        fock[:, active] += self._active_columns(self._inactive, self._paaa, density, pair_density)
        return Response(
            rotation, density, pair_density, fock, densities[0], densities[1], (inactive[active, active], paaa[active])
        )

    def hessian_times(self, step: Floats) -> Floats:
        response = self.response(step)
        rotation, changes = self._split(step)
        # Away from convergence, the frame's own turning adds half a commutator.
        fock = response.fock - (self.fock @ rotation - rotation @ self.fock) / 2
        product = self.energy_gradient(fock)
        residuals = self._hamiltonian(changes) - self._levels[:, None] * changes
        residuals += self.ansatz.configurations.hamiltonian(*response.active_integrals)(self.states)
        product[self._n_rotations :] = 2 / len(changes) * self._outside_states(residuals).ravel()
        return product

    @cached_property
    def _curvatures(self) -> Floats:
        """About the Hessian's diagonal."""
        occupations = np.zeros(len(self.fock))
        occupations[self.core], occupations[self.active] = 2, self.density.diagonal()
        one_way = 2 * (self.mean_fock.diagonal()[:, None] * occupations - self.fock.diagonal())
        states = 2 / len(self.states) * (self._diagonal - self._levels[:, None])
        diagonal = np.concatenate([(one_way + one_way.T)[self._rotations], states.ravel()])
        return np.maximum(np.abs(diagonal), SOFTEST_CURVATURE)

    def precondition(self, residual: Floats, shift: float) -> Floats:
        step = residual / (self._curvatures + shift)
        changes = step[self._n_rotations :].reshape(self.states.shape)
        changes[:] = self._outside_states(changes)
        return step

    def natural_orbitals(self) -> tuple[Floats, Floats, Floats]:
        """Canonical core and virtual orbitals around natural active ones, with energies and occupations."""
        turn, occupations = np.zeros_like(self.fock), np.zeros(len(self.fock))
        for block in (self.core, slice(self.active.stop, None)):
            turn[block, block] = np.linalg.eigh(self.mean_fock[block, block])[1]
        negated, turn[self.active, self.active] = np.linalg.eigh(-self.density)
        occupations[self.core], occupations[self.active] = 2, -negated
        return self.orbitals @ turn, (turn.T @ self.mean_fock @ turn).diagonal(), occupations
