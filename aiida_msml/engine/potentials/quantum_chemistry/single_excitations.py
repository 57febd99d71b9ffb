"""CIS and TDA, by PySCF's own solvers and gradients."""

from typing import Any

import numpy as np
from pyscf import dft
from pyscf.scf import dispersion

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.failures import NOT_CONVERGED, LabelError
from aiida_msml.engine.potentials.quantum_chemistry.mean_field import solve_mean_field
from aiida_msml.engine.potentials.quantum_chemistry.method import Label, Method, Request, oscillator_strengths
from aiida_msml.engine.records.molecule import Molecule

SPARE_ROOTS = (2, 6)  # per try; without spare roots, the solver misses states of another symmetry


class SingleExcitations(Method):
    def __init__(self, molecule: Molecule, basis: str, n_states: int, functional: str | None) -> None:
        super().__init__(molecule, basis, n_states)
        self.functional = functional
        if functional:
            _check_functional(functional)
        occupied = molecule.n_electrons // 2
        self.n_excitations = occupied * (self.n_functions - occupied)
        if n_states > 1 + self.n_excitations:
            raise InputError(
                f"{molecule.formula} has fewer than {n_states} singlet states in the basis set {basis}: "
                "lower `states` or choose a larger `basis`."
            )

    def label(self, request: Request) -> Label:
        field = solve_mean_field(self.place(request.positions), self.functional)
        response = self._excite(field) if self.n_states > 1 else None
        excitations = response.e[: self.n_states - 1] if response else []
        gradients = [
            _excited_gradient(response, state) if state else field.nuc_grad_method().kernel()
            for state in request.gradient_states
        ]
        energies = field.e_tot + np.array([0.0, *excitations])
        strengths = None
        if "oscillator_strengths" in request.extras:
            dipoles = _transition_dipoles(field, response, self.n_states) if response else np.empty((0, 3))
            strengths = oscillator_strengths(energies, dipoles)
        return Label(energies, np.reshape(gradients, (-1, *request.positions.shape)), oscillator_strengths=strengths)

    def orbitals(self, request: Request) -> tuple[Floats, Floats, Floats]:
        field = solve_mean_field(self.place(request.positions), self.functional)
        return field.mo_coeff, field.mo_energy, field.mo_occ

    def _excite(self, field: Any) -> Any:
        needed = self.n_states - 1
        for spare in SPARE_ROOTS:
            # PySCF drops roots below its threshold, which would renumber the states at an S1/S0 crossing.
            response = field.TDA().set(conv_tol=1e-6, positive_eig_threshold=-np.inf)
            response.kernel(nstates=min(needed + spare, self.n_excitations))
            if len(response.e) >= needed and all(response.converged[:needed]):
                return response
        raise LabelError(NOT_CONVERGED, "the excited states")


def _transition_dipoles(field: Any, response: Any, n_states: int) -> Floats:
    """(pairs of states, 3). Between excited states, the orbitals do not relax."""
    dipole = field.mo_coeff.T @ field.mol.intor_symmetric("int1e_r") @ field.mo_coeff
    amplitudes = np.array([x for x, _ in response.xy[: n_states - 1]])  # of one spin, so each norm is 1/2
    filled, empty = slice(amplitudes.shape[1]), slice(amplitudes.shape[1], None)
    moved = amplitudes[:, None] @ dipole[:, empty, empty] - dipole[:, filled, filled] @ amplitudes[:, None]
    matrix = np.zeros((n_states, n_states, 3))
    matrix[0, 1:] = 2 * np.einsum("sia,xia->sx", amplitudes, dipole[:, filled, empty])
    matrix[1:, 1:] = 2 * np.einsum("sia,txia->stx", amplitudes, moved)
    return matrix[np.triu_indices(n_states, 1)]


def _excited_gradient(response: Any, state: int) -> Any:
    try:
        return response.nuc_grad_method().set(cphf_max_cycle=100).kernel(state=state)
    except RuntimeError as error:
        if "converge" not in str(error):
            raise
        raise LabelError(NOT_CONVERGED, f"the response equations of state {state}") from None


def _check_functional(functional: str) -> None:
    try:
        corrected = dispersion.parse_dft(functional)[2] or dft.libxc.is_nlc(functional)
        usable = not corrected and dft.libxc.test_deriv_order(functional, 3)
    except NotImplementedError:
        usable = False
    except KeyError, ValueError, IndexError, RuntimeError:
        raise InputError(
            f"PySCF has no functional `{functional}`: set `functional` to one such as PBE0 or CAM-B3LYP."
        ) from None
    if not usable:
        raise InputError(
            f"The functional {functional} has no excited-state gradients here: choose a `functional` without "
            "dispersion or non-local correlation."
        )
