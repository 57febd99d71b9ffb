"""What networks' outputs mean beside energies, for training and evaluation alike."""

from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Array

# Oscillator strengths well below this are the exponential of an output, and those well above are the output itself.
STRENGTH_SCALE = 0.1


def strengths_from(outputs: Array, xp: Any = np) -> Array:
    """A softplus, which is never negative."""
    return STRENGTH_SCALE * xp.logaddexp(xp.zeros_like(outputs), outputs / STRENGTH_SCALE)


def couplings_from(gradients: Array, pairs: int) -> Array:
    """The gradients of the virtual potentials (batch, outputs, atoms, 3) -> (batch, pairs, atoms, 3).

    Where a pair of states has a potential for each atom, an atom's coupling is its own part of its own one's gradient.
    """
    batch, outputs, atoms, _ = gradients.shape
    if outputs == pairs:
        return gradients
    return gradients.reshape(batch, pairs, atoms * atoms, 3)[:, :, :: atoms + 1]
