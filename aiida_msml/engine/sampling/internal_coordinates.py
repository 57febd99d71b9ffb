"""Moving a molecule in redundant internal coordinates: interpolation, and the steps of a scan.

Redundant coordinates cannot all have any values that one likes, least of all in a ring. So each geometry is the one
that comes nearest to them by weighted least squares, found in short steps from the one before.
"""

from collections.abc import Mapping, Sequence
from itertools import permutations
from math import ceil

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.distance import squareform

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.geometry import align, atom_pairs, has_dihedral, measure, pair_distances, wrapped
from aiida_msml.engine.records.molecule import Chain, Molecule
from aiida_msml.engine.topology import bonded_chains, connected_bonds

# Weights, per Angstrom or radian. An atom with three bonds inverts only if its pyramid outweighs its angles.
BOND, ANGLE, TORSION, PYRAMID, CONTACT, SCANNED, TETHER = 5.0, 1.0, 0.5, 1.5, 4.0, 20.0, 1e-3
CHANGING = 0.2  # the share of its weight that an angle or dihedral keeps if a bond of it forms or breaks
CONTACT_MARGIN = 0.8  # Angstrom beyond a bond's length, inside which other pairs repel
STEP = 0.2  # Angstrom or radian
PRECISION, MAX_CORRECTIONS = 1e-6, 20  # of scanned coordinates
DIFFERENCE = 1e-6  # Angstrom


def _weighted_chains(molecule: Molecule, geometries: Floats) -> dict[Chain, float]:
    """The coordinates that follow the bonds of any of the geometries."""
    bonded = np.array([connected_bonds(molecule, positions) for positions in geometries])
    pairs = np.transpose(atom_pairs(molecule.n_atoms))
    graph = squareform(bonded.any(axis=0))
    bonds, angles, dihedrals = bonded_chains(graph)
    lasting = {frozenset(pair) for pair in pairs[bonded.all(axis=0)].tolist()}

    def share(*links: Chain) -> float:
        return 1.0 if lasting.issuperset(map(frozenset, links)) else CHANGING

    chains: dict[Chain, float] = dict.fromkeys(bonds, BOND)
    chains.update({chain: ANGLE * share(chain[:2], chain[1:]) for chain in angles})
    for b, around in enumerate(np.flatnonzero(row).tolist() for row in graph):
        if len(around) == 3:
            # The angle between two planes through the atom, which no bond length changes.
            pyramids = [(a, b, c, d) for a, c, d in permutations(around) if has_dihedral(geometries, (a, b, c, d))]
            chains.update(dict.fromkeys(pyramids[:1], PYRAMID * share(*((b, a) for a in around))))
    for chain in dihedrals:
        if has_dihedral(geometries, chain):
            chains[chain] = TORSION * share(chain[:2], chain[1:3], chain[2:])
    return chains


def _derivatives(positions: Floats, chains: Ints) -> Floats:
    """(chains, 3 x atoms). Finite differences stay finite where an angle is straight."""
    size = 3 * chains.shape[1]
    steps = DIFFERENCE * np.eye(size).reshape(size, 1, -1, 3)
    slopes = wrapped(measure(positions[chains] + steps) - measure(positions[chains] - steps)) / (2 * DIFFERENCE)
    matrix = np.zeros((len(chains), *positions.shape))
    matrix[np.arange(len(chains))[:, None], chains] = slopes.T.reshape(*chains.shape, 3)
    return matrix.reshape(len(chains), positions.size)


