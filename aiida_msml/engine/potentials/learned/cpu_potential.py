"""A learned model on one CPU thread, without torch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.extending import overload

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.lanes import LANES, aligned_zeros, kernel
from aiida_msml.engine.potentials.learned import descriptor_kernels, distance_kernels
from aiida_msml.engine.potentials.learned.activations import ACTIVATIONS
from aiida_msml.engine.potentials.learned.descriptor import Descriptor, make_descriptor
from aiida_msml.engine.potentials.learned.diabatic_kernels import make_head
from aiida_msml.engine.potentials.learned.model_potential import Evaluator, ModelPotential, Request
from aiida_msml.engine.potentials.learned.network import split_layer
from aiida_msml.engine.potentials.learned.network_kernels import BLOCK_ROWS, Networks, run_networks
from aiida_msml.engine.records.model import Model
from aiida_msml.engine.records.molecule import Molecule


class CpuPotential(ModelPotential):
    """An instance serves one thread. A geometry's result does not depend on the rest of its batch."""

    def _evaluator(self, models: Sequence[Model], request: Request) -> Evaluator:
        return _CpuEvaluator(models, self._molecule, request)


class _CpuEvaluator:
    def __init__(self, models: Sequence[Model], molecule: Molecule, request: Request) -> None:
        self._descriptor = descriptor = make_descriptor(models[0].card, molecule.symbols)
        networks = [_pack(each, request, descriptor) for each in models]
        self._model = descriptor.constants, networks[0], networks[-1], np.array(request.offsets)
        self._models, self._outputs, self._shape = len(models), request.outputs, (molecule.n_atoms, 3)
        self._descriptors = aligned_zeros(descriptor.sites, descriptor.chunk, descriptor.length)
        self._weights = aligned_zeros(0, *self._descriptors.shape)

    def __call__(self, positions: Floats, wanted: Ints) -> tuple[Floats, Floats]:
        positions, wanted = np.ascontiguousarray(positions, np.float64), np.ascontiguousarray(wanted, np.int64)
        batch, sets = wanted.shape
        if positions.shape != (batch, *self._shape):
            raise ValueError(f"Expected positions of shape {(batch, *self._shape)}, not {positions.shape}.")
        if sets > len(self._weights):
            self._weights = aligned_zeros(sets, *self._descriptors.shape)
        outputs, gradients = np.empty((self._models, batch, self._outputs)), np.empty((batch, sets, *self._shape))
        scratch = self._descriptor.workspace(sets), self._descriptors, self._weights
        _evaluate(*self._model, *scratch, positions, wanted, outputs, gradients)
        return outputs, gradients


def _of_either_descriptor(name: str) -> Callable[..., None]:
    """A function for kernels, which numba resolves to one descriptor's kernel by the type of the constants."""

    def placeholder(constants: Any, *arguments: Any) -> None:
        raise TypeError("Only kernels can call this.")

    @overload(placeholder)
    def resolve(constants: Any, *arguments: Any) -> Callable[..., None]:
        is_table = constants.instance_class is distance_kernels.Table
        chosen = getattr(distance_kernels if is_table else descriptor_kernels, name)

        def call(constants: Any, *arguments: Any) -> None:
            chosen(constants, *arguments)

        return call

    return placeholder


describe, pull_back = map(_of_either_descriptor, ("describe", "pull_back"))


