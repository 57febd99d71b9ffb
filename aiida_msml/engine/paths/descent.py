"""The minimum-energy path: steepest descent in mass-weighted coordinates.

A step goes half its length down the gradient, and from that pivot to the lowest point at the same distance. This is
the method of Gonzalez and Schlegel, which is exact where the path is an arc of a circle.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import OptimisationError
from aiida_msml.engine.geometry import align
from aiida_msml.engine.paths.surfaces import StateSurface, gap_below
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.sampling.minimum import TIGHT, energy_and_gradient, optimise
from aiida_msml.engine.sampling.normal_modes import hessian, is_minimum, normal_modes
from aiida_msml.engine.settings.paths import PathSettings

HALVINGS = 3  # of the step, before the path is taken to be at its end
MAX_EVALUATIONS = 60  # for one step
# A step has converged when the gradient across it is below this share of the whole, or this many eV/(A sqrt(amu)).
ACROSS_SHARE, ACROSS_FLOOR = 0.01, 2e-3
MIN_COSINE = 0.5  # between the two halves of a step


@dataclass(frozen=True)
class _Point:
    positions: Floats
    energy: float
    downhill: Floats  # the force, in mass-weighted coordinates


class Descent:
    def __init__(self, potential: Potential, molecule: Molecule, settings: PathSettings) -> None:
        self._potential, self._molecule, self._settings = potential, molecule, settings
        self._surface = StateSurface(potential, settings.state)
        self._roots = np.sqrt(molecule.masses)[:, None]
        self.end: str | None = None  # `minimum` or `crossing`, once the path is there

    def points(self, positions: Floats) -> Iterator[Floats]:
        """From `positions` on. Raises `OptimisationError` where the path cannot be followed."""
        limits, state = self._settings.mep, self._settings.state
        point, length, at_saddle = self._point(positions), limits.step, False
        yield positions
        while gap_below(self._potential, point.positions, state) >= limits.end_gap:
            if following := self._step(point, length):
                point, length, at_saddle = following, min(2 * length, limits.step), False
                yield point.positions
            elif length > limits.step / 2**HALVINGS:
                length /= 2
            elif at_saddle:
                raise OptimisationError("The path cannot leave a saddle point.")
            else:
                point = self._stationary_point(point.positions)
                yield point.positions
                modes = normal_modes(self._molecule, point.positions, hessian(self._surface, point.positions))
                if is_minimum(modes):
                    self.end = "minimum"
                    return
                # A path from a symmetric start keeps the symmetry, as far as the saddle point where that gives way.
                point = _Point(point.positions, point.energy, ACROSS_FLOOR * modes.modes[0])
                length, at_saddle = limits.step, True
        self.end = "crossing"

    def _point(self, positions: Floats) -> _Point:
        energy, gradient = energy_and_gradient(self._surface, positions, "path's end")
        return _Point(positions, energy, -gradient / self._roots)

    def _stationary_point(self, positions: Floats) -> _Point:
        found = optimise(self._surface, self._molecule, positions, self._settings.max_steps, **TIGHT)
        return self._point(align(found, positions)[0])

    def _step(self, start: _Point, length: float) -> _Point | None:
        """None if the step is too long for a bend of the path, or passes its end."""
        slope, radius = float(np.linalg.norm(start.downhill)), length / 2
        if slope == 0:
            return None
        ahead = start.downhill / slope
        pivot, last = start.positions + radius * ahead / self._roots, start

        def on_sphere(direction: Floats) -> tuple[float, Floats]:
            nonlocal last
            size = np.linalg.norm(direction)
            unit = direction.reshape(-1, 3) / size
            last = self._point(pivot + radius * unit / self._roots)
            across = last.downhill - np.vdot(last.downhill, unit) * unit
            return (last.energy - start.energy) / radius, -across.ravel() / size

        tolerance = max(ACROSS_SHARE * slope, ACROSS_FLOOR)
        options = {"gtol": tolerance, "ftol": 0, "maxfun": MAX_EVALUATIONS, "maxcor": 30}
        found = minimize(on_sphere, ahead.ravel(), jac=True, method="L-BFGS-B", options=options)
        onward = (last.positions - pivot) * self._roots / radius
        converged = abs(found.jac).max() <= tolerance and last.energy < start.energy
        return (
            last if converged and np.vdot(onward, ahead) > MIN_COSINE and np.vdot(onward, last.downhill) > 0 else None
        )
