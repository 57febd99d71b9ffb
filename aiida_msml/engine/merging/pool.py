"""The frames that are being merged, each in the block that it came in."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.records.frames import Frames

UNKNOWN_LEVEL = "unknown"
# Positions that were written with four decimals still match. Steps of a trajectory or a Hessian are far longer.
POSITION_TOLERANCE = 1e-4  # Angstrom


def level_of(block: Frames) -> str:
    return block.level or UNKNOWN_LEVEL


class Pool:
    """A view of some blocks of a list. Their frames are numbered through, and changes go to the list.

    A block that is not changed stays the same object, by which the caller can tell what to store anew.
    """

    def __init__(self, blocks: list[Frames], indices: Iterable[int] | None = None) -> None:
        self._all = blocks
        self._indices = [index for index in (range(len(blocks)) if indices is None else indices) if len(blocks[index])]

    @property
    def blocks(self) -> list[Frames]:
        return [self._all[index] for index in self._indices]

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def by[T](self, key: Callable[[Frames], T]) -> dict[T, Pool]:
        groups: dict[T, list[int]] = {}
        for index in self._indices:
            if len(self._all[index]):
                groups.setdefault(key(self._all[index]), []).append(index)
        return {value: Pool(self._all, indices) for value, indices in groups.items()}

    def change(self, changed: Callable[[Frames], Frames]) -> None:
        for index in self._indices:
            self._all[index] = changed(self._all[index])

    def keep(self, wanted: Bools) -> None:
        edges = np.cumsum([len(block) for block in self.blocks])[:-1]
        for index, rows in zip(self._indices, np.split(wanted, edges), strict=True):
            if not rows.all():
                self._all[index] = self._all[index][rows]

    def labels(self, name: str) -> Floats:
        """All the `energies` or `forces`, as (frames, states, components), with NaN for what a frame lacks."""
        blocks = self.blocks
        components = 3 * blocks[0].molecule.n_atoms if name == "forces" else 1
        padded = np.full((len(self), max(block.n_states for block in blocks), components), np.nan)
        first = 0
        for block in blocks:
            values = getattr(block, name).reshape(len(block), block.n_states, components)
            padded[first : first + len(block), : block.n_states] = values
            first += len(block)
        return padded


def geometry_numbers(blocks: Sequence[Frames]) -> Ints:
    """A number for each frame of one formula, which is the same for the same atoms in the same order and places."""
    atoms = np.concatenate([np.tile(block.molecule.numbers, (len(block), 1)) for block in blocks])
    positions = np.concatenate([block.positions.reshape(len(block), 3 * atoms.shape[1]) for block in blocks])
    # Exact copies go first, since the pairs among them would grow with the square of their number.
    distinct, inverse = np.unique(np.hstack([positions, atoms]), axis=0, return_inverse=True)
    pairs = KDTree(distinct).query_pairs(POSITION_TOLERANCE, p=np.inf, output_type="ndarray")
    neighbours = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(distinct), len(distinct)))
    return np.asarray(connected_components(neighbours, directed=False)[1][inverse.ravel()])
