"""A quantum-chemical method as a potential: batches, guides, worker processes and units."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pyscf.tools import molden
from threadpoolctl import ThreadpoolController

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.errors import CalculationError, InputError
from aiida_msml.engine.geometry import pair_distances
from aiida_msml.engine.phases import count_pairs
from aiida_msml.engine.potentials.base import Potential, Prediction, Runtime
from aiida_msml.engine.potentials.continuity import guides_for
from aiida_msml.engine.potentials.failures import BAD_GEOMETRY, LabelError
from aiida_msml.engine.potentials.quantum_chemistry.guides import GuideLibrary
from aiida_msml.engine.potentials.quantum_chemistry.journal import Journal
from aiida_msml.engine.potentials.quantum_chemistry.method import OUT_OF_MEMORY, Guide, Label, Method, Request
from aiida_msml.engine.potentials.quantum_chemistry.workers import WorkerPool
from aiida_msml.engine.randomness import derive_seed
from aiida_msml.engine.settings.reference import ReferenceSettings
from aiida_msml.engine.units import BOHR, HARTREE

GUIDES_PER_GEOMETRY = 3
CLOSEST_ATOMS = 0.1  # Angstrom; basis functions are linearly dependent below this
THREADED_BASIS_SIZE = 64  # below this, threads cost more than they give


class QuantumChemistryPotential(Potential):
    """Guides are chosen before a round of calculations starts, so no result depends on which ends first.

    A geometry that is a short step from one of an earlier call starts from that one alone. So a trajectory or an
    optimisation stays on its own solution, and its older guides can be let go.
    """

    has_journal = True

    def __init__(self, method: Method, settings: ReferenceSettings, runtime: Runtime) -> None:
        self.n_states, self.offers = method.n_states, settings.offers
        self._method, self._runtime = method, runtime
        self._journal = Journal(runtime.checkpoints, f"labels-{derive_seed(0, repr(method.molecule))}")
        self._pool: WorkerPool | None = None
        self._thread_pools = ThreadpoolController()
        self._orbital_shape = (method.n_functions, method.n_active)
        self._library = GuideLibrary(method.molecule.n_atoms)
        for frames in guides_for(method.molecule, settings.level, runtime.guides):
            if (orbitals := np.asarray(frames.orbitals)).shape[1:] == self._orbital_shape:
                self._library.add(frames.positions, orbitals, given=True)

    def evaluate(self, positions: Floats, gradient_states: Ints) -> Prediction:
        positions, wanted = np.asarray(positions, dtype=float), np.asarray(gradient_states, dtype=int)
        if ((wanted < 0) | (wanted >= self.n_states)).any():
            raise InputError(f"Only states 0 to {self.n_states - 1} are computed: raise `states`.")
        count = len(positions)
        outcomes: list[Label | str] = [_geometry_failure(geometry) for geometry in positions]
        pending = [row for row in range(count) if not outcomes[row]]
        before = self._library.predecessors(positions)
        self._choose_active_space(positions[pending])

        def request(row: int) -> Request:
            guides = self._guides(positions[row], before[row])
            return Request(positions[row], tuple(wanted[row].tolist()), guides, tuple(sorted(self.extras)))

        first_round = {row: request(row) for row in pending}
        done = count - len(pending)
        for row, outcome in self._run(first_round, positions, count > 1):
            outcomes[row] = outcome
            if isinstance(outcome, Label):
                done += 1
                self._runtime.progress(done, count)

        # The batch itself may now hold a nearer guide for a geometry that failed.
        second_round = {row: request(row) for row in pending if isinstance(outcomes[row], str)}
        second_round = {row: new for row, new in second_round.items() if _differs(new, first_round[row])}
        for row, outcome in self._run(second_round, positions, count > 1):
            outcomes[row] = outcome
        self._library.retire({before[row] for row in pending if isinstance(outcomes[row], Label)})
        if done < count or not pending:
            self._runtime.progress(count, count)
        return self._prediction(outcomes, wanted.shape[1])

    def molden(self, positions: Floats) -> str:
        guides = self._guides(positions, *self._library.predecessors(positions[None]))
        try:
            with self._thread_limit():
                orbitals, energies, occupations = self._method.orbitals(Request(positions, guides=guides))
        except LabelError as failure:
            raise CalculationError(f"There are no orbitals to write ({failure}).") from None
        mole, text = self._method.place(positions), io.StringIO()
        molden.header(mole, text)
        molden.orbital_coeff(mole, text, orbitals, ene=energies, occ=occupations)
        return text.getvalue()

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _guides(self, positions: Floats, predecessor: Guide | None) -> tuple[Guide, ...]:
        return (predecessor,) if predecessor else self._library.nearest(positions, GUIDES_PER_GEOMETRY)

    def _choose_active_space(self, positions: Floats) -> None:
        """Give an empty library the first geometry that can be solved, so that the batch shares one space."""
        for row, geometry in enumerate(positions[:-1]):
            if self._method.n_active and not len(self._library):
                list(self._run({row: Request(geometry)}, positions, parallel=True))

    def _run(
        self, requests: dict[int, Request], positions: Floats, parallel: bool
    ) -> Iterator[tuple[int, Label | str]]:
        """One round. Its orbitals join the library at its end, in the order of the batch."""
        rows, solved = list(requests), {}
        for index, outcome in self._recall_or_attempt(list(requests.values()), parallel):
            if isinstance(outcome, Label) and outcome.orbitals is not None:
                solved[rows[index]] = outcome.orbitals
            yield rows[index], outcome
        if solved:
            order = sorted(solved)
            self._library.add(positions[order], np.array([solved[row] for row in order]))

    def _recall_or_attempt(self, requests: Sequence[Request], parallel: bool) -> Iterator[tuple[int, Label | str]]:
        new = []
        for index, request in enumerate(requests):
            if (recalled := self._journal.recall(request)) is None:
                new.append(index)
            else:
                self.recalled += 1
                yield index, recalled
        for index, outcome in self._attempt_all([requests[index] for index in new], parallel):
            if outcome == OUT_OF_MEMORY:  # no fault of the geometry: the job needs more
                raise MemoryError("A label did not fit in memory.")
            self._journal.add(requests[new[index]], outcome)
            self._runtime.checkpoints.stop_if_needed()
            yield new[index], outcome

    def _attempt_all(self, requests: Sequence[Request], parallel: bool) -> Iterator[tuple[int, Label | str]]:
        if parallel and self._runtime.cores > 1:
            self._pool = self._pool or WorkerPool(self._method, self._runtime.cores)
            yield from self._pool.attempt_all(requests)
            return
        for index, request in enumerate(requests):
            with self._thread_limit():
                outcome = self._method.attempt(request)
            yield index, outcome

    def _thread_limit(self) -> Any:
        threads = self._runtime.cores if self._method.n_functions >= THREADED_BASIS_SIZE else 1
        return self._thread_pools.limit(limits={"blas": 1, "openmp": threads})

    def _prediction(self, outcomes: Sequence[Label | str], n_gradients: int) -> Prediction:
        def stacked(name: str, *shape: int, dtype: type = float) -> Floats:
            values: Floats = np.full((len(outcomes), *shape), np.nan, dtype)
            for row, outcome in enumerate(outcomes):
                if isinstance(outcome, Label):
                    values[row] = getattr(outcome, name)
            return values

        n_atoms, n_pairs = self._method.molecule.n_atoms, count_pairs(self.n_states)
        found = Prediction(
            stacked("energies", self.n_states) * HARTREE,
            stacked("gradients", n_gradients, n_atoms, 3) * (HARTREE / BOHR),
            failures=[outcome if isinstance(outcome, str) else "" for outcome in outcomes],
        )
        if self._method.n_active:
            found.orbitals = stacked("orbitals", *self._orbital_shape, dtype=np.float32)
        if "couplings" in self.extras:
            found.couplings = stacked("couplings", n_pairs, n_atoms, 3) * (HARTREE / BOHR)
        if "oscillator_strengths" in self.extras:
            found.oscillator_strengths = stacked("oscillator_strengths", n_pairs)
        return found


def _geometry_failure(positions: Floats) -> str:
    if not np.isfinite(positions).all():
        return f"{BAD_GEOMETRY}: a position is not a finite number"
    closest = pair_distances(positions).min()
    return f"{BAD_GEOMETRY}: two atoms are {closest:.2f} Angstrom apart" if closest < CLOSEST_ATOMS else ""


def _differs(new: Request, old: Request) -> bool:
    return bool(new.guides) and (not old.guides or new.guides[0] is not old.guides[0])
