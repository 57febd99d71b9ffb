"""The solved geometries whose orbitals start new calculations."""

from collections import deque
from collections.abc import Collection

import numpy as np
from scipy.spatial.distance import cdist

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.geometry import shape_vectors
from aiida_msml.engine.potentials.quantum_chemistry.method import Guide

SHORT_STEP = 0.3  # Angstrom; no atom moves further in one step of a trajectory
MAX_RETIRED = 1000


class GuideLibrary:
    """The guides that a job was given and those that it has solved, less the oldest that it has moved on from."""

    def __init__(self, n_atoms: int) -> None:
        self._guides: list[Guide] = []
        self._shapes = np.empty((0, n_atoms * (n_atoms - 1) // 2))
        self._latest: list[Guide] = []  # solved here, and not continued yet; the newest first
        self._retired: deque[Guide] = deque()

    def __len__(self) -> int:
        return len(self._guides)

    def add(self, positions: Floats, orbitals: Floats, given: bool = False) -> None:
        """Frames without usable orbitals are left out."""
        usable = np.isfinite(orbitals).all(axis=(1, 2)) & orbitals.any(axis=(1, 2))
        new = [Guide(positions[row].copy(), orbitals[row]) for row in np.flatnonzero(usable)]
        self._guides += new
        self._shapes = np.concatenate([self._shapes, shape_vectors(positions[usable])])
        if not given:
            self._latest = new + self._latest

    def predecessors(self, positions: Floats) -> list[Guide | None]:
        """For each geometry, the latest one that it is a short step from, as it lies and without turning."""
        if not self._latest:
            return [None] * len(positions)
        places = np.array([guide.positions for guide in self._latest])
        found: list[Guide | None] = []
        for geometry in positions:
            moves = np.linalg.norm(places - geometry, axis=2).max(axis=1)
            found.append(self._latest[int(moves.argmin())] if moves.min() < SHORT_STEP else None)
        return found

    def retire(self, continued: Collection[Guide | None]) -> None:
        """These precede nothing more, but for a while they still serve as neighbours, as to a scan's next row."""
        self._retired += [guide for guide in self._latest if guide in continued]
        self._latest = [guide for guide in self._latest if guide not in continued]
        if oldest := {self._retired.popleft() for _ in range(len(self._retired) - MAX_RETIRED)}:
            kept = [row for row, guide in enumerate(self._guides) if guide not in oldest]
            self._guides, self._shapes = [self._guides[row] for row in kept], self._shapes[kept]

    def nearest(self, positions: Floats, count: int) -> tuple[Guide, ...]:
        distances = cdist(shape_vectors(positions)[None], self._shapes)[0]
        return tuple(self._guides[row] for row in np.argsort(distances, kind="stable")[:count])
