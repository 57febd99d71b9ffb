"""The inverse-distance descriptor and its two Jacobian products, in float64, one geometry at a time.

Every column is a polynomial in v = 1/r - centre. Each factor of each of its products is one entry of a table, whose
partial derivative is the product of the other factors. By Euler's theorem, those also give the polynomial's value.
"""

from typing import NamedTuple

import numpy as np

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.geometry import atom_pairs
from aiida_msml.engine.lanes import kernel, part
from aiida_msml.engine.records.distance_terms import MAX_DEGREE, DistanceTerms, renumbered_pairs


class Table(NamedTuple):
    """Indices are unsigned, which spares the kernels the test for negative ones."""

    atoms: Ints  # (pairs, 2)
    centres: Floats  # (pairs,)
    starts: Ints  # (images * columns + 1,): where each column's entries start
    entries: Ints  # (entries, 3): the pair, and the other two factors; one past the last pair stands for 1
    factors: Floats  # (entries,)
    shares: Floats  # (entries,): one over the product's degree


class Workspace(NamedTuple):
    values: Floats  # (pairs + 1,): v, and then 1
    slopes: Floats  # (pairs, 3): the gradient of v by the pair's first atom
    partials: Floats  # (entries,)
    by_pair: Floats  # (pairs,)


def tabulate(terms: DistanceTerms) -> Table:
    ones = [len(terms.centres)] * MAX_DEGREE
    starts, entries, factors, shares = [0], [], [], []
    for image in terms.images:
        renumbered = renumbered_pairs(image).tolist()
        for column in terms.columns:
            for product in column.products:
                pairs = [renumbered[pair] for pair in product]
                for pair in sorted(set(pairs)):
                    others = pairs.copy()
                    others.remove(pair)
                    entries.append([pair, *others, *ones][:MAX_DEGREE])
                    factors.append(column.factor * pairs.count(pair))
                    shares.append(1 / len(pairs))
            starts.append(len(entries))
    return Table(
        atoms=np.column_stack(atom_pairs(len(terms.symbols))).astype(np.uint32),
        centres=np.array(terms.centres),
        starts=np.array(starts, np.uint32),
        entries=np.array(entries, np.uint32),
        factors=np.array(factors),
        shares=np.array(shares),
    )


def make_workspace(table: Table) -> Workspace:
    pairs = len(table.centres)
    return Workspace(np.ones(pairs + 1), np.zeros((pairs, 3)), np.zeros(len(table.entries)), np.zeros(pairs))


@part
def _linearise(table: Table, work: Workspace, positions: Floats) -> None:
    for pair in range(len(table.atoms)):
        first, second = table.atoms[pair, 0], table.atoms[pair, 1]
        square = 0.0
        for axis in range(3):
            work.slopes[pair, axis] = positions[second, axis] - positions[first, axis]
            square += work.slopes[pair, axis] ** 2
        inverse = 1 / np.sqrt(square)
        work.values[pair] = inverse - table.centres[pair]
        for axis in range(3):
            work.slopes[pair, axis] *= inverse * inverse * inverse
    for entry in range(len(table.entries)):
        others = work.values[table.entries[entry, 1]] * work.values[table.entries[entry, 2]]
        work.partials[entry] = table.factors[entry] * others


@part
def _push(table: Table, work: Workspace, changes: Floats, out: Floats, row: int) -> None:
    """out[:, row] = the columns' changes, for these changes of v."""
    images, _, length = out.shape
    for image in range(images):
        for column in range(length):
            place, total = image * length + column, 0.0
            for entry in range(table.starts[place], table.starts[place + 1]):
                total += work.partials[entry] * changes[table.entries[entry, 0]]
            out[image, row, column] = total


@kernel
def describe(table: Table, work: Workspace, positions: Floats, out: Floats) -> None:
    """positions (batch, atoms, 3) -> out (images, at least batch, columns)."""
    for row in range(len(positions)):
        _linearise(table, work, positions[row])
        for entry in range(len(table.entries)):
            work.partials[entry] *= table.shares[entry]
        _push(table, work, work.values, out, row)


@kernel
def pull_back(table: Table, work: Workspace, positions: Floats, weights: Floats, out: Floats) -> None:
    """weights (sets, images, at least batch, columns) -> the gradients of weights . columns (batch, sets, atoms, 3)."""
    _, images, _, length = weights.shape
    for row in range(len(positions)):
        _linearise(table, work, positions[row])
        for group in range(out.shape[1]):
            work.by_pair.fill(0)
            for image in range(images):
                for column in range(length):
                    place, weight = image * length + column, weights[group, image, row, column]
                    for entry in range(table.starts[place], table.starts[place + 1]):
                        work.by_pair[table.entries[entry, 0]] += work.partials[entry] * weight
            for atom in range(out.shape[2]):
                for axis in range(3):
                    out[row, group, atom, axis] = 0
            for pair in range(len(table.atoms)):
                for axis in range(3):
                    pull = work.by_pair[pair] * work.slopes[pair, axis]
                    out[row, group, table.atoms[pair, 0], axis] += pull
                    out[row, group, table.atoms[pair, 1], axis] -= pull


@kernel
def push_forward(table: Table, work: Workspace, positions: Floats, moves: Floats, out: Floats) -> None:
    """The transpose of `pull_back`: moves (batch, sets, atoms, 3) -> out (sets, images, batch, columns)."""
    for row in range(len(positions)):
        _linearise(table, work, positions[row])
        for group in range(moves.shape[1]):
            for pair in range(len(table.atoms)):
                first, second, change = table.atoms[pair, 0], table.atoms[pair, 1], 0.0
                for axis in range(3):
                    change += work.slopes[pair, axis] * (
                        moves[row, group, first, axis] - moves[row, group, second, axis]
                    )
                work.by_pair[pair] = change
            _push(table, work, work.by_pair, out[group], row)
