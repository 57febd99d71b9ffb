"""State-averaged CASSCF, kept on one solution by carrying the active orbitals from a neighbour."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import combinations

import numpy as np
from pyscf import scf
from scipy.linalg import eigh, null_space, svdvals

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.geometry import align
from aiida_msml.engine.potentials.continuity import MIN_FIRST_OVERLAP, MIN_OVERLAP, check_active_overlap
from aiida_msml.engine.potentials.failures import LabelError
from aiida_msml.engine.potentials.quantum_chemistry.active_space import candidate_spaces, check_active_space
from aiida_msml.engine.potentials.quantum_chemistry.basis import turn_orbitals
from aiida_msml.engine.potentials.quantum_chemistry.configurations import Configurations
from aiida_msml.engine.potentials.quantum_chemistry.gradients import nuclear_derivatives
from aiida_msml.engine.potentials.quantum_chemistry.integrals import Integrals
from aiida_msml.engine.potentials.quantum_chemistry.method import Guide, Label, Method, Request, oscillator_strengths
from aiida_msml.engine.potentials.quantum_chemistry.newton import find_stationary_point, minimise
from aiida_msml.engine.potentials.quantum_chemistry.wavefunction import Ansatz, Wavefunction
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.quantum_chemistry import CasscfSettings

RIVAL_OVERLAP = 0.4  # a neighbour whose active space overlaps less than this may lie on another solution
PATH_STEPS = 3
CORE_ITERATIONS = 3
SHAKE = 0.05  # the length of the step that breaks a first geometry's symmetry

Solver = Callable[[Wavefunction], Wavefunction]


class Casscf(Method):
    def __init__(self, molecule: Molecule, settings: CasscfSettings) -> None:
        super().__init__(molecule, settings.basis, settings.states)
        self.space = space = settings.active_space
        check_active_space(space, self.separated)
        self.n_active = space.orbitals
        self.ansatz = Ansatz(
            n_core=(molecule.n_electrons - space.electrons) // 2,
            n_active=space.orbitals,
            n_states=settings.states,
            configurations=Configurations(space.electrons, space.orbitals, molecule.multiplicity),
        )

    def label(self, request: Request) -> Label:
        wavefunction = self._solve(request)
        states, coupled = request.gradient_states, "couplings" in request.extras
        pairs = [(state, state) for state in states] + list(combinations(range(self.n_states), 2) if coupled else ())
        gradients, couplings = np.split(nuclear_derivatives(wavefunction, pairs), [len(states)])
        return Label(
            wavefunction.energies,
            gradients,
            wavefunction.natural_orbitals()[0][:, wavefunction.active],
            couplings if coupled else None,
            _oscillator_strengths(wavefunction) if "oscillator_strengths" in request.extras else None,
        )

    def orbitals(self, request: Request) -> tuple[Floats, Floats, Floats]:
        return self._solve(request).natural_orbitals()

    def _solve(self, request: Request) -> Wavefunction:
        integrals = Integrals(self.place(request.positions))
        if not request.guides:
            return self._solve_unguided(integrals)
        nearest, *others = request.guides
        routes = [
            (nearest, 1, minimise),
            (nearest, PATH_STEPS, minimise),
            *((guide, 1, minimise) for guide in others),
            (nearest, PATH_STEPS, find_stationary_point),
        ]
        found = _first_success(partial(self._follow, *route, request.positions, integrals) for route in routes)
        # Where neighbours lie on different solutions, a higher one would spread from label to label.
        rivals = [self._carried(guide, request.positions, integrals) for guide in others]
        rivals = [active for active in rivals if _overlap(found, active) < RIVAL_OVERLAP][:1]
        return _lowest([lambda: found, *(partial(_relax, self._start(integrals, a), minimise) for a in rivals)])

    def _solve_unguided(self, integrals: Integrals) -> Wavefunction:
        """CASSCF has local minima, whose "S1" may be a higher state. So keep the lowest of several starts."""
        spaces = candidate_spaces(self.space, integrals.mole)
        return _lowest(partial(self._solve_from, self._start(integrals, active)) for active in spaces)

    def _carried(self, guide: Guide, positions: Floats, integrals: Integrals) -> Floats:
        """The guide's active orbitals at `positions`."""
        turn = align(guide.positions, positions, reflect=True)[1]  # a mirror image has the same states
        return _orthonormal(turn_orbitals(integrals.mole, guide.orbitals, turn), integrals.overlap)

    def _solve_from(self, start: Wavefunction) -> Wavefunction:
        # Symmetry can hold the orbitals on a saddle point, which every distorted geometry would slide off.
        noise = np.random.default_rng(0).normal(size=len(start.gradient))
        shaken = start.moved(SHAKE / np.linalg.norm(noise) * noise)
        min_overlap = MIN_FIRST_OVERLAP if self.space.indices or self.space.character else 0.0
        routes = [(shaken, minimise), (start, minimise), (start, find_stationary_point)]
        return _first_success(partial(_relax, *route, min_overlap) for route in routes)

    def _follow(
        self, guide: Guide, steps: int, solver: Solver, positions: Floats, integrals: Integrals
    ) -> Wavefunction:
        """Carry the guide's solution along a straight line to `positions`."""
        origin, turn = align(guide.positions, positions, reflect=True)
        active = turn_orbitals(integrals.mole, guide.orbitals, turn)
        for between in np.linspace(origin, positions, steps + 1)[1:-1]:
            active = _relax(self._start(Integrals(self.place(between)), active), solver).active_orbitals
        return _relax(self._start(integrals, active), solver)

    @cached_property
    def _atomic_density(self) -> Floats:
        """Spherical atoms have the same density matrix at every geometry."""
        return np.asarray(scf.hf.init_guess_by_minao(self.separated))

    def _start(self, integrals: Integrals, active: Floats) -> Wavefunction:
        """`active` made orthonormal, between the core and virtual orbitals of a mean field."""
        overlap, n_core = integrals.overlap, self.ansatz.n_core
        active = _orthonormal(active, overlap)
        rest = null_space(active.T @ overlap)
        density = self._atomic_density
        for _ in range(CORE_ITERATIONS):
            fock = integrals.core_hamiltonian + integrals.mean_fields(density[None])[0]
            rest = rest @ eigh(rest.T @ fock @ rest, rest.T @ overlap @ rest)[1]
            core = rest[:, :n_core]
            density = 2 * core @ core.T + self.space.electrons / self.n_active * active @ active.T
        return Wavefunction(self.ansatz, integrals, np.hstack([core, active, rest[:, n_core:]]))


