"""Newton's method with a trust region, from products with the Hessian."""

from dataclasses import dataclass

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.potentials.failures import NOT_CONVERGED, LabelError
from aiida_msml.engine.potentials.quantum_chemistry.wavefunction import Wavefunction

# A state's energy is not stationary in the orbitals, so its error is of the size of this gradient.
GRADIENT_TOLERANCE = 1e-6
ENERGY_NOISE = 1e-10  # Hartree
MAX_STEPS = 40
MAX_PRODUCTS = 150  # for one set of linear equations
TRUST_RADIUS = 0.4
MAX_PLAIN_STEPS = 12
PLAIN_RADIUS = 0.25


@dataclass(frozen=True)
class Step:
    vector: Floats
    residual: float
    energy_change: float  # as the quadratic model predicts it


class HessianSubspace:
    """Solves H x = -g in a subspace that grows as needed, and that later equations use again."""

    def __init__(self, wavefunction: Wavefunction) -> None:
        self._wavefunction = wavefunction
        self._basis = self._images = np.empty((0, len(wavefunction.gradient)))

    def solve(self, gradient: Floats, tolerance: float, radius: float | None = None) -> Step:
        """With a `radius`, give instead the step no longer than that which lowers the energy most."""
        for _ in range(MAX_PRODUCTS):
            curvatures, modes = np.linalg.eigh(self._basis @ self._images.T)
            slopes = modes.T @ (self._basis @ gradient)
            shift = _level_shift(curvatures, slopes, radius) if radius and slopes.size else 0.0
            lengths = -slopes / (curvatures + shift)
            weights = modes @ lengths
            vector = weights @ self._basis
            residual = gradient + weights @ self._images + shift * vector
            size = float(np.linalg.norm(residual))
            if size < tolerance or not self._extend(self._wavefunction.precondition(residual, shift)):
                break
        return Step(vector, size, float(lengths @ (slopes + curvatures * lengths / 2)))

    def _extend(self, direction: Floats) -> bool:
        for _ in range(2):  # once leaves rounding errors
            direction = direction / np.linalg.norm(direction)
            direction -= self._basis @ direction @ self._basis
            if np.linalg.norm(direction) < 1e-8:
                return False
        self._basis = np.vstack([self._basis, direction])
        self._images = np.vstack([self._images, self._wavefunction.hessian_times(direction)])
        return True


def _level_shift(curvatures: Floats, slopes: Floats, radius: float) -> float:
    """The least shift that makes the Hessian positive and the step no longer than `radius`."""
    shift = max(0.0, 1e-10 - curvatures[0])
    for _ in range(50):  # Newton's method on 1 / length, which approaches the root from below
        lengths = slopes / (curvatures + shift)
        length = np.linalg.norm(lengths)
        if length < 1.01 * radius:
            break
        shift += (length / radius - 1) * length**2 / (lengths**2 / (curvatures + shift)).sum()
    return shift


def minimise(wavefunction: Wavefunction) -> Wavefunction:
    """Go downhill in the mean energy until the orbitals are stationary."""
    radius, subspace = TRUST_RADIUS, HessianSubspace(wavefunction)
    for _ in range(MAX_STEPS):
        if wavefunction.slope < GRADIENT_TOLERANCE:
            return wavefunction
        step = subspace.solve(wavefunction.gradient, _step_tolerance(wavefunction.slope), radius)
        trial = wavefunction.moved(step.vector)
        change = trial.energies.mean() - wavefunction.energies.mean()
        if change > step.energy_change / 4 + ENERGY_NOISE:
            radius = float(np.linalg.norm(step.vector)) / 3
        elif change < 0.75 * step.energy_change:
            radius = min(2 * radius, TRUST_RADIUS)
        if change < ENERGY_NOISE:
            wavefunction, subspace = trial, HessianSubspace(trial)
    raise _not_converged(wavefunction)


def find_stationary_point(wavefunction: Wavefunction) -> Wavefunction:
    """Plain Newton steps, which also stay with a solution that is a saddle point of the mean energy."""
    for _ in range(MAX_PLAIN_STEPS):
        if wavefunction.slope < GRADIENT_TOLERANCE:
            return wavefunction
        step = HessianSubspace(wavefunction).solve(wavefunction.gradient, _step_tolerance(wavefunction.slope))
        wavefunction = wavefunction.moved(step.vector / max(1, float(np.linalg.norm(step.vector)) / PLAIN_RADIUS))
    raise _not_converged(wavefunction)


def _step_tolerance(slope: float) -> float:
    """Loose far from the solution, where exact steps would only overshoot along the softest rotations."""
    return max(min(0.2, slope**0.5) * slope, GRADIENT_TOLERANCE / 2)


def _not_converged(wavefunction: Wavefunction) -> LabelError:
    return LabelError(NOT_CONVERGED, f"the orbital gradient stays at {wavefunction.slope:.0e}")
