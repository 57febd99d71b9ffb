"""The loss of a batch of frames as a function of the weights, and its gradient."""

from collections.abc import Iterator

import numpy as np

from aiida_msml.engine.arrays import Array, Backend, Floats, Ints
from aiida_msml.engine.potentials.learned.network import Activation, NetworkPass
from aiida_msml.engine.training.data import Examples
from aiida_msml.engine.training.loss import Loss

Layers = list[list[Array]]  # by element and depth
FRAMES_PER_PASS = 64  # bounds the memory, whatever the batch


class Objective:
    """The networks run on the backend; the descriptor's Jacobian products and the loss on the CPU."""

    def __init__(
        self, examples: list[Examples], loss: Loss, outputs: int, backend: Backend, activation: Activation
    ) -> None:
        self._examples, self._loss, self._backend, self._activation = examples, loss, backend, activation
        self._state_numbers = backend.put(np.arange(outputs, dtype=np.float32))
        self.n_frames = sum(len(group) for group in examples)
        self.elements = sorted({element for group in examples for element in group.descriptor.spans})

    def value(self, layers: Layers) -> float:
        """The loss of all frames."""
        parts = self._parts(np.arange(self.n_frames))
        return sum(self._run(layers, group, rows, None, 0.0) for group, rows in parts) / self.n_frames

    def value_and_gradient(self, layers: Layers, frames: Ints) -> tuple[float, Layers]:
        """`frames` counts through the groups of examples in turn."""
        totals = [[self._backend.xp.zeros_like(matrix) for matrix in network] for network in layers]
        share = 1 / len(frames)
        value = sum(self._run(layers, group, rows, totals, share) for group, rows in self._parts(frames))
        return value * share, totals

    def _parts(self, frames: Ints) -> Iterator[tuple[Examples, Ints]]:
        first = 0
        for group in self._examples:
            rows = frames[(frames >= first) & (frames < first + len(group))] - first
            for start in range(0, len(rows), FRAMES_PER_PASS):
                yield group, rows[start : start + FRAMES_PER_PASS]
            first += len(group)

    def _run(self, layers: Layers, group: Examples, rows: Ints, totals: Layers | None, share: float) -> float:
        """Give the frames' summed loss, and add `share` of its gradient to `totals`."""
        put, get = self._backend.put, self._backend.get
        descriptor, positions = group.descriptor, group.positions[rows]
        inputs = put(group.descriptors.take(rows, axis=1))
        states, batch, length = len(self._state_numbers), len(rows), descriptor.length
        passes = {
            element: NetworkPass(
                layers[element], inputs[span].reshape(-1, length), self._state_numbers, self._activation
            )
            for element, span in descriptor.spans.items()
        }

        def over_atoms(values: list[Array]) -> Floats:
            joined = get(self._backend.xp.concatenate(values, axis=1))
            return joined.reshape(states, -1, batch, *joined.shape[2:])

        energies = over_atoms([each.outputs for each in passes.values()]).sum(axis=1, dtype=np.float64).T
        value, energy_slopes = self._loss.of_outputs(energies, group, rows)
        direction = None
        if self._loss.needs_gradients:
            weights = over_atoms([each.descriptor_gradients() for each in passes.values()])
            gradients = descriptor.pull_back(positions, weights)
            force_value, gradient_slopes = self._loss.of_gradients(gradients, group, rows)
            value += force_value
            if totals is not None:
                direction = put(descriptor.push_forward(positions, share * gradient_slopes))
        if totals is not None:
            seeds = (share * energy_slopes.T).astype(np.float32)
            for element, span in descriptor.spans.items():
                own = None if direction is None else direction[:, span].reshape(states, -1, length)
                passes[element].add_weight_gradients(totals[element], put(np.tile(seeds, span.stop - span.start)), own)
        return value
