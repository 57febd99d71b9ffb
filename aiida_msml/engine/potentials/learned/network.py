"""One element's network on whole arrays, numpy's or torch's, with its derivatives written out.

Arrays are (states, rows, width). One that is the same for all states has length 1 in front, so the
kinds of network differ only in the shapes of their matrices (see `ModelCard.layer_shapes`).
Derivatives by hand spare a CPU job the import of torch, and the cost of differentiating twice.
"""

from collections.abc import Callable, Sequence

from aiida_msml.engine.arrays import Array

# Gives the value, slope and curvature of the activation.
type Activation = Callable[[Array], tuple[Array, Array, Array]]


def split_layer(matrix: Array, inputs: int, state_numbers: Array) -> tuple[Array, Array]:
    """The weights (variants, inputs, outputs) and biases (variants or states, 1, outputs) in a matrix."""
    weights, biases = matrix[:, :inputs], matrix[:, -1:]
    if matrix.shape[1] == inputs + 2:
        biases = biases + state_numbers[:, None, None] * matrix[:, -2:-1]
    return weights, biases


def _product(values: Array, weights: Array) -> Array:
    if len(weights) > 1:
        return values @ weights
    return (values.reshape(-1, values.shape[-1]) @ weights[0]).reshape(*values.shape[:2], -1)


def _weight_gradient(values: Array, adjoints: Array, variants: int) -> Array:
    if variants == 1:
        if len(values) < len(adjoints):
            adjoints = adjoints.sum(0)
        values, adjoints = values.reshape(1, -1, values.shape[-1]), adjoints.reshape(1, -1, adjoints.shape[-1])
    return values.swapaxes(1, 2) @ adjoints


class NetworkPass:
    """The network at given descriptors (rows, length). `outputs` is (outputs, rows).

    A diabatic network has all its outputs in the columns of one last layer, and is differentiated in mixtures of them.
    """

    def __init__(
        self, layers: Sequence[Array], descriptors: Array, state_numbers: Array, activation: Activation
    ) -> None:
        self._state_numbers = state_numbers
        self._weights, self._inputs, self._slopes, self._curvatures = [], [descriptors[None]], [], []
        for depth, matrix in enumerate(layers):
            weights, biases = split_layer(matrix, self._inputs[-1].shape[-1], state_numbers)
            self._weights.append(weights)
            sums = _product(self._inputs[-1], weights) + biases
            if depth < len(layers) - 1:
                value, slope, curvature = activation(sums)
                self._inputs.append(value)
                self._slopes.append(slope)
                self._curvatures.append(curvature)
        self.outputs = sums.swapaxes(1, 2).reshape(-1, len(descriptors))
        self._bends: list[Array] = []

    def descriptor_gradients(self, mixtures: Array | None = None) -> Array:
        """d outputs / d descriptors, (states, rows, length), or that of `mixtures` (states, rows, outputs) of them."""
        self._mixtures = mixtures
        self._by_values: list[Array] = []
        self._by_sums: list[Array] = []
        gradient = self._weights[-1].swapaxes(1, 2)
        if mixtures is not None:
            gradient = _product(mixtures, gradient)
        for depth in reversed(range(len(self._slopes))):
            self._by_values.insert(0, gradient)
            self._by_sums.insert(0, gradient * self._slopes[depth])
            gradient = _product(self._by_sums[0], self._weights[depth].swapaxes(1, 2))
        return gradient

    def add_direction_terms(self, totals: Sequence[Array], direction: Array) -> Array | None:
        """Start on the weights' gradient of direction . descriptor_gradients, which `add_weight_gradients` finishes.

        That product is the outputs' derivative along `direction`, so the direction is carried forward. With mixtures,
        give the product's derivative by them.
        """
        for depth, total in enumerate(totals[:-1]):
            total[:, : direction.shape[-1]] += _weight_gradient(direction, self._by_sums[depth], len(total))
            change = _product(direction, self._weights[depth])
            direction = change * self._slopes[depth]
            change *= self._curvatures[depth]
            change *= self._by_values[depth]
            # What the layer's sums contribute through its slopes.
            self._bends.append(change if self._mixtures is None else change.sum(0))
        if self._mixtures is not None:
            totals[-1][:, :-1] += _weight_gradient(direction, self._mixtures, 1)
            return _product(direction, self._weights[-1])
        by_state = direction.sum(1)
        totals[-1][:, :-1, 0] += by_state if len(totals[-1]) > 1 else by_state.sum(0)
        return None

    def add_weight_gradients(self, totals: Sequence[Array], seeds: Array) -> None:
        """Add the gradient of seeds . outputs to `totals`."""
        adjoints = seeds.reshape(-1, totals[-1].shape[2], seeds.shape[1]).swapaxes(1, 2)
        for depth in reversed(range(len(totals))):
            total, inputs, weights = totals[depth], self._inputs[depth], self._weights[depth]
            width = inputs.shape[-1]
            total[:, :width] += _weight_gradient(inputs, adjoints, len(total))
            by_state = adjoints.sum(1)
            total[:, -1] += by_state if len(total) > 1 else by_state.sum(0)
            if total.shape[1] == width + 2:
                total[:, -2] += self._state_numbers @ by_state
            if depth:
                back = weights.swapaxes(1, 2)
                adjoints = adjoints * back if adjoints.shape[2] == 1 else _product(adjoints, back)
                adjoints *= self._slopes[depth - 1]
                if self._bends:
                    adjoints += self._bends[depth - 1]
