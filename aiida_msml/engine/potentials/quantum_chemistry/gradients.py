"""Gradients and couplings of state-averaged CASSCF, with one pass over the derivative integrals for all of them.

A state's Lagrangian is its energy plus a step z times the mean energy's gradient, where H z = -(the state's
own gradient). Its densities are therefore the state's own plus the mean densities' response to z.

A coupling is the same with transition densities in place of the state's own. That leaves out the term from the
antisymmetric derivative of the overlap, as electron translation factors do, so a coupling sums to zero over the atoms.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pyscf import gto, scf

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.potentials.failures import NOT_CONVERGED, LabelError
from aiida_msml.engine.potentials.quantum_chemistry.integrals import PRIMITIVE_SCREEN
from aiida_msml.engine.potentials.quantum_chemistry.newton import HessianSubspace
from aiida_msml.engine.potentials.quantum_chemistry.wavefunction import Wavefunction

RESPONSE_TOLERANCE = 2e-6
BLOCK_BYTES = 32e6  # of derivative integrals at a time, or a tenth of the memory limit if that is less


@dataclass(frozen=True)
class Lagrangian:
    """Densities in basis functions. The two-electron energy is, with V = J - K/2,

    sum over r of left[r] . V(right[r])  +  sum over r of pair_left[r] . J(pair_right[r]).
    """

    overlap: int  # of the bra and the ket
    density: Floats
    energy_weighted: Floats
    left: Floats
    right: Floats
    pair_left: Floats
    pair_right: Floats


def nuclear_derivatives(wavefunction: Wavefunction, pairs: Sequence[tuple[int, int]]) -> Floats:
    """(pairs, atoms, 3): the gradient of a state that is paired with itself, otherwise the coupling."""
    mole = wavefunction.integrals.mole
    if not pairs:
        return np.empty((0, mole.natm, 3))
    subspace = HessianSubspace(wavefunction)
    # Gradients first, so that they are the same with and without couplings.
    distinct = sorted(set(pairs), key=lambda pair: (pair[0] != pair[1], pair))
    lagrangians = [_lagrangian(wavefunction, subspace, bra, ket) for bra, ket in distinct]
    derivatives = _one_electron(mole, lagrangians) + _two_electron(mole, lagrangians)
    return derivatives[[distinct.index(pair) for pair in pairs]]


def _lagrangian(wavefunction: Wavefunction, subspace: HessianSubspace, bra: int, ket: int) -> Lagrangian:
    overlap = int(bra == ket)
    density, pair_density = wavefunction.densities_between(bra, ket)
    fock = wavefunction.generalised_fock(density, pair_density, wavefunction.active_field(density), overlap)
    step = subspace.solve(wavefunction.energy_gradient(fock), RESPONSE_TOLERANCE)
    if not step.residual < RESPONSE_TOLERANCE:
        subject = f"state {bra}" if overlap else f"the coupling of states {bra} and {ket}"
        raise LabelError(NOT_CONVERGED, f"the response equations of {subject}")
    response = wavefunction.response(step.vector)
    fock += response.fock + response.rotation @ wavefunction.fock - wavefunction.fock @ response.rotation

    orbitals, cas, core = wavefunction.orbitals, wavefunction.active_orbitals, wavefunction.core_density
    outer = cas @ density @ cas.T + response.core_density + response.active_density
    first, second = np.tril_indices(len(density))
    count = (2 - (first == second))[:, None, None]

    def halves(left: Floats, pairs: Floats) -> Floats:
        return left @ pairs[first, second] @ cas.T * count

    pair_left = halves(cas, pair_density + response.pair_density) / 2
    pair_left += 2 * halves(orbitals @ response.rotation[:, wavefunction.active], wavefunction.pair_density)
    return Lagrangian(
        overlap=overlap,
        density=overlap * core + outer,
        energy_weighted=_symmetrised(orbitals @ fock @ orbitals.T),
        left=np.array([core, response.core_density]),
        right=np.array([overlap * core / 2 + outer, cas @ wavefunction.density @ cas.T]),
        pair_left=_symmetrised(pair_left),
        pair_right=_symmetrised(cas.T[first, :, None] * cas.T[second, None, :]),
    )


def _symmetrised(matrices: Floats) -> Floats:
    return (matrices + matrices.swapaxes(-1, -2)) / 2


def _one_electron(mole: gto.Mole, lagrangians: Sequence[Lagrangian]) -> Floats:
    derivatives = scf.RHF(mole).nuc_grad_method()
    core_hamiltonian, overlap = derivatives.hcore_generator(mole), derivatives.get_ovlp(mole)
    densities = np.array([lagrangian.density for lagrangian in lagrangians])
    weighted = np.array([lagrangian.energy_weighted for lagrangian in lagrangians])
    gradients = np.multiply.outer([lagrangian.overlap for lagrangian in lagrangians], derivatives.grad_nuc())
    for atom, (_, _, start, stop) in enumerate(mole.aoslice_by_atom()):
        gradients[:, atom] += np.einsum("xij,sij->sx", core_hamiltonian(atom), densities)
        gradients[:, atom] -= 2 * np.einsum("xij,sij->sx", overlap[:, start:stop], weighted[:, start:stop])
    return gradients


class PairDensity:
    """Blocks (i, j, k >= l) of the factor of (i'j|kl) in the derivative of a two-electron energy."""

    def __init__(self, lagrangian: Lagrangian) -> None:
        first, second = np.tril_indices(len(lagrangian.density))
        count = 2 - (first == second)
        left = np.concatenate([lagrangian.left, lagrangian.right])
        right = np.concatenate([lagrangian.right, lagrangian.left])
        self._bra = np.concatenate([left, lagrangian.pair_left, lagrangian.pair_right])
        ket = np.concatenate([right, lagrangian.pair_right, lagrangian.pair_left])
        self._ket = 2 * count * ket[:, first, second]
        self._exchange_i = np.concatenate([left[..., first], left[..., second]]) * count / 2
        self._exchange_j = np.concatenate([right[..., second], right[..., first]])

    def block(self, i: slice, j: slice) -> Floats:
        block = np.tensordot(self._bra[:, i, j], self._ket, (0, 0))
        block -= np.einsum("rik,rjk->ijk", self._exchange_i[:, i], self._exchange_j[:, j])
        return block


def _two_electron(mole: gto.Mole, lagrangians: Sequence[Lagrangian]) -> Floats:
    densities = [PairDensity(lagrangian) for lagrangian in lagrangians]
    gradients = np.zeros((len(densities), mole.natm, 3))
    offsets, atoms = mole.ao_loc_nr(), mole.aoslice_by_atom()
    # The forces sum to zero, which gives the dearest atom's for nothing.
    dearest = int(np.argmax(atoms[:, 3] - atoms[:, 2]))
    for atom in set(range(mole.natm)) - {dearest}:
        for shells in _shell_blocks(mole, *atoms[atom, :2]):
            with mole.with_integral_screen(PRIMITIVE_SCREEN):
                integrals = mole.intor("int2e_ip1", aosym="s2kl", shls_slice=shells + (0, mole.nbas) * 2)
            i, j = slice(*offsets[list(shells[:2])]), slice(*offsets[list(shells[2:])])
            for gradient, density in zip(gradients, densities, strict=True):
                gradient[atom] -= integrals.reshape(3, -1) @ density.block(i, j).ravel()
    gradients[:, dearest] = -gradients.sum(axis=1)
    return gradients


def _shell_blocks(mole: gto.Mole, start: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """The shells from `start` to `stop`, beside each of as few ranges of all shells as the memory allows."""
    offsets = mole.ao_loc_nr()
    bytes_per_function = 12 * int(offsets[stop] - offsets[start]) * mole.nao * (mole.nao + 1)
    width = min(BLOCK_BYTES, mole.max_memory * 1e5) / bytes_per_function
    first = 0
    while first < mole.nbas:
        last = max(first + 1, int(np.searchsorted(offsets, offsets[first] + width, side="right")) - 1)
        yield start, stop, first, last
        first = last
