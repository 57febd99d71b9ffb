"""Whose orbitals each geometry starts from. It is turned to fit them, since they cannot be turned without its basis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, svdvals
from scipy.spatial.distance import cdist

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.geometry import align, shape_vectors
from aiida_msml.engine.potentials.continuity import guides_for
from aiida_msml.engine.records.frames import Frames

# A call that waits for another leaves cores idle. So only a geometry with an atom this far (Angstrom) from its place in
# the start passes its orbitals on, and only to those that are this much nearer to it than to any guide.
FAR, NEARER = 0.2, 0.7
TURN_ROWS = 9


def pack_orbitals(occupied: Floats, turn: Floats) -> Floats:
    """As `Frames.orbitals` holds them: the inactive and active ones, above the turn of the molecule that they fit."""
    return np.vstack([occupied, np.tile(turn.reshape(TURN_ROWS, 1), occupied.shape[1])]).astype(np.float32)


def _centred(positions: Floats) -> Floats:
    return np.asarray(positions - positions.mean(axis=0))


@dataclass(frozen=True)
class Placement:
    positions: Floats  # as the program gets them
    turn: Floats  # may reflect; a vector of the program's is ours times this
    parent: int | None = None  # the earlier geometry that it starts from
    guide: int | None = None  # or else the guide


class Guides:
    """The labelled frames of one molecule and level that have orbitals."""

    def __init__(self, guides: Sequence[Frames], like: Frames, level: str) -> None:
        self._solved = [
            pair
            for block in guides_for(like.molecule, level, guides)
            for pair in zip(block.positions, np.asarray(block.orbitals), strict=True)
        ]

    def orbitals(self, guide: int) -> Floats:
        return self._solved[guide][1][:-TURN_ROWS].astype(float)

    def place(self, geometries: Floats) -> list[Placement]:
        shapes = shape_vectors(geometries)
        known = shape_vectors(np.array([positions for positions, _ in self._solved]).reshape(-1, *geometries.shape[1:]))
        placements: list[Placement] = []
        parents: list[int] = []
        for row, positions in enumerate(map(_centred, geometries)):
            to_guides, to_parents = (cdist(shapes[row : row + 1], others)[0] for others in (known, shapes[parents]))
            parent, guide, target = None, None, positions
            if to_parents.min(initial=np.inf) < NEARER * to_guides.min(initial=np.inf):
                parent = parents[to_parents.argmin()]
                target = placements[parent].positions
            elif self._solved:
                solved, orbitals = self._solved[guide := int(to_guides.argmin())]
                target = _centred(solved) @ orbitals[-TURN_ROWS:, 0].reshape(3, 3)
            turn = np.eye(3) if target is positions else align(positions, target, reflect=True)[1]
            placements.append(Placement(positions @ turn, turn, parent, guide))
            if target is positions or np.linalg.norm(positions @ turn - target, axis=1).max() > FAR:
                parents.append(row)
        return placements


def completed(occupied: Floats) -> Floats:
    """With as many independent columns as a whole set needs. The program finds the empty orbitals among them."""
    size, count = occupied.shape
    spare = qr(occupied.T, mode="r", pivoting=True)[1][count:]
    return np.hstack([occupied, np.eye(size)[:, spare]])


def active_overlap(start: Floats, final: Floats, active: range) -> float:
    """The least singular value between two active spaces. A whole orthonormal set `final` defines the metric."""
    in_final = np.linalg.lstsq(final, start[:, active], rcond=None)[0]
    return float(svdvals(np.linalg.qr(in_final)[0][active]).min())
