"""What a molecule is, apart from its geometry."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from ase.data import atomic_masses_common, chemical_symbols, covalent_radii
from ase.formula import Formula

from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.geometry import atom_pairs, pair_distances

MAX_ATOMS = 500
MAX_STATES = 32
# Atoms overlap when they are closer than this share of their covalent bond length.
OVERLAP_FRACTION = 0.5
# Atoms are bonded when they are closer than this many covalent bond lengths.
BONDED_FRACTION = 1.35

Chain = tuple[int, ...]  # atoms in a row, such as the two, three or four of a distance, an angle or a dihedral


@dataclass(frozen=True)
class Molecule:
    """Elements in order, with charge, spin multiplicity and masses (default: the commonest isotopes)."""

    numbers: tuple[int, ...]
    charge: int = 0
    multiplicity: int = 1
    masses: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not 2 <= len(self.numbers) <= MAX_ATOMS:
            raise InputError(f"A molecule needs 2 to {MAX_ATOMS} atoms, but this has {len(self.numbers)}.")
        numbers = tuple(int(number) for number in self.numbers)
        masses = self.masses if len(self.masses) else atomic_masses_common[list(numbers)]
        object.__setattr__(self, "numbers", numbers)
        object.__setattr__(self, "masses", tuple(float(mass) for mass in masses))

    @property
    def n_atoms(self) -> int:
        return len(self.numbers)

    @property
    def n_electrons(self) -> int:
        return sum(self.numbers) - self.charge

    @property
    def symbols(self) -> list[str]:
        return [chemical_symbols[number] for number in self.numbers]

    @property
    def formula(self) -> str:
        return str(Formula.from_list(self.symbols).format("hill"))

    @property
    def bond_lengths(self) -> Floats:
        """The sum of covalent radii of every pair of atoms."""
        radii = covalent_radii[list(self.numbers)]
        first, second = atom_pairs(self.n_atoms)
        return np.asarray(radii[first] + radii[second])

    def with_masses(self, masses: Mapping[int, float], source: str) -> Self:
        """With these isotopes, in amu by atom index."""
        if not all(0 <= atom < self.n_atoms for atom in masses):
            raise InputError(f"`masses` names an atom that {source} lacks: use 0 to {self.n_atoms - 1}.")
        return replace(self, masses=tuple(masses.get(atom, mass) for atom, mass in enumerate(self.masses)))

    def pair_name(self, pair: int) -> str:
        """Such as `C0-N1`, for an index into `pair_distances`."""
        return self.chain_name(int(atoms[pair]) for atoms in atom_pairs(self.n_atoms))

    def chain_name(self, atoms: Iterable[int]) -> str:
        return "-".join(f"{chemical_symbols[self.numbers[atom]]}{atom}" for atom in atoms)

    def overlapping(self, positions: Floats) -> Bools:
        """Which of the geometries (..., atoms, 3) have overlapping atoms."""
        return np.asarray((pair_distances(positions) < OVERLAP_FRACTION * self.bond_lengths).any(axis=-1))

    def closest_pair(self, positions: Floats) -> tuple[str, float]:
        """The name and the distance of the pair in one geometry that is shortest against its bond length."""
        distances = pair_distances(positions)
        pair = int(np.argmin(distances / self.bond_lengths))
        return self.pair_name(pair), float(distances[pair])

    def check_electrons(self) -> None:
        unpaired = self.multiplicity - 1
        if self.n_electrons < max(unpaired, 1) or (self.n_electrons - unpaired) % 2:
            raise InputError(
                f"{self.formula} with charge {self.charge} has {self.n_electrons} electrons, which cannot "
                f"have multiplicity {self.multiplicity}: change the charge (`--charge`) or the multiplicity."
            )

    def check_overlap(self, positions: Floats, where: str) -> None:
        """Refuse one geometry whose atoms overlap or are not finite."""
        if not np.isfinite(positions).all():
            raise InputError(f"A position in {where} is not a finite number: correct it.")
        if self.overlapping(positions):
            pair, distance = self.closest_pair(positions)
            raise InputError(
                f"Atoms {pair} in {where} overlap ({distance:.2f} Angstrom apart): "
                "move them apart, and give positions in Angstrom."
            )

    def check_start(self, positions: Floats, where: str) -> None:
        self.check_overlap(positions, where)
        self.check_bonded(positions, where)

    def check_bonded(self, positions: Floats, where: str) -> None:
        """Refuse geometries (..., atoms, 3) of which none has any bond, as happens in Bohr."""
        if (pair_distances(positions) > BONDED_FRACTION * self.bond_lengths).all():
            raise InputError(f"No two atoms in {where} are bonded: give positions in Angstrom, not Bohr.")
