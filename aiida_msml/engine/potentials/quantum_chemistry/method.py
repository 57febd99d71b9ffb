"""What a quantum-chemical method does for one geometry."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from pyscf import gto

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.potentials.failures import CRASHED, LabelError
from aiida_msml.engine.potentials.quantum_chemistry.basis import load_basis
from aiida_msml.engine.records.frames import Extra
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.units import BOHR

OUT_OF_MEMORY = "out of memory"  # in place of a label; it ends the job, and is no geometry's failure


@dataclass(frozen=True, eq=False)
class Guide:
    """A solved geometry."""

    positions: Floats
    orbitals: Floats  # (basis functions, active orbitals)


@dataclass(frozen=True)
class Request:
    positions: Floats
    gradient_states: tuple[int, ...] = ()
    guides: tuple[Guide, ...] = ()  # nearest first
    extras: tuple[Extra, ...] = ()


@dataclass(frozen=True)
class Label:
    energies: Floats  # (states,)
    gradients: Floats  # (states asked for, atoms, 3)
    orbitals: Floats | None = None
    couplings: Floats | None = None  # (pairs of states, atoms, 3)
    oscillator_strengths: Floats | None = None  # (pairs of states,)


def oscillator_strengths(energies: Floats, dipoles: Floats) -> Floats:
    """In the length gauge, from the transition dipoles (pairs of states, 3) in atomic units."""
    lower, upper = np.triu_indices(len(energies), 1)
    return np.asarray(2 / 3 * abs(energies[upper] - energies[lower]) * (dipoles**2).sum(axis=1))


class Method(ABC):
    """Holds no results, so a request gives the same label in any process. Building one checks its input."""

    n_active = 0  # orbitals that are carried from one geometry to the next

    def __init__(self, molecule: Molecule, basis: str, n_states: int) -> None:
        self.molecule, self.n_states = molecule, n_states
        self.shells = load_basis(basis, molecule)
        # Atoms too far apart to overlap, for whatever does not depend on the geometry.
        self.separated = self._build([(100.0 * atom, 0.0, 0.0) for atom in range(molecule.n_atoms)])
        self.n_functions = int(self.separated.nao)

    def _build(self, bohr: list[tuple[float, float, float]]) -> gto.Mole:
        return gto.M(
            atom=list(zip(self.molecule.symbols, bohr, strict=True)),
            unit="Bohr",
            basis=self.shells,
            charge=self.molecule.charge,
            spin=self.molecule.multiplicity - 1,
            verbose=0,
            dump_input=False,
            parse_arg=False,
        )

    def place(self, positions: Floats) -> gto.Mole:
        return self._build((positions / BOHR).tolist())

    @abstractmethod
    def label(self, request: Request) -> Label:
        """Raises `LabelError` once every way has been tried."""

    @abstractmethod
    def orbitals(self, request: Request) -> tuple[Floats, Floats, Floats]:
        """All converged orbitals, with their energies and occupations."""

    def attempt(self, request: Request) -> Label | str:
        """The label, or why there is none."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return self.label(request)
        except LabelError as failure:
            return str(failure)
        except MemoryError:
            return OUT_OF_MEMORY
        except Exception as error:  # whatever one geometry does, the others still deserve their labels
            return f"{CRASHED}: {type(error).__name__} {' '.join(str(error).split()):.100}"
