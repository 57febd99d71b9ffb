"""The steps from each frame to its nearest frames, and the work of the forces along them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.geometry import atom_pairs
from aiida_msml.engine.records.frames import Frames

NEIGHBOURS = 3
# The search is approximate, so that its time grows as N log N: in a few principal components of some distances.
MOST_PAIRS, COMPONENTS, CANDIDATES, SAMPLE = 128, 6, 8, 2000
CHUNK_NUMBERS = 2**19
NEAR = 0.4  # Angstrom: the farthest that any atom moves between near frames


def nearest_frames(positions: Floats) -> Ints:
    """(frames, up to NEIGHBOURS), nearest first. Copies of a geometry count once, and not as its neighbours."""
    pairs = np.random.default_rng(0).permutation(np.transpose(atom_pairs(positions.shape[1])))[:MOST_PAIRS]
    shapes = np.empty((len(positions), len(pairs)), np.float32)
    for rows in _chunks(len(positions), pairs.size):
        separations = positions[rows][:, pairs[:, 0]] - positions[rows][:, pairs[:, 1]]
        shapes[rows] = np.einsum("bpx,bpx->bp", separations, separations) ** -0.5
    sample = shapes[:: 1 + len(shapes) // SAMPLE].astype(float)
    axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2]
    reduced = np.einsum("bp,cp->bc", shapes, axes[: COMPONENTS if len(shapes) > SAMPLE else None])
    points, firsts, copy_of = np.unique(reduced.round(6), axis=0, return_index=True, return_inverse=True)
    count = min(CANDIDATES, len(points) - 1)
    if not count:
        return np.empty((len(positions), 0), int)
    found = KDTree(points).query(points, range(2, count + 2), eps=0.5 * (len(shapes) > SAMPLE))[1]
    nearest = np.empty((len(points), min(NEIGHBOURS, count)), int)
    for rows in _chunks(len(points), count * len(pairs)):
        candidates = firsts[found[rows]]
        differences = shapes[candidates] - shapes[firsts[rows], None]
        order = np.einsum("bkp,bkp->bk", differences, differences).argsort(axis=1)
        nearest[rows] = np.take_along_axis(candidates, order[:, :NEIGHBOURS], axis=1)
    return nearest[copy_of.ravel()]


def _chunks(count: int, numbers_each: int) -> list[slice]:
    size = max(1, CHUNK_NUMBERS // max(numbers_each, 1))
    return [slice(start, start + size) for start in range(0, count, size)]


@dataclass(frozen=True)
class Steps:
    """Arrays are (frames, neighbours) or (frames, neighbours, states). Energies are in eV."""

    to: Ints
    lengths: Floats  # Angstrom, over all coordinates
    near: Bools
    rises: Floats  # of the energy
    by_own: Floats  # the rise that the frame's own forces predict, -F . step
    by_other: Floats  # and the neighbour's

    @property
    def predicted(self) -> Floats:
        """The trapezoid rule, which is exact on a harmonic surface."""
        return (self.by_own + self.by_other) / 2

    @classmethod
    def of(cls, frames: Frames) -> Self:
        to = nearest_frames(frames.positions)
        centred = frames.positions - frames.positions.mean(axis=1, keepdims=True)
        lengths, longest = np.empty((2, *to.shape))
        by_own, by_other = np.empty((2, *to.shape, frames.n_states))
        for rows in _chunks(len(frames), to.shape[1] * frames.forces[0].size):
            here, there = centred[rows, None], centred[to[rows]]
            # A mirror image has the same energies, so the best fit may reflect.
            left, _, right = np.linalg.svd(there.swapaxes(2, 3) @ here)
            turn = left @ right
            step = there @ turn - here
            squares = np.einsum("bkax,bkax->bka", step, step)
            lengths[rows], longest[rows] = np.sqrt(squares.sum(axis=2)), np.sqrt(squares.max(axis=2))
            by_own[rows] = -np.einsum("bsax,bkax->bks", frames.forces[rows], step)
            by_other[rows] = -np.einsum("bksax,bkax->bks", frames.forces[to[rows]], step @ turn.swapaxes(2, 3))
        return cls(to, lengths, longest < NEAR, frames.energies[to] - frames.energies[:, None], by_own, by_other)
