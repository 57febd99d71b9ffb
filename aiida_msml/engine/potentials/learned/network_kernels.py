"""The networks of all atoms on the CPU, in blocks of rows that stay in the cache.

The matrix product is our own: with weights packed once, it beats BLAS, which packs them at every call.
"""

from typing import NamedTuple

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.lanes import LANES, add_lanes, kernel, load, load_one, part, spread, store
from aiida_msml.engine.potentials.learned.activations import activate_lanes
from aiida_msml.engine.potentials.learned.diabatic_kernels import Head, diagonalise

TILE_ROWS = 6  # six rows of sums fill twelve of the sixteen AVX2 registers
BLOCK_ROWS = 16 * TILE_ROWS
# Columns of `Networks.starts`.
FORWARD, BACKWARD, BIAS = 0, 1, 2


class Networks(NamedTuple):
    activation: int
    widths: Ints  # of the descriptor and the hidden layers, each padded to whole lanes
    shares_first_product: bool  # among the states
    shares_hidden_layers: bool
    spans: Ints  # (elements present, 2): each one's range among the sorted atoms
    starts: Ints  # (elements present, outputs, layers, 3): offsets into `values`
    values: Floats  # matrices as (outputs / LANES, inputs, LANES); biases; the output layer's vector
    head: Head
    # Scratch memory, of rows as wide as the widest layer.
    first_product: Floats
    sums: Floats
    signals: Floats
    slopes: Floats  # (hidden layers, rows, width); a diabatic network keeps those of all blocks
    owners: Ints  # (rows, 2): the atom and the geometry of each row
    chosen: Ints  # (rows, 3): the row, the state and the slot of each gradient that is wanted


@part
def _multiply_one(rows: Floats, depth: int, matrix: Floats, width: int, out: Floats) -> None:
    """One row waits for memory, not for arithmetic, so it reads four panels at once. Its sums are `_multiply`'s."""
    last = width - LANES
    for first in range(0, width, 4 * LANES):
        second, third, fourth = min(first + LANES, last), min(first + 2 * LANES, last), min(first + 3 * LANES, last)
        a = b = c = d = spread(0.0)
        for index in range(depth):
            value = load_one(rows, (0, index))
            a += load(matrix, first * depth + index * LANES) * value
            b += load(matrix, second * depth + index * LANES) * value
            c += load(matrix, third * depth + index * LANES) * value
            d += load(matrix, fourth * depth + index * LANES) * value
        store(out, (0, first), a)
        store(out, (0, second), b)
        store(out, (0, third), c)
        store(out, (0, fourth), d)


@part
def _multiply(rows: Floats, count: int, depth: int, matrix: Floats, width: int, out: Floats) -> None:
    """out[:count, :width] = rows[:count, :depth] @ matrix, with `count` rounded up to whole tiles."""
    if count == 1:
        _multiply_one(rows, depth, matrix, width, out)
        return
    for column in range(0, width, LANES):
        for row in range(0, count, TILE_ROWS):
            a = b = c = d = e = f = spread(0.0)
            for index in range(depth):
                weights = load(matrix, column * depth + index * LANES)
                a += weights * load_one(rows, (row, index))
                b += weights * load_one(rows, (row + 1, index))
                c += weights * load_one(rows, (row + 2, index))
                d += weights * load_one(rows, (row + 3, index))
                e += weights * load_one(rows, (row + 4, index))
                f += weights * load_one(rows, (row + 5, index))
            store(out, (row, column), a)
            store(out, (row + 1, column), b)
            store(out, (row + 2, column), c)
            store(out, (row + 3, column), d)
            store(out, (row + 4, column), e)
            store(out, (row + 5, column), f)


@part
def _forward(nets: Networks, starts: Ints, count: int, kept_at: int) -> None:
    """From `first_product` to the last hidden layer's `signals`, leaving the slopes for `_backward`."""
    sums, hidden = nets.first_product, len(nets.widths) - 1
    for layer in range(hidden):
        width, bias = nets.widths[layer + 1], starts[layer, BIAS]
        if layer:
            sums = nets.sums
            _multiply(nets.signals, count, nets.widths[layer], nets.values[starts[layer, FORWARD] :], width, sums)
        for row in range(count):
            for column in range(0, width, LANES):
                z = load(sums, (row, column)) + load(nets.values, bias + column)
                value, slope, _ = activate_lanes(nets.activation, z)
                store(nets.signals, (row, column), value)
                store(nets.slopes, (layer, kept_at + row, column), slope)


@part
def _add_outputs(nets: Networks, starts: Ints, count: int, output: int, sums: Floats) -> None:
    hidden = len(nets.widths) - 1
    for row in range(count):
        total = spread(0.0)
        for column in range(0, nets.widths[hidden], LANES):
            total += load(nets.signals, (row, column)) * load(nets.values, starts[hidden, FORWARD] + column)
        sign = nets.head.signs[nets.owners[row, 0], output]
        sums[nets.owners[row, 1], output] += sign * (add_lanes(total) + nets.values[starts[hidden, BIAS]])


@part
def _copy(source: Floats, target: Floats, length: int) -> None:
    for column in range(length):
        target[column] = source[column]


