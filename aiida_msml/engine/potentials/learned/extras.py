"""What networks' outputs mean beside energies, for training and evaluation alike."""

from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Array, Backend
from aiida_msml.engine.phases import best_signs

# Oscillator strengths well below this are the exponential of an output, and those well above are the output itself.
STRENGTH_SCALE = 0.1
# In eV. Energies fix a diabatic matrix's eigenvectors only near a crossing, which is where smooth couplings fail.
NEAR_GAP, FAR_GAP = 1.0, 2.0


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


def blended_couplings(learned: Array, of_eigenvectors: Array, energies: Array, backend: Backend) -> Array:
    """The eigenvectors' couplings (batch, pairs, atoms, 3) at small gaps, and the learned ones at large gaps."""
    lower, upper = map(backend.put, np.triu_indices(energies.shape[1], 1))
    near = ((FAR_GAP - (energies[:, upper] - energies[:, lower])) / (FAR_GAP - NEAR_GAP)).clip(0, 1)
    signs = best_signs(near * (learned * of_eigenvectors).sum((2, 3)), backend)
    return learned + near[:, :, None, None] * (signs * of_eigenvectors - learned)
