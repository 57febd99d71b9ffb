"""Chemical species as graphs: when two are the same, and what to call one."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from ase.formula import Formula
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.geometry import atom_pairs, measure, pair_distances
from aiida_msml.engine.records.molecule import BONDED_FRACTION, Molecule
from aiida_msml.engine.topology import atom_kinds, short_digest, smallest_ring

REACTANT = "reactant"
# A double bond is shorter than this many covalent bond lengths: 1.41 Angstrom for C=C, 1.37 for C=N.
DOUBLE_FRACTION = 0.93
# The numbers of neighbours with which an element can be the end of a double bond that has two isomers.
TRIGONAL = {5: (3,), 6: (3,), 7: (2, 3), 8: (2,), 14: (3,), 15: (2,)}
LEAST_BEND = np.radians(20)  # or an end with one substituent is linear, as in an azide
NAMED_BONDS = 4
LEAST_TRANS_RING = 7  # atoms. In a smaller ring a double bond has no trans isomer, and may be an aromatic one


class DoubleBond(NamedTuple):
    ends: tuple[int, int]
    substituents: tuple[list[int], list[int]]  # of each end, the heavier first

    @property
    def chain(self) -> tuple[int, ...]:
        return self.substituents[0][0], *self.ends, self.substituents[1][0]

    def has_isomers(self, kinds: list[str]) -> bool:
        return all(len({kinds[atom] for atom in side}) == len(side) for side in self.substituents)

    def cosines(self, coordinates: Floats) -> Floats:
        """Of the twist, for (atoms, 3, ...). From the line between an end's substituents, which a pyramid leaves be."""

        def dot(first: Floats, second: Floats) -> Floats:
            return np.asarray(np.einsum("x...,x...->...", first, second))

        axis = coordinates[self.ends[1]] - coordinates[self.ends[0]]
        arms = [
            coordinates[side[0]] - coordinates[[*side, end][1]]
            for end, side in zip(self.ends, self.substituents, strict=True)
        ]
        first, second = (arm - axis * (dot(arm, axis) / dot(axis, axis)) for arm in arms)
        return dot(first, second) / np.sqrt(dot(first, first) * dot(second, second) + 1e-12)


@dataclass(frozen=True)
class Species:
    key: str  # the same for the same molecule, whichever of its equivalent atoms have reacted
    name: str


class Reactant:
    """The bonds of the starting geometries, and their double bonds that have a cis and a trans isomer.

    A species differs from it by some `switches`: the pairs of atoms, and after them the double bonds. Those are
    taken from the reactant that it is `like`, if that has the same bonds: two samples can differ about a borderline
    one, and their species would then have different keys.
    """

    def __init__(self, molecule: Molecule, geometries: Floats, like: Reactant | None = None) -> None:
        self.molecule = molecule
        stretches = np.median([pair_distances(one) for one in geometries], axis=0) / molecule.bond_lengths
        self.bonded = stretches < BONDED_FRACTION
        self.bonds = squareform(self.bonded)
        self.kinds = atom_kinds(molecule, self.bonds)
        self.double_bonds: list[DoubleBond] = (
            like.double_bonds
            if like and like.molecule == molecule and np.array_equal(like.bonded, self.bonded)
            else [bond for bond in self._double_bonds(stretches, geometries) if bond.has_isomers(self.kinds)]
        )
        self.is_cis = [bool(np.median(bond.cosines(geometries.transpose(1, 2, 0))) > 0) for bond in self.double_bonds]

    def _double_bonds(self, stretches: Floats, geometries: Floats) -> list[DoubleBond]:
        """The shortest first, and one for each atom at the most."""
        found, taken, pairs = [], set[int](), np.transpose(atom_pairs(self.molecule.n_atoms))
        for a, b in pairs[np.argsort(stretches)[: (stretches < DOUBLE_FRACTION).sum()]].tolist():
            if taken.isdisjoint((a, b)) and min(self.molecule.numbers[a], self.molecule.numbers[b]) > 1:
                taken.update((a, b))
                sides = self._substituents(a, b, geometries), self._substituents(b, a, geometries)
                if all(sides) and not 0 < len(smallest_ring(self.bonds, a, b)) < LEAST_TRANS_RING:
                    found.append(DoubleBond((a, b), sides))
        return sorted(found)

    def _substituents(self, end: int, other: int, geometries: Floats) -> list[int]:
        """None, unless the atom can be an end of a double bond."""
        molecule, atoms = self.molecule, [atom for atom in np.flatnonzero(self.bonds[end]).tolist() if atom != other]
        if len(atoms) + 1 not in TRIGONAL.get(molecule.numbers[end], ()):
            return []
        if np.median(measure(geometries[:, [other, end, atoms[0]]])) > np.pi - LEAST_BEND:
            return []

        def weight(atom: int) -> tuple[Any, ...]:
            beyond = sorted(np.compress(self.bonds[atom], molecule.numbers).tolist(), reverse=True)
            return molecule.numbers[atom], round(molecule.masses[atom]), beyond, self.kinds[atom]

        return sorted(atoms, key=weight, reverse=True)

    def after(self, switches: tuple[int, ...]) -> Species:
        pairs, bonded = [switch for switch in switches if switch < len(self.bonded)], self.bonded.copy()
        bonded[pairs] ^= True
        bonds, symbols = squareform(bonded), self.molecule.symbols
        kinds = atom_kinds(self.molecule, bonds) if pairs else self.kinds
        isomerism, turned = [], []
        for switch, (bond, was_cis) in enumerate(zip(self.double_bonds, self.is_cis, strict=True), len(bonded)):
            ends = list(bond.ends)
            if np.array_equal(bonds[ends], self.bonds[ends]) and bond.has_isomers(kinds):
                form = "cis" if was_cis != (switch in switches) else "trans"
                isomerism.append((sorted(kinds[atom] for atom in bond.chain), form))
                if switch in switches:
                    turned.append("{} {}-{}={}-{}".format(form, *(f"{symbols[atom]}{atom}" for atom in bond.chain)))
        name = ", ".join([*self._changes(pairs), *turned]) or REACTANT
        if connected_components(bonds)[0] != connected_components(self.bonds)[0]:
            name = f"{self._fragments(bonds)}: {name}"
        return Species(short_digest((sorted(kinds), sorted(isomerism))), name)

    def _changes(self, pairs: list[int]) -> list[str]:
        changes = []
        for verb, was_bonded in (("broken", True), ("formed", False)):
            if names := [self.molecule.pair_name(pair) for pair in pairs if self.bonded[pair] == was_bonded]:
                changes.append(f"{' and '.join(names) if len(names) <= NAMED_BONDS else f'{len(names)} bonds'} {verb}")
        return changes

    def _fragments(self, bonds: Bools) -> str:
        count, owners = connected_components(bonds)
        parts = [np.compress(owners == part, self.molecule.symbols).tolist() for part in range(count)]
        formulas = Counter(Formula.from_list(part).format("hill") for part in sorted(parts, key=len, reverse=True))
        return " + ".join(formula if times == 1 else f"{times} {formula}" for formula, times in formulas.items())
