"""AdamW, and SOAP (Vyas et al., arXiv:2409.11321), which is AdamW in a rotated basis.

For a layer's gradient G, SOAP's bases are the eigenvectors of the running means of G G^T and G^T G.
"""

import math
from typing import Any

from aiida_msml.engine.arrays import Array
from aiida_msml.engine.settings.training import OptimiserSettings

# Decay of the gradient's mean, and of its square and covariances.
DECAYS = {"adamw": (0.9, 0.999), "soap": (0.95, 0.99)}
EPSILON = 1e-8
# The bases cost several steps to compute, and change fast only at first.
EARLY_REFRESHES = (1, 2, 4, 8, 16)
REFRESH_INTERVAL = 40
COVARIANCE_INTERVAL = 2
# At SOAP's high rate, one outsized gradient would steer the next twenty steps and can wreck the model.
SPIKE_LIMIT = 2.0  # times the running mean of the gradient's norm
NORM_DECAY = 0.95


class Optimiser:
    """Moves a list of matrices in place. `xp` is numpy or torch."""

    def __init__(self, matrices: list[Array], settings: OptimiserSettings, xp: Any) -> None:
        self._parts = [_MatrixOptimiser(matrix, settings, xp) for matrix in matrices]
        self._clips, self._usual_norm = settings.kind == "soap", 0.0

    def step(self, gradients: list[Array], rate: float) -> None:
        if self._clips:
            norm = math.sqrt(sum(gradient.ravel() @ gradient.ravel() for gradient in gradients))
            usual = self._usual_norm or norm
            allowed = min(norm, SPIKE_LIMIT * usual)
            self._usual_norm = NORM_DECAY * usual + (1 - NORM_DECAY) * allowed
            if allowed < norm:
                gradients = [gradient * (allowed / norm) for gradient in gradients]
        for part, gradient in zip(self._parts, gradients, strict=True):
            part.step(gradient, rate)

    def state(self) -> dict[str, Any]:
        """Numbers and arrays, in nested dictionaries and lists. With `restore`, the steps go on as they would have."""
        return {"usual_norm": self._usual_norm, "parts": [part.state() for part in self._parts]}

    def restore(self, state: dict[str, Any]) -> None:
        self._usual_norm = state["usual_norm"]
        for part, own in zip(self._parts, state["parts"], strict=True):
            vars(part).update(own)


class _MatrixOptimiser:
    """Moves one stack of matrices (variants, rows, columns) in place."""

    def __init__(self, matrix: Array, settings: OptimiserSettings, xp: Any) -> None:
        self._matrix, self._settings, self._xp = matrix, settings, xp
        self._mean_decay, self._square_decay = DECAYS[settings.kind]
        self._mean, self._square = xp.zeros_like(matrix), xp.zeros_like(matrix)  # both in the rotated basis
        self._covariances: list[Array] = [0.0, 0.0]
        self._bases: list[Array] = []
        self._steps = 0

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_mean", "_square", "_covariances", "_bases", "_steps")}

    def step(self, gradient: Array, rate: float) -> None:
        self._steps += 1
        if self._settings.kind == "soap":
            self._follow_covariances(gradient)
            # In a basis made from the first gradient alone, all but its diagonal would be rounding noise.
            if self._steps == 1:
                return
        rotated = self._rotate(gradient)
        self._mean *= self._mean_decay
        self._mean += rotated
        self._square *= self._square_decay
        self._square += rotated * rotated
        # The sums become means by these factors, which also correct for the start from zero.
        mean_factor = (1 - self._mean_decay) / (1 - self._mean_decay**self._steps)
        root_factor = math.sqrt((1 - self._square_decay) / (1 - self._square_decay**self._steps))
        spread = self._xp.sqrt(self._square)
        spread += EPSILON / root_factor
        move = self._unrotate(self._mean / spread)
        move *= rate * mean_factor / root_factor
        self._matrix *= 1 - rate * self._settings.weight_decay
        self._matrix -= move

    def _rotate(self, values: Array) -> Array:
        return self._bases[0].swapaxes(1, 2) @ values @ self._bases[1] if self._bases else values

    def _unrotate(self, values: Array) -> Array:
        return self._bases[0] @ values @ self._bases[1].swapaxes(1, 2) if self._bases else values

    def _follow_covariances(self, gradient: Array) -> None:
        if self._steps % COVARIANCE_INTERVAL == 0 or self._steps == 1:
            for side, factor in enumerate((gradient, gradient.swapaxes(1, 2))):
                self._covariances[side] *= self._square_decay**COVARIANCE_INTERVAL
                self._covariances[side] += factor @ factor.swapaxes(1, 2)
        if self._steps in EARLY_REFRESHES or self._steps % REFRESH_INTERVAL == 0:
            self._refresh_bases()

    def _refresh_bases(self) -> None:
        bases = [self._xp.linalg.eigh(covariance)[1] for covariance in self._covariances]
        if self._bases:
            left, right = (new.swapaxes(1, 2) @ old for new, old in zip(bases, self._bases, strict=True))
            self._mean = left @ self._mean @ right.swapaxes(1, 2)
            # Variances of uncorrelated entries rotate with the squared overlaps.
            self._square = (left * left) @ self._square @ (right * right).swapaxes(1, 2)
        self._bases = bases