@part
def _mix(nets: Networks, starts: Ints, row: int) -> None:
    """Start a row's way back from <left|H|right>: the outputs' vectors, each weighted by the two states' components."""
    head, hidden, source, element = nets.head, len(nets.widths) - 1, nets.chosen[row, 0], nets.chosen[row, 1]
    signs, states = head.signs[nets.owners[source, 0]], head.states[nets.owners[source, 1]]
    left, right, output = states[head.elements[element, 0]], states[head.elements[element, 1]], 0
    for first in range(len(left)):
        for second in range(first, len(left)):
            weight = signs[output] * (left[first] * right[second] + (first != second) * left[second] * right[first])
            for column in range(0, nets.widths[hidden], LANES):
                before = load(nets.sums, (row, column)) if output else spread(0.0)
                vector = load(nets.values, starts[output, hidden, FORWARD] + column)
                store(nets.sums, (row, column), before + weight * vector)
            output += 1


@part
def _backward(nets: Networks, starts: Ints, count: int, kept_at: int, out: Floats) -> None:
    """The derivatives of the chosen outputs by their descriptors. They must share their hidden layers."""
    hidden = len(nets.widths) - 1
    for row in range(count):
        if len(nets.head.matrix):
            _mix(nets, starts, row)
            continue
        vector = starts[nets.chosen[row, 1], hidden, FORWARD]
        for column in range(0, nets.widths[hidden], LANES):
            store(nets.sums, (row, column), load(nets.values, vector + column))
    for layer in range(hidden - 1, -1, -1):
        width, matrix = nets.widths[layer + 1], nets.values[starts[nets.chosen[0, 1], layer, BACKWARD] :]
        for row in range(count):
            source = kept_at + nets.chosen[row, 0]
            for column in range(0, width, LANES):
                slope = load(nets.slopes, (layer, source, column))
                store(nets.signals, (row, column), load(nets.sums, (row, column)) * slope)
        _multiply(nets.signals, count, width, matrix, nets.widths[layer], nets.sums)
    for row in range(count):
        source, slot = nets.chosen[row, 0], nets.chosen[row, 2]
        _copy(nets.sums[row], out[slot, nets.owners[source, 0], nets.owners[source, 1]], out.shape[3])


@part
def _gradients(
    nets: Networks, starts: Ints, count: int, kept_at: int, first: int, stop: int, wanted: Ints, out: Floats
) -> None:
    """Those that are wanted of the states from `first` to `stop`, a block at a time."""
    slots, place = wanted.shape[1], 0
    while place < count * slots:
        chosen = 0
        while place < count * slots and chosen < BLOCK_ROWS:
            row, slot = divmod(place, slots)
            state = wanted[nets.owners[row, 1], slot]
            if first <= state < stop:
                nets.chosen[chosen, 0], nets.chosen[chosen, 1], nets.chosen[chosen, 2] = row, state, slot
                chosen += 1
            place += 1
        if chosen:
            _backward(nets, starts, chosen, kept_at, out)


@part
def _run_blocks(
    nets: Networks, descriptors: Floats, wanted: Ints, sums: Floats, out: Floats, forward: bool, backward: bool
) -> None:
    batch, outputs, length = len(sums), sums.shape[1], descriptors.shape[2]
    together = outputs if nets.shares_hidden_layers else 1
    for present in range(len(nets.spans)):
        end = nets.spans[present, 1] * batch
        for block in range(nets.spans[present, 0] * batch, end, BLOCK_ROWS):
            count, kept_at = min(BLOCK_ROWS, end - block), block if len(nets.head.matrix) else 0
            for row in range(count):
                nets.owners[row, 0], nets.owners[row, 1] = divmod(block + row, batch)
            for first in range(0, outputs, together):
                starts = nets.starts[present, first]
                if forward and (first == 0 or not nets.shares_first_product):
                    for row in range(count):
                        _copy(descriptors[nets.owners[row, 0], nets.owners[row, 1]], nets.signals[row], length)
                    matrix = nets.values[starts[0, FORWARD] :]
                    _multiply(nets.signals, count, length, matrix, nets.widths[1], nets.first_product)
                if forward:
                    _forward(nets, starts, count, kept_at)
                    for output in range(first, first + together):
                        _add_outputs(nets, nets.starts[present, output], count, output, sums)
                if backward:
                    _gradients(nets, nets.starts[present], count, kept_at, first, first + together, wanted, out)


@kernel
def run_networks(nets: Networks, descriptors: Floats, wanted: Ints, energies: Floats, out: Floats) -> None:
    """Add all atoms' outputs to `energies` (batch, states), and give the wanted states' derivatives.

    descriptors (atoms, at least batch, length), wanted (batch, k) -> out (k, atoms, at least batch, length).
    A diabatic network goes through its blocks twice, since the way back needs the eigenvectors of all atoms' sum.
    """
    diabatic, sums = len(nets.head.matrix) > 0, energies
    if diabatic:
        sums = nets.head.sums[: len(energies)]
        sums.fill(0)
    for turn in range(1 + diabatic):
        if turn:
            diagonalise(nets.head, energies)
        _run_blocks(nets, descriptors, wanted, sums, out, turn == 0, turn == 1 or not diabatic)
