"""Distances and angles between atoms, and distances between whole geometries."""

from functools import cache

import numpy as np

from aiida_msml.engine.arrays import Floats, Ints

STRAIGHT = np.radians(12)  # a dihedral means nothing if three of its atoms are this near to a line


@cache
def atom_pairs(n_atoms: int) -> tuple[Ints, Ints]:
    """The first and the second atom of every pair."""
    first, second = np.triu_indices(n_atoms, 1)
    return first, second


def pair_distances(positions: Floats) -> Floats:
    """(..., atoms, 3) -> (..., pairs), in the order of `atom_pairs`."""
    first, second = atom_pairs(positions.shape[-2])
    separations = positions[..., first, :] - positions[..., second, :]
    return np.sqrt(np.einsum("...x,...x->...", separations, separations))


def shape_vectors(positions: Floats) -> Floats:
    """Inverse distances: geometries are near when these are, however they are turned or shifted."""
    return 1 / pair_distances(positions)


def wrapped(angles: Floats) -> Floats:
    return np.asarray((angles + np.pi) % (2 * np.pi) - np.pi)


def measure(chains: Floats) -> Floats:
    """The distance, angle or dihedral (radians) of each chain (..., 2, 3 or 4 atoms, 3)."""
    first, *others = np.moveaxis(np.diff(chains, axis=-2), -2, 0)
    if not others:
        return np.asarray(np.linalg.norm(first, axis=-1))
    normal = np.cross(first, others[0])
    if len(others) == 1:
        return np.asarray(np.arctan2(np.linalg.norm(normal, axis=-1), -(first * others[0]).sum(-1)))
    beyond = np.cross(*others)
    return np.asarray(
        np.arctan2(np.linalg.norm(others[0], axis=-1) * (first * beyond).sum(-1), (normal * beyond).sum(-1))
    )


def has_dihedral(positions: Floats, chain: tuple[int, ...]) -> bool:
    """Whether it is defined in all the geometries (..., atoms, 3)."""
    return bool((np.sin(measure(positions[..., [chain[:3], chain[1:]], :])) > np.sin(STRAIGHT)).all())


def align(moving: Floats, fixed: Floats, reflect: bool = False) -> tuple[Floats, Floats]:
    """`moving` laid on `fixed`, and the turn that did it."""
    centre = fixed.mean(axis=0)
    centred = moving - moving.mean(axis=0)
    left, _, right = np.linalg.svd(centred.T @ (fixed - centre))
    if not reflect:
        left[:, -1] *= np.sign(np.linalg.det(left @ right))
    turn = left @ right
    return centred @ turn + centre, turn
