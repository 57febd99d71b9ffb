"""A molecule as a graph: its bonds, and which of its atoms are equivalent."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import squareform

from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.geometry import pair_distances
from aiida_msml.engine.records.molecule import BONDED_FRACTION, Molecule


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


def atom_classes(molecule: Molecule, bonds: Bools) -> list[int]:
    """A number for each atom, which it shares with those that see the same atoms at each count of bonds.

    Unlike `symmetric_images`, this stays quick however many symmetries there are.
    """
    steps, classes = shortest_path(bonds, unweighted=True).tolist(), list(molecule.numbers)
    while True:
        views = [tuple(sorted(zip(row, classes, strict=True))) for row in steps]
        numbers = {view: number for number, view in enumerate(dict.fromkeys(views))}
        if len(numbers) == len(set(classes)):
            return [numbers[view] for view in views]
        classes = [numbers[view] for view in views]
