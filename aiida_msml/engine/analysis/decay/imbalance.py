"""How well neighbours in some features predict neighbours in a target: 0 is perfectly, 1 not at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from aiida_msml.engine.analysis.decay import kernels
from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.geometry import wrapped

RANK_ROWS = 256  # at a time
NEIGHBOUR_SHARE = 0.1


@dataclass(frozen=True)
class Features:
    values: Floats  # (features, frames)
    periods: Floats  # (features,), 0 where there is none

    @classmethod
    def standardised(cls, values: Floats, periods: Floats) -> Self:
        """With unit spread, so that equal weights are a fair start."""
        centred = values - values.mean(axis=1, keepdims=True)
        for feature in np.flatnonzero(periods):
            angles = values[feature] * (2 * np.pi / periods[feature])
            centred[feature] = wrapped(angles - np.angle(np.exp(1j * angles).sum())) * (periods[feature] / (2 * np.pi))
        spreads = np.sqrt((centred**2).mean(axis=1))
        # Rounding alone moves a coordinate that was held fixed.
        scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-5 * (1 + abs(values).max(axis=1)))
        return cls(centred * scales[:, None], periods * scales)

    def __len__(self) -> int:
        return len(self.values)

    def chosen(self, columns: Sequence[int]) -> Self:
        return type(self)(self.values[list(columns)], self.periods[list(columns)])

    def frames(self, frames: Ints | Bools) -> Self:
        return type(self)(self.values[:, frames], self.periods)


class Neighbourhoods:
    """The ranks of all frames in the target, as seen from the first `rows` of them.

    `target` is (dimensions, frames). Frames of one group are not each other's neighbours.
    """

    def __init__(self, target: Floats, groups: Ints | None, neighbours: int, rows: int | None = None) -> None:
        self.target, frames = target, target.shape[1]
        groups = np.arange(frames) if groups is None else groups
        self._padding = -frames % kernels.BLOCK
        self.ranks = np.full((min(rows or frames, frames), frames + self._padding), -1, np.float32)
        fewest = frames - np.unique(groups, return_counts=True)[1].max()
        self.k = max(1, min(neighbours, int(NEIGHBOUR_SHARE * fewest)))
        counted = np.arange(1, frames + 1, dtype=np.float32)
        for start in range(0, len(self.ranks), RANK_ROWS):
            block = self.ranks[start : start + RANK_ROWS, :frames]
            own = slice(start, start + len(block))
            excluded = groups[own, None] == groups
            distances = sum((axis[own, None] - axis) ** 2 for axis in target)
            order = np.argsort(np.where(excluded, np.inf, distances), axis=1)
            scales = (2 / (frames + 1 - excluded.sum(axis=1, keepdims=True))).astype(np.float32)
            np.put_along_axis(block, order, counted * scales, axis=1)
            block[excluded] = -1

    def _arguments(self, features: Features, weights: Floats) -> tuple[Floats, Floats, Floats]:
        values = np.zeros((len(features), self.ranks.shape[1]), np.float32)
        values[:, : features.values.shape[1]] = features.values
        return values, features.periods.astype(np.float32), np.array(weights, float)

    def by_row(
        self, features: Features, weights: Floats, rows: int | None = None, gradient: Floats | None = None
    ) -> Floats:
        """The DII is the mean of these. A `gradient` is filled with its derivatives by the weights."""
        return kernels.row_values(*self._arguments(features, weights), self.ranks[:rows], self.k, gradient)

    def dii(self, features: Features, weights: Floats, rows: int | None = None) -> float:
        return float(self.by_row(features, weights, rows).mean())

    def trained(self, features: Features, start: Floats, batch: int | None, epochs: int, rate: float) -> Floats:
        batch = min(batch or len(self.ranks), len(self.ranks))
        return abs(kernels.train(*self._arguments(features, start), self.ranks, self.k, batch, epochs, rate))

    def imbalance(self, features: Features, weights: Floats, rows: int | None = None) -> float:
        """The plain information imbalance: the mean rank of the k nearest neighbours."""
        ranks = self.ranks[:rows, : features.values.shape[1]]
        distances = np.where(ranks < 0, np.inf, 0)
        for values, period, weight in zip(features.values, features.periods, weights, strict=True):
            separations = values[: len(ranks), None] - values
            distances += (weight * (separations - period * np.round(separations / (period or 1)))) ** 2
        return float(np.take_along_axis(ranks, np.argpartition(distances, self.k - 1)[:, : self.k], axis=1).mean())
