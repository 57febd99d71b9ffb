"""Follows which species a trajectory is, through the vibrations of a hot molecule."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.analysis.species import Reactant, Species
from aiida_msml.engine.arrays import Bools, Floats, Ints

# A bond breaks beyond the first of these covalent bond lengths, and forms within the second. Between them it stays.
BREAKS, FORMS = 1.6, 1.15
PLANAR_COSINE = 0.5  # likewise, a double bond changes its isomer only within 60 degrees of the other
PERSISTENCE = 10.0  # fs that a species must last


def held(values: NDArray[np.generic], known: Bools) -> NDArray[np.generic]:
    """Along the last axis, each value that is not `known` gives way to the last one that was, or to the first."""
    latest = np.maximum.accumulate(np.where(known, np.arange(known.shape[-1]), 0), axis=-1)
    return np.take_along_axis(values, latest, axis=-1)


def lasting(labels: Ints, real: Bools, interval: float) -> Ints:
    """Without the labels (trajectories, frames) that are not seen to last, in `real` frames `interval` fs apart."""
    frames, confirmed = round(PERSISTENCE / interval), np.zeros_like(real)
    if (checked := labels.shape[1] - frames) > 0:
        runs = np.cumsum(np.diff(labels, axis=1, prepend=labels[:, :1]) != 0, axis=1)
        confirmed[:, :checked] = (runs[:, :checked] == runs[:, frames:]) & real[:, frames:]
    return held(labels, confirmed).astype(int)


class BondingClasses:
    """`species` grows as new ones are met, each under the name of its first example. The reactant is the first."""

    def __init__(self, reactant: Reactant) -> None:
        self._reactant = reactant
        self.species: list[Species] = []
        self._by_key: dict[str, int] = {}
        self._by_switches: dict[tuple[int, ...], int] = {}
        self._index(())
        lengths = reactant.molecule.bond_lengths
        self._breaks, self._forms = (BREAKS * lengths) ** 2, (FORMS * lengths) ** 2

    def __call__(self, positions: Floats) -> Ints:
        """The index into `species` of each frame of (trajectories, frames, atoms, 3)."""
        labels = np.zeros(positions.shape[:2], int)
        if not (found := dict(self._switches(np.ascontiguousarray(positions.transpose(2, 3, 0, 1))))):
            return labels
        numbers, switched = np.array(list(found)), np.stack(list(found.values()), axis=-1)
        is_new = np.asarray(np.diff(switched, axis=1, prepend=False).any(axis=-1))
        labels[is_new] = [self._index(tuple(numbers[now].tolist())) for now in switched[is_new]]
        return held(labels, is_new).astype(int)

    def _switches(self, coordinates: Floats) -> Iterator[tuple[int, NDArray[np.generic]]]:
        """Each switch that any frame of (atoms, 3, trajectories, frames) has, with the frames that do."""
        reactant, first_pair = self._reactant, 0
        for atom in range(len(coordinates) - 1):
            separations = coordinates[atom + 1 :] - coordinates[atom]
            squares = np.einsum("pxtf,pxtf->ptf", separations, separations)
            for pair, square in enumerate(squares, first_pair):
                was_bonded, breaks, forms = reactant.bonded[pair], self._breaks[pair], self._forms[pair]
                if square.max() > breaks if was_bonded else square.min() < forms:
                    apart, together = square > breaks, square < forms
                    yield pair, held(apart if was_bonded else together, apart | together)
            first_pair += len(squares)
        for switch, (bond, was_cis) in enumerate(zip(reactant.double_bonds, reactant.is_cis, strict=True), first_pair):
            cosines = bond.cosines(coordinates)
            if (turned := cosines * (-1 if was_cis else 1) > PLANAR_COSINE).any():
                yield switch, held(turned, abs(cosines) > PLANAR_COSINE)

    def _index(self, switches: tuple[int, ...]) -> int:
        if switches not in self._by_switches:
            species = self._reactant.after(switches)
            if species.key not in self._by_key:
                self._by_key[species.key] = len(self.species)
                self.species.append(species)
            self._by_switches[switches] = self._by_key[species.key]
        return self._by_switches[switches]