def _oscillator_strengths(wavefunction: Wavefunction) -> Floats:
    cas = wavefunction.active_orbitals
    dipole = cas.T @ wavefunction.integrals.mole.intor_symmetric("int1e_r") @ cas
    pairs = combinations(range(len(wavefunction.states)), 2)
    dipoles = [np.tensordot(dipole, wavefunction.densities_between(*pair)[0]) for pair in pairs]
    return oscillator_strengths(wavefunction.energies, np.reshape(dipoles, (-1, 3)))


def _orthonormal(orbitals: Floats, overlap: Floats) -> Floats:
    norms, axes = np.linalg.eigh(orbitals.T @ overlap @ orbitals)
    return np.asarray(orbitals @ (axes / np.sqrt(norms)) @ axes.T)


def _overlap(solution: Wavefunction, active: Floats) -> float:
    return float(svdvals(active.T @ solution.integrals.overlap @ solution.active_orbitals).min())


def _relax(start: Wavefunction, solver: Solver, min_overlap: float = MIN_OVERLAP) -> Wavefunction:
    final = solver(start)
    check_active_overlap(_overlap(final, start.active_orbitals), min_overlap)
    return final


def _successes(attempts: Iterable[Callable[[], Wavefunction]]) -> Iterator[Wavefunction]:
    """If all fail, the first failure is raised: it says best what is wrong with the geometry."""
    failures, succeeded = [], False
    for attempt in attempts:
        try:
            yield attempt()
            succeeded = True
        except LabelError as failure:
            failures.append(failure.with_traceback(None))  # a traceback would keep the integrals alive
    if not succeeded:
        raise failures[0]


def _first_success(attempts: Iterable[Callable[[], Wavefunction]]) -> Wavefunction:
    return next(_successes(attempts))


def _lowest(attempts: Iterable[Callable[[], Wavefunction]]) -> Wavefunction:
    return min(_successes(attempts), key=lambda solution: round(float(solution.energies.mean()), 6))
