"""The solved geometries whose orbitals start new calculations."""

from collections.abc import Collection

import numpy as np
from scipy.spatial.distance import cdist

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.geometry import shape_vectors
from aiida_msml.engine.potentials.quantum_chemistry.method import Guide

SHORT_STEP = 0.3  # Angstrom; no atom moves further in one step of a trajectory


class GuideLibrary:
    """The guides that a job was given, and then those that it has solved, less the ones that it has moved on from."""

    def __init__(self, n_atoms: int) -> None:
        self._guides: list[Guide] = []
        self._n_given = 0
        self._shapes = np.empty((0, n_atoms * (n_atoms - 1) // 2))

    def __len__(self) -> int:
        return len(self._guides)

    def add(self, positions: Floats, orbitals: Floats, given: bool = False) -> None:
        """Frames without usable orbitals are left out. Those that are `given` come before all others."""
        usable = np.isfinite(orbitals).all(axis=(1, 2)) & orbitals.any(axis=(1, 2))
        self._guides += [Guide(positions[row].copy(), orbitals[row].copy()) for row in np.flatnonzero(usable)]
        self._shapes = np.concatenate([self._shapes, shape_vectors(positions[usable])])
        if given:
            self._n_given = len(self._guides)

    def predecessors(self, positions: Floats) -> list[Guide | None]:
        """For each geometry, the solved one that it is a short step from, as it lies and without turning."""
        solved = self._guides[self._n_given :][::-1]  # of equals, the latest
        if not solved:
            return [None] * len(positions)
        places = np.array([guide.positions for guide in solved])
        found: list[Guide | None] = []
        for geometry in positions:
            moves = np.linalg.norm(places - geometry, axis=2).max(axis=1)
            found.append(solved[int(moves.argmin())] if moves.min() < SHORT_STEP else None)
        return found

    def drop(self, guides: Collection[Guide | None]) -> None:
        kept = [row for row, guide in enumerate(self._guides) if guide not in guides]
        self._guides, self._shapes = [self._guides[row] for row in kept], self._shapes[kept]

    def nearest(self, positions: Floats, count: int) -> tuple[Guide, ...]:
        distances = cdist(shape_vectors(positions)[None], self._shapes)[0]
        return tuple(self._guides[row] for row in np.argsort(distances, kind="stable")[:count])


def align(moving: Floats, fixed: Floats) -> tuple[Floats, Floats]:
    """`moving` laid on `fixed`, and the turn that did it.

    The turn may reflect, because a mirror image has the same shape and the same states.
    """
    centre = fixed.mean(axis=0)
    centred = moving - moving.mean(axis=0)
    left, _, right = np.linalg.svd(centred.T @ (fixed - centre))
    turn = left @ right
    return centred @ turn + centre, turn
