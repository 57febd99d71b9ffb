"""Full configuration interaction in spin-adapted functions, so that no state can have the wrong spin."""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations

import numpy as np
from pyscf import lib
from pyscf.fci import cistring, direct_spin1
from scipy import sparse
from scipy.linalg import null_space

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.potentials.failures import NOT_CONVERGED, LabelError

DENSE_SIZE = 200  # up to this many functions, the whole Hamiltonian is diagonalised
SPARE_ROOTS = 2  # they keep an iterative solver from missing a state of another symmetry

Operator = Callable[[Floats], Floats]


class Configurations:
    """Vectors are rows. PySCF acts on them after they are expanded in determinants."""

    def __init__(self, n_electrons: int, n_orbitals: int, multiplicity: int) -> None:
        n_beta = (n_electrons - multiplicity + 1) // 2
        self._space = (n_orbitals, (n_electrons - n_beta, n_beta))

    @cached_property
    def _expansion(self) -> sparse.csr_array:
        return _spin_adapted_functions(self._space[0], *self._space[1])

    @cached_property
    def _contraction(self) -> sparse.csr_array:
        return self._expansion.T.tocsr()

    @cached_property
    def _links(self) -> tuple[Ints, ...]:
        return tuple(cistring.gen_linkstr_index(range(self._space[0]), n) for n in self._space[1])

    @cached_property
    def _packed_links(self) -> tuple[Ints, ...]:
        return tuple(cistring.gen_linkstr_index_trilidx(range(self._space[0]), n) for n in self._space[1])

    def hamiltonian(self, one_electron: Floats, two_electron: Floats) -> Operator:
        merged = direct_spin1.absorb_h1e(one_electron, two_electron, *self._space, 0.5)

        def apply(vectors: Floats) -> Floats:
            images = [
                direct_spin1.contract_2e(merged, vector, *self._space, self._packed_links).ravel()
                for vector in self._expand(vectors)
            ]
            return np.asarray(self._contraction @ np.array(images).T).T

        return apply

    def diagonal(self, one_electron: Floats, two_electron: Floats) -> Floats:
        """The Hamiltonian's diagonal without spin coupling, for preconditioning."""
        determinants = direct_spin1.make_hdiag(one_electron, two_electron, *self._space)
        return np.asarray(self._squares @ np.asarray(determinants).ravel())

    @cached_property
    def _squares(self) -> sparse.csr_array:
        return self._contraction.power(2)

    def densities(self, bras: Floats, kets: Floats) -> tuple[Floats, Floats]:
        """The mean over the rows of the one- and two-particle densities, with the integrals' symmetry."""
        pairs = [
            direct_spin1.trans_rdm12(bra, ket, *self._space, self._links)
            for bra, ket in zip(self._expand(bras), self._expand(kets), strict=True)
        ]
        one, two = (np.add.reduce(matrices) / len(pairs) for matrices in zip(*pairs, strict=True))
        two = two + two.transpose(1, 0, 2, 3)
        return (one + one.T) / 2, (two + two.transpose(0, 1, 3, 2)) / 4

    def _expand(self, vectors: Floats) -> Floats:
        return np.ascontiguousarray((self._expansion @ np.asarray(vectors).T).T)

    def lowest_states(
        self, hamiltonian: Operator, diagonal: Floats, count: int, guess: Floats | None
    ) -> tuple[Floats, Floats]:
        size = len(diagonal)
        if size <= max(DENSE_SIZE, 4 * count):
            energies, vectors = np.linalg.eigh(hamiltonian(np.eye(size)))
            return energies[:count], vectors.T[:count]
        roots = count + SPARE_ROOTS
        # The noise gives every start a part in every symmetry.
        starts = np.random.default_rng(0).normal(scale=0.01 / np.sqrt(size), size=(roots, size))
        starts[np.arange(roots), np.argsort(diagonal)[:roots]] += 1
        converged, energies, vectors = lib.davidson1(
            lambda trials: list(hamiltonian(trials)),
            [*(() if guess is None else guess), *starts],
            lib.make_diag_precond(diagonal, level_shift=1e-3),
            tol=1e-12,
            tol_residual=1e-7,
            lindep=1e-18,
            max_cycle=300,
            max_space=30,
            nroots=roots,
            verbose=0,
        )
        if not all(converged[:count]):
            raise LabelError(NOT_CONVERGED, "the configuration interaction")
        return np.array(energies[:count]), np.array(vectors[:count])


def _spin_adapted_functions(n_orbitals: int, n_alpha: int, n_beta: int) -> sparse.csr_array:
    """(determinants, functions), orthonormal. Occupations with equally many open shells share a block."""
    strings = (cistring.make_strings(range(n_orbitals), count) for count in (n_alpha, n_beta))
    alpha, beta = (grid.ravel() for grid in np.meshgrid(*strings, indexing="ij"))
    # Spin operators take their simple form once the electrons are ordered by orbital instead of by spin.
    open_shells, swaps, betas_below = (np.zeros_like(alpha) for _ in range(3))
    for orbital in range(n_orbitals):
        has_alpha, has_beta = alpha >> orbital & 1, beta >> orbital & 1
        open_shells += has_alpha ^ has_beta
        swaps += has_alpha * betas_below
        betas_below += has_beta
    blocks = []
    for count, determinants in zip(*np.unique(open_shells, return_counts=True), strict=True):
        couplings = _spin_couplings(count, (count + n_alpha - n_beta) // 2)
        blocks.append(sparse.kron(sparse.identity(determinants // len(couplings)), couplings, format="csr"))
    order = np.lexsort((alpha, alpha & beta, alpha ^ beta, open_shells))
    functions = sparse.csr_array(sparse.block_diag(blocks, format="csr"))[np.argsort(order)]
    return sparse.csr_array(sparse.diags(1.0 - 2 * (swaps % 2)) @ functions)


def _spin_couplings(n_spins: int, n_up: int) -> Floats:
    """The combinations of spin patterns that the raising operator annihilates, which have S = M."""
    patterns, raised = (
        np.array(sorted(sum(1 << site for site in sites) for sites in combinations(range(n_spins), up)), int)
        for up in (n_up, n_up + 1)
    )
    if not raised.size:
        return np.ones((1, 1))
    return np.asarray(null_space((raised[:, None] & patterns == patterns).astype(float)))