class InternalCoordinates:
    """Those of one or two geometries, and any that are `scanned`, which weigh most."""

    def __init__(self, molecule: Molecule, geometries: Floats, scanned: Sequence[Chain] = ()) -> None:
        chains = _weighted_chains(molecule, geometries)
        for chain in scanned:
            chains.pop(chain[::-1], None)
            chains[chain] = SCANNED
        self.chains = sorted(chains, key=len)
        self._weights = np.array([chains[chain] for chain in self.chains])
        self._groups = [np.array([c for c in self.chains if len(c) == n], dtype=int).reshape(-1, n) for n in (2, 3, 4)]
        self._periodic = np.array([len(chain) == 4 for chain in self.chains], dtype=bool)
        self._pairs = np.transpose(atom_pairs(molecule.n_atoms))
        # Nothing repels in a scan, which shows a collision as it is.
        nearest = np.minimum(pair_distances(geometries).min(axis=0), molecule.bond_lengths + CONTACT_MARGIN)
        self._closest = np.where([bool(scanned) or (a, b) in chains for a, b in self._pairs.tolist()], 0, nearest)
        self.torsions: dict[frozenset[int], list[int]] = {}  # the rows of the dihedrals about each axis
        for row, chain in enumerate(self.chains):
            if len(chain) == 4 and (chain in scanned or tuple(sorted(chain[2:])) in chains):  # no pyramid
                self.torsions.setdefault(frozenset(chain[1:3]), []).append(row)

    def values(self, positions: Floats) -> Floats:
        return np.concatenate([measure(positions[group]) for group in self._groups])

    def difference(self, values: Floats, origin: Floats) -> Floats:
        return np.where(self._periodic, wrapped(values - origin), values - origin)

    def turned_together(self, values: Floats, origin: Floats) -> Floats:
        """The difference, but with all the dihedrals about one axis going the same way round."""
        change = self.difference(values, origin)
        for rows in self.torsions.values():
            change[rows] = _one_way(change[rows])
        return change

    def fit(self, targets: Floats, guess: Floats) -> Floats:
        """The geometry near `guess` that comes nearest to `targets`. What they leave open stays as in `guess`."""
        near = pair_distances(guess) < 1.5 * self._closest
        pairs, closest = self._pairs[near], self._closest[near]

        def residuals(flat: Floats) -> Floats:
            positions = flat.reshape(-1, 3)
            misses = self._weights * self.difference(self.values(positions), targets)
            contacts = CONTACT * np.minimum(measure(positions[pairs]) - closest, 0)
            return np.concatenate([misses, contacts, TETHER * (flat - guess.ravel())])

        def jacobian(flat: Floats) -> Floats:
            positions = flat.reshape(-1, 3)
            misses = self._weights[:, None] * np.vstack([_derivatives(positions, group) for group in self._groups])
            contacts = CONTACT * (measure(positions[pairs]) < closest)[:, None] * _derivatives(positions, pairs)
            return np.vstack([misses, contacts, TETHER * np.eye(len(flat))])

        found = least_squares(residuals, guess.ravel(), jacobian, method="lm", x_scale=1.0, ftol=1e-6, max_nfev=200)
        return np.asarray(found.x.reshape(-1, 3))


def _one_way(turns: Floats) -> Floats:
    """Near 180 degrees, the shorter way round may differ from one to the next. Take that of their mean."""
    mean = np.angle(np.exp(1j * turns).sum())
    return np.asarray(mean + wrapped(turns - mean))


def _off_symmetry(positions: Floats) -> Floats:
    """A flat or straight molecule has no gradient that would bend it."""
    return positions + np.random.default_rng(0).normal(scale=1e-4, size=positions.shape)


def interpolate(molecule: Molecule, start: Floats, end: Floats, steps: int) -> Floats:
    """(steps + 1, atoms, 3): `start`, and equal steps to `end`, which may come out turned and shifted."""
    internal = InternalCoordinates(molecule, np.array([start, end]))
    origin = internal.values(start)
    change = internal.turned_together(internal.values(end), origin)
    between = max(1, ceil(abs(change).max(initial=0) / STEP / steps))
    count, path = steps * between, [start]
    for step in range(1, count):
        # The pull towards the end moves what no coordinate holds, such as the twist across a straight chain.
        guess = path[-1] + (align(end, path[-1])[0] - path[-1]) / (count - step + 1)
        path.append(internal.fit(origin + change * step / count, _off_symmetry(guess)))
    return np.array([*path, align(end, path[-1])[0]])[::between]


def set_coordinates(
    molecule: Molecule, positions: Floats, wanted: Mapping[Chain, float], near: Floats | None = None
) -> Floats:
    """Give some coordinates the `wanted` values, and keep the others as far as the bonds allow.

    A dihedral takes along all those about the same axis, so that a whole group turns. `near` is an earlier result
    for these `positions`, from which the way is shorter.
    """
    internal = InternalCoordinates(molecule, positions[None], list(wanted))
    origin = internal.values(positions)
    scanned = [internal.chains.index(chain) for chain in wanted]
    targets = origin.copy()
    targets[scanned] = list(wanted.values())
    change = internal.difference(targets, origin)
    for rows in internal.torsions.values():
        if leading := [row for row in rows if row in scanned]:
            turns = _one_way(change[leading])
            change[rows] = turns.mean()
            change[leading] = turns
    aims = origin + change
    if near is not None:
        positions, change = near, internal.turned_together(aims, internal.values(near))
    for remaining in reversed(range(count := ceil(abs(change).max() / STEP))):
        positions = internal.fit(aims - change * remaining / count, _off_symmetry(positions))
    # Where the others resist, as in a ring, aim beyond the mark by as much as it was missed.
    for _ in range(MAX_CORRECTIONS):
        misses = internal.difference(targets, internal.values(positions))[scanned]
        if abs(misses).max() < PRECISION:
            break
        aims[scanned] += misses
        positions = internal.fit(aims, positions)
    return positions
