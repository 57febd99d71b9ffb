"""Each electronic state's sign is arbitrary, so the coupling of states i and j is known only up to s_i s_j."""

from functools import cache
from itertools import product

import numpy as np

from aiida_msml.engine.arrays import Array, Backend, Bools, Floats

MAX_COUPLED_STATES = 10  # every choice of signs is tried, and there are 2^(states - 1)
_NUMPY = Backend()


def count_pairs(states: int) -> int:
    return states * (states - 1) // 2


def pairs_among(lowest: int, states: int) -> Bools:
    """Which of the pairs of `states` states are pairs of the `lowest`."""
    return np.triu_indices(states, 1)[1] < lowest


@cache
def _choices(pairs: int) -> Floats:
    """(choices, pairs): s_i s_j for each choice of signs with s_0 = 1."""
    states = int(np.sqrt(2 * pairs)) + 1
    signs = np.array([(1.0, *rest) for rest in product((1.0, -1.0), repeat=states - 1)])
    lower, upper = np.triu_indices(states, 1)
    return signs[:, lower] * signs[:, upper]


def best_signs(gains: Array, backend: Backend = _NUMPY) -> Array:
    """Each geometry's own signs (batch, pairs, 1, 1), given what each pair (batch, pairs) gains by + over -."""
    choices = backend.put(_choices(gains.shape[1]))
    return choices[(gains @ choices.T).argmax(1)][:, :, None, None]


def aligned(couplings: Array, target: Array, backend: Backend = _NUMPY) -> Array:
    """Couplings (batch, pairs, atoms, 3) with the states' signs that bring them nearest to `target`."""
    return couplings * best_signs(backend.xp.nansum(couplings * target, (2, 3)), backend)
