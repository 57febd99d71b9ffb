"""A molecule as a graph: its bonds, and which of its atoms are equivalent."""

import hashlib
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import squareform

from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.geometry import pair_distances
from aiida_msml.engine.records.molecule import BONDED_FRACTION, Chain, Molecule


def connected_bonds(molecule: Molecule, positions: Floats) -> Bools:
    """Which pairs of one geometry are bonded, or are the shortest links that join the fragments."""
    stretches = pair_distances(positions) / molecule.bond_lengths
    tree = minimum_spanning_tree(squareform(stretches)).toarray()
    return np.asarray((stretches < BONDED_FRACTION) | (squareform(tree + tree.T) > 0))


def twin_groups(molecule: Molecule, bonds: Bools) -> list[list[int]]:
    """The atoms, grouped by their element and their neighbours. `bonds` is (atoms, atoms)."""
    groups: dict[tuple[int, bytes], list[int]] = {}
    for atom, number in enumerate(molecule.numbers):
        groups.setdefault((number, bonds[atom].tobytes()), []).append(atom)
    return list(groups.values())


def symmetric_images(molecule: Molecule, bonds: Bools, twins: list[list[int]]) -> Iterator[list[int]]:
    """The renumberings that keep the bonds, and the order within each group of twins."""
    leaders = [group[0] for group in twins]
    steps = shortest_path(bonds, unweighted=True)[np.ix_(leaders, leaders)]
    kinds = [(molecule.numbers[group[0]], len(group)) for group in twins]
    surroundings = [sorted(zip(row.tolist(), kinds, strict=True)) for row in steps]

    def extend(targets: list[int]) -> Iterator[list[int]]:
        if (group := len(targets)) == len(twins):
            moved = np.concatenate([twins[target] for target in targets])
            yield moved[np.argsort(np.concatenate(twins))].tolist()
            return
        for target, seen in enumerate(surroundings):
            if seen == surroundings[group] and np.array_equal(steps[target, targets], steps[group, :group]):
                yield from extend([*targets, target])

    return extend([])


def short_digest(value: Any) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest()


def atom_kinds(molecule: Molecule, bonds: Bools) -> list[str]:
    """A name for each atom that no renumbering changes, and that equivalent atoms share. `bonds` is (atoms, atoms)."""
    steps = shortest_path(bonds, unweighted=True).tolist()
    kinds = [f"{number} {mass:.0f}" for number, mass in zip(molecule.numbers, molecule.masses, strict=True)]
    for _ in range(2):
        kinds = [short_digest(sorted(zip(row, kinds, strict=True))) for row in steps]
    return kinds


def bonded_chains(bonds: Bools) -> tuple[list[Chain], list[Chain], list[Chain]]:
    """The atoms of every bond, of every angle between two bonds, and of every dihedral along three."""
    around = [np.flatnonzero(row).tolist() for row in bonds]
    pairs: list[Chain] = [(a, b) for a, others in enumerate(around) for b in others if a < b]
    return (
        pairs,
        [(a, b, c) for b, others in enumerate(around) for a, c in combinations(others, 2)],
        [(a, b, c, d) for b, c in pairs for a in around[b] for d in around[c] if len({a, b, c, d}) == 4],
    )


def smallest_ring(bonds: Bools, first: int, last: int) -> Chain:
    """Through the bond between these atoms, in order. It is empty if there is none."""
    opened = bonds.copy()
    opened[first, last] = opened[last, first] = False
    steps, before = shortest_path(opened, unweighted=True, indices=first, return_predecessors=True)
    ring = [last] if np.isfinite(steps[last]) else []
    while ring and ring[-1] != first:
        ring.append(int(before[ring[-1]]))
    return tuple(ring[::-1])
