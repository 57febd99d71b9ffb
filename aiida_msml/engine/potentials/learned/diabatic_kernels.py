"""The eigenvalues and eigenvectors of a diabatic network's small matrices, one geometry at a time.

Jacobi's rotations need no memory of their own, and a single one solves two states.
"""

import math
from typing import NamedTuple

import numpy as np

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.lanes import part

MAX_SWEEPS = 30  # only a matrix with NaN takes them all
NEGLIGIBLE = 1e-10  # eV: far below what float32 networks resolve


class Head(NamedTuple):
    """For a network that is not diabatic, the matrix has no rows."""

    signs: Floats  # (sites, outputs)
    elements: Ints  # (gradients on offer, 2): the two states of each
    # Scratch memory.
    sums: Floats  # (geometries, outputs): the matrices' upper triangles
    matrix: Floats  # (size, size)
    states: Floats  # (geometries, size, components)


def make_head(signs: Floats, elements: Ints, size: int, geometries: int) -> Head:
    scratch = (np.zeros(shape) for shape in ((geometries, signs.shape[1]), (size, size), (geometries, size, size)))
    return Head(np.array(signs, order="C"), np.array(elements, np.int64, order="C"), *scratch)


@part
def _rotate_rows(values: Floats, first: int, second: int, cosine: float, sine: float) -> None:
    for column in range(values.shape[1]):
        one, other = values[first, column], values[second, column]
        values[first, column], values[second, column] = cosine * one - sine * other, sine * one + cosine * other


@part
def _sweep(matrix: Floats, states: Floats) -> bool:
    """Rotate each element beside the diagonal away in turn, and say whether any was left to."""
    turned = False
    for first in range(len(matrix)):
        for second in range(first + 1, len(matrix)):
            coupling, low, high = matrix[first, second], matrix[first, first], matrix[second, second]
            if abs(coupling) < NEGLIGIBLE:
                continue
            turned, half = True, (high - low) / 2
            tangent = coupling / (half + math.copysign(math.sqrt(half * half + coupling * coupling), half))
            cosine = 1 / math.sqrt(1 + tangent * tangent)
            _rotate_rows(states, first, second, cosine, tangent * cosine)
            _rotate_rows(matrix, first, second, cosine, tangent * cosine)
            matrix[first, first], matrix[second, second] = low - tangent * coupling, high + tangent * coupling
            matrix[first, second] = matrix[second, first] = 0
            for other in range(len(matrix)):
                matrix[other, first], matrix[other, second] = matrix[first, other], matrix[second, other]
    return turned


@part
def diagonalise(head: Head, energies: Floats) -> None:
    """Add the lowest eigenvalues of `head.sums` to `energies` (batch, states), and keep their `head.states`."""
    matrix, size = head.matrix, len(head.matrix)
    for geometry in range(len(energies)):
        states, output = head.states[geometry], 0
        for row in range(size):
            for column in range(row, size):
                matrix[row, column] = matrix[column, row] = head.sums[geometry, output]
                states[row, column] = states[column, row] = row == column
                output += 1
        for _ in range(MAX_SWEEPS):
            if not _sweep(matrix, states):
                break
        for state in range(energies.shape[1]):
            for other in range(state + 1, size):
                if matrix[other, other] < matrix[state, state]:
                    matrix[state, state], matrix[other, other] = matrix[other, other], matrix[state, state]
                    _rotate_rows(states, state, other, 0.0, 1.0)
            energies[geometry, state] += matrix[state, state]
