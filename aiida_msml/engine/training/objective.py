"""The loss of a batch of frames as a function of the weights, and its gradient."""

from collections.abc import Iterator

import numpy as np

from aiida_msml.engine.arrays import Array, Backend, Floats, Ints
from aiida_msml.engine.potentials.learned.network import Activation, NetworkPass
from aiida_msml.engine.records.model import ModelCard
from aiida_msml.engine.training.data import Examples
from aiida_msml.engine.training.heads import Eigenvalues, Sums
from aiida_msml.engine.training.loss import Loss

Layers = list[list[Array]]  # by element and depth
FRAMES_PER_PASS = 64  # bounds the memory, whatever the batch


class Objective:
    """The networks run on the backend; the descriptor's Jacobian products and the loss on the CPU."""

    def __init__(
        self,
        examples: list[Examples],
        loss: Loss,
        outputs: int,
        backend: Backend,
        activation: Activation,
        diabatic: ModelCard | None = None,
    ) -> None:
        """A diabatic network comes with its card, and its layers `with_imaginary_outputs`."""
        self.diabatic = diabatic
        self._examples, self._loss, self._backend, self._activation = examples, loss, backend, activation
        self._state_numbers = backend.put(np.arange(outputs, dtype=np.float32))
        self.n_frames = sum(len(group) for group in examples)
        self.elements = sorted({element for group in examples for element in group.descriptor.spans})

    def value(self, layers: Layers) -> float:
        """The loss of all frames, with a real matrix."""
        parts = self._parts(np.arange(self.n_frames))
        return sum(self._run(layers, group, rows, None, 0.0, 0.0) for group, rows in parts) / self.n_frames

    def value_and_gradient(self, layers: Layers, frames: Ints, penalty: float = 0.0) -> tuple[float, Layers]:
        """`frames` counts through the groups of examples in turn. A matrix is complex while that has a `penalty`."""
        totals = [[self._backend.xp.zeros_like(matrix) for matrix in network] for network in layers]
        share = 1 / len(frames)
        value = sum(self._run(layers, group, rows, totals, share, penalty) for group, rows in self._parts(frames))
        return value * share, totals

    def _parts(self, frames: Ints) -> Iterator[tuple[Examples, Ints]]:
        first = 0
        for group in self._examples:
            rows = frames[(frames >= first) & (frames < first + len(group))] - first
            for start in range(0, len(rows), FRAMES_PER_PASS):
                yield group, rows[start : start + FRAMES_PER_PASS]
            first += len(group)

    def _run(
        self, layers: Layers, group: Examples, rows: Ints, totals: Layers | None, share: float, penalty: float
    ) -> float:
        """Give the frames' summed loss, and add `share` of its gradient to `totals`."""
        put, get = self._backend.put, self._backend.get
        descriptor, positions = group.descriptor, group.positions[rows]
        inputs = put(group.descriptors.take(rows, axis=1))
        batch, length = len(rows), descriptor.length
        passes = {
            element: NetworkPass(
                layers[element], inputs[span].reshape(-1, length), self._state_numbers, self._activation
            )
            for element, span in descriptor.spans.items()
        }

        def joined(values: list[Array]) -> Floats:
            """Each network's (sets, rows, ...) -> (sets, sites, batch, ...)"""
            whole = get(self._backend.xp.concatenate(values, axis=1))
            return whole.reshape(len(whole), -1, batch, *whole.shape[2:])

        def parted(values: Floats) -> dict[int, Array]:
            """The inverse of `joined`, in float32."""
            whole = put(values.astype(np.float32, copy=False))
            shape = len(values), -1, *values.shape[3:]
            return {element: whole[:, span].reshape(shape) for element, span in descriptor.spans.items()}

        outputs = joined([each.outputs for each in passes.values()])
        head = Eigenvalues(outputs, self.diabatic, penalty > 0) if self.diabatic else Sums(outputs)
        value, by_values = self._loss.of_outputs(head.values, group, rows)
        cost, by_imaginary = self._loss.of_imaginary_parts(head.imaginary_parts, penalty)
        by_mixtures = None
        if self._loss.needs_gradients:
            mixtures = {} if head.mixtures is None else parted(head.mixtures)
            weights = joined([each.descriptor_gradients(mixtures.get(element)) for element, each in passes.items()])
            force_value, by_gradients = self._loss.of_gradients(descriptor.pull_back(positions, weights), group, rows)
            value += force_value
            if totals is not None:
                directions = parted(descriptor.push_forward(positions, share * by_gradients))
                changes = [passes[name].add_direction_terms(totals[name], own) for name, own in directions.items()]
                by_mixtures = joined(changes) if mixtures else None
        if totals is not None:
            seeds = head.output_slopes(share * by_values, by_mixtures, share * by_imaginary)
            for element, own in parted(seeds).items():
                passes[element].add_weight_gradients(totals[element], own)
        return value + cost
