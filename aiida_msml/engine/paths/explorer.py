"""Runs one kind of path on a potential, and labels each point as it is reached."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, pairwise, product
from math import prod
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import CalculationError, OptimisationError
from aiida_msml.engine.geometry import align, measure, wrapped
from aiida_msml.engine.paths.crossing import find_crossing
from aiida_msml.engine.paths.descent import Descent
from aiida_msml.engine.paths.surfaces import StateSurface
from aiida_msml.engine.potentials.base import Potential, Runtime
from aiida_msml.engine.potentials.failures import BAD_GEOMETRY, NOT_CONVERGED
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.records.molecule import Chain, Molecule
from aiida_msml.engine.sampling.internal_coordinates import interpolate, set_coordinates
from aiida_msml.engine.sampling.minimum import find_minimum, optimise
from aiida_msml.engine.settings.jobs import MinimumSettings
from aiida_msml.engine.settings.paths import PathSettings

COORDINATE_TOLERANCE = 1e-3  # Angstrom or radian
DISTANCE_TITLE = "Distance along the path (Angstrom sqrt(amu))"


class Explorer:
    def __init__(self, potential: Potential, molecule: Molecule, settings: PathSettings, runtime: Runtime) -> None:
        self._potential, self._molecule, self._settings, self._runtime = potential, molecule, settings, runtime
        self._random = np.random.default_rng(settings.seed)
        self._coordinates: list[list[float]] = []
        self.labelled: list[Frames] = []
        self.failed: list[Frames] = []

    def run(self, starts: Floats) -> dict[str, Any]:
        """Give the summary. Only an interpolation has several `starts`."""
        kind = self._settings.kind
        if kind == "interpolation":
            facts = self._interpolate(starts)
        else:
            search = {"crossing": self._crossing, "minimum": self._minimum, "mep": self._descend, "scan": self._scan}
            facts = search[kind](starts[0])
        why = self.failed[0].failures[0].decode() if self.failed else ""  # type: ignore[index]
        if not self.labelled:
            raise CalculationError(f"No point of the {kind} has a result ({why}).")
        if self.failed and "problem" not in facts:
            facts["problem"] = f"{len(self.failed)} of {self._count} points have no result, the first for this: {why}"
        return {
            "kind": kind,
            "axes": [],
            "coordinates": self._coordinates,
            "labelled": len(self.labelled),
            "failed": len(self.failed),
            "problem": None,
            **facts,
        }

    @property
    def _count(self) -> int:
        return len(self.labelled) + len(self.failed)

    def _add(self, positions: Floats, coordinates: Sequence[float] = (), failure: str = "") -> bool:
        """Label a point now, while the potential has its orbitals. False if it has no result."""
        reference = self._settings.reference
        origins = make_origins(1, self._settings.kind, step=self._count)
        frame = Frames.unlabelled(self._molecule, positions, origins)
        if failure:
            self.failed.append(replace(frame, level=reference.level, failures=np.array([failure.encode()])))
            return False
        self._potential.include(reference.extras)
        good, bad = label(self._potential, frame, reference.states, reference.level, reference.single_reference)
        self._potential.include(())
        if len(bad):
            self.failed.append(bad)
            return False
        self.labelled.append(good)
        self._coordinates.append(list(map(float, coordinates)))
        return True

    def _shaken(self, positions: Floats) -> Floats:
        return positions + self._random.normal(scale=self._settings.shake, size=positions.shape)

    def _distance(self, first: Floats, second: Floats) -> float:
        return float(np.linalg.norm((second - first) * np.sqrt(self._molecule.masses)[:, None]))

    def _crossing(self, start: Floats) -> dict[str, Any]:
        if not self._add(find_crossing(self._potential, self._molecule, self._shaken(start), self._settings)):
            return {}
        gap = abs(float(np.diff(self.labelled[0].energies[0])[self._settings.state - 1]))
        return {"gap": gap, "rounded": gap >= self._settings.crossing.gap_tolerance}

    def _minimum(self, start: Floats) -> dict[str, Any]:
        settings, surface = self._settings, StateSurface(self._potential, self._settings.state)
        try:
            modes, saddles = find_minimum(surface, self._molecule, start, MinimumSettings(max_steps=settings.max_steps))
        except OptimisationError as error:
            hint = " The state may instead fall to a crossing point." if settings.state else ""
            raise OptimisationError(f"{error}{hint}") from None
        self._add(modes.positions)
        return {"frequencies": modes.frequencies.tolist(), "saddle_frequencies": saddles}

    def _descend(self, start: Floats) -> dict[str, Any]:
        descent, most = Descent(self._potential, self._molecule, self._settings), self._settings.mep.max_points
        facts: dict[str, Any] = {"axes": [DISTANCE_TITLE]}
        distance, last, points = 0.0, start, descent.points(start)
        try:
            for positions in islice(points, most):
                distance, last = distance + self._distance(last, positions), positions
                self._add(positions, [distance])
                self._runtime.progress(self._count, most)
            if next(points, None) is not None:
                facts["problem"] = f"The path has not ended after {most} points: raise `mep.max_points` or `mep.step`."
        except OptimisationError as error:
            if not self.labelled:
                raise
            facts["problem"] = f"The path breaks off after {self._count} points. {error}"
        return {**facts, "end": descent.end}

    def _interpolate(self, starts: Floats) -> dict[str, Any]:
        path = [starts[0]]
        for end in starts[1:]:
            path.extend(interpolate(self._molecule, path[-1], end, self._settings.interpolation_steps)[1:])
        distances = np.cumsum([0, *(self._distance(*pair) for pair in pairwise(path))])
        for positions, distance in zip(path, distances, strict=True):
            self._add(positions, [distance], self._collision(positions))
            self._runtime.progress(self._count, len(path))
        return {"axes": [DISTANCE_TITLE]}

    def _scan(self, start: Floats) -> dict[str, Any]:
        scan = self._settings.scan
        last = row_start = start  # of the points that have a result
        for values in product(*(coordinate.values for coordinate in scan.coordinates)):
            wanted = {
                coordinate.atoms: value if len(coordinate.atoms) == 2 else np.radians(value)
                for coordinate, value in zip(scan.coordinates, values, strict=True)
            }
            if self._count % scan.coordinates[-1].points == 0:
                last, row_is_empty = row_start, True
            positions, failure = self._scan_point(start, last, wanted)
            positions = align(positions, last)[0]
            if self._add(positions, values, failure):
                last, row_start, row_is_empty = positions, positions if row_is_empty else row_start, False
            self._runtime.progress(self._count, prod(coordinate.points for coordinate in scan.coordinates))
        return {"axes": [coordinate.title(self._molecule) for coordinate in scan.coordinates]}

    def _scan_point(self, start: Floats, last: Floats, wanted: dict[Chain, float]) -> tuple[Floats, str]:
        """The geometry, and why it is no result, if it is none."""
        settings = self._settings
        positions = set_coordinates(self._molecule, last if settings.scan.relaxed else start, wanted, near=last)
        failure = _missed(positions, wanted) or self._collision(positions)
        if failure or not settings.scan.relaxed:
            return positions, failure
        surface, guess = StateSurface(self._potential, settings.state), self._shaken(positions)
        try:
            positions = optimise(surface, self._molecule, guess, settings.max_steps, "relaxed geometry", fixed=wanted)
        except OptimisationError as error:
            return positions, f"{NOT_CONVERGED}: {error}"
        return positions, _missed(positions, wanted)

    def _collision(self, positions: Floats) -> str:
        return f"{BAD_GEOMETRY}: two atoms overlap" if self._molecule.overlapping(positions) else ""


def _missed(positions: Floats, wanted: dict[Chain, float]) -> str:
    for chain, value in wanted.items():
        miss = measure(positions[list(chain)]) - value
        if not abs(wrapped(miss) if len(chain) == 4 else miss) < COORDINATE_TOLERANCE:
            return f"{BAD_GEOMETRY}: the scanned coordinates do not reach these values"
    return ""