@kernel
def _evaluate(
    constants: Any,
    main: Networks,
    auxiliary: Networks,
    offsets: Floats,
    work: Any,
    descriptors: Floats,
    weights: Floats,
    positions: Floats,
    wanted: Ints,
    energies: Floats,
    gradients: Floats,
) -> None:
    for state in wanted.flat:
        if not 0 <= state < len(main.head.elements):
            raise ValueError("A gradient was asked of a state that the model does not have.")
    for index in range(len(offsets)):
        energies[index].fill(offsets[index])
    chunk = descriptors.shape[1]
    no_gradients = np.empty((chunk, 0), np.int64)
    for start in range(0, len(positions), chunk):
        end = start + chunk
        describe(constants, work, positions[start:end], descriptors)
        run_networks(main, descriptors, wanted[start:end], energies[0, start:end], weights)
        if len(offsets) > 1:
            run_networks(auxiliary, descriptors, no_gradients, energies[1, start:end], weights)
        if wanted.shape[1]:
            pull_back(constants, work, positions[start:end], weights, gradients[start:end])
    # An atom at NaN is in nobody's range, and so would pass for an isolated atom.
    for row in range(len(positions)):
        total = 0.0
        for value in positions[row].flat:
            total += value
        if not np.isfinite(total + energies[0, row, 0]):
            gradients[row].fill(np.nan)
            for index in range(len(offsets)):
                energies[index, row].fill(np.nan)


def _padded(values: Floats, *shape: int) -> Floats:
    return np.pad(values, [(0, size - present) for size, present in zip(shape, values.shape, strict=True)])


def _panels(matrix: Floats) -> Floats:
    return matrix.reshape(len(matrix), -1, LANES).swapaxes(0, 1)


def _pack(model: Model, request: Request, descriptor: Descriptor) -> Networks:
    """Lay the weights out in the order in which the kernels read them. States share what is equal."""
    card, quantity = model.card, request.quantity
    network, size = card.network_for(quantity), card.matrix_size(quantity)
    signs = card.output_signs() if size else np.ones((1, request.outputs))
    outputs = signs.shape[1]
    sizes = [descriptor.length, *network.hidden]
    widths = [each + -each % LANES for each in sizes]
    places: dict[bytes, int] = {}
    length = 0

    def place(values: Floats) -> int:
        nonlocal length
        content = _padded(values.ravel(), values.size + -values.size % LANES).astype(np.float32).tobytes()
        if content not in places:
            places[content], length = length, length + len(content) // 4
        return places[content]

    def place_layer(depth: int, weights: Floats, bias: Floats) -> tuple[int, int, int]:
        if depth == len(sizes) - 1:
            return place(weights), 0, place(bias)
        padded = _padded(weights, widths[depth], widths[depth + 1])
        forward = padded if depth else padded[: sizes[0]]
        return place(_panels(forward)), place(_panels(padded.T)), place(bias)

    starts = np.empty((len(descriptor.spans), outputs, len(sizes), 3), np.int64)
    for present, element in enumerate(descriptor.spans):
        for depth, matrix in enumerate(model.layers_for(quantity)[element]):
            if size and depth == len(sizes) - 1:
                matrix = matrix.swapaxes(0, 2)  # a variant for each output
            weights, biases = split_layer(matrix, sizes[depth], np.arange(outputs, dtype=np.float32))
            for state in range(min(len(biases), outputs)):
                starts[present, state:, depth] = place_layer(depth, weights[state % len(weights)], biases[state])
    values = aligned_zeros(length)
    values[:] = np.frombuffer(b"".join(places), np.float32)
    # An odd number of cache lines per row keeps a column's entries from competing for one cache set.
    rows = BLOCK_ROWS, max(widths) | 16
    return Networks(
        activation=ACTIVATIONS.index(network.activation),
        widths=np.array(widths),
        shares_first_product=network.kind != "single-state",
        shares_hidden_layers=network.kind in ("multi-output", "diabatic"),
        spans=np.array([(span.start, span.stop) for span in descriptor.spans.values()]),
        starts=starts,
        values=values,
        head=make_head(np.broadcast_to(signs, (descriptor.sites, outputs)), request.elements, size, descriptor.chunk),
        first_product=aligned_zeros(*rows),
        sums=aligned_zeros(*rows),
        signals=aligned_zeros(*rows),
        slopes=aligned_zeros(len(sizes) - 1, descriptor.sites * descriptor.chunk if size else BLOCK_ROWS, rows[1]),
        owners=np.zeros((BLOCK_ROWS, 2), np.int64),
        chosen=np.zeros((BLOCK_ROWS, 3), np.int64),
    )
