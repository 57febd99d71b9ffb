"""Trajectories as changes of a label, such as their state, and the share that has each label over time.

Shares are Aalen-Johansen estimates. Without losses that is the plain share of trajectories. One that is lost counts
until then, and afterwards follows the others with its label: dropping it would favour the labels that lose fewer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from aiida_msml.engine.analysis.intervals import wilson
from aiida_msml.engine.arrays import Bools, Floats, Ints

LOST = -1
EVENT = np.dtype([("row", "i4"), ("time", "f8"), ("source", "i4"), ("target", "i4")])
BLOCK_ENTRIES = 2**22
TIME_DIGITS = 6  # of a fs, so that equal times from different steps compare as equal


def changes(labels: Ints, times: Floats | float, first_row: int = 0) -> NDArray[np.void]:
    """The events of (trajectories, frames), at these times or this time step. Each enters by an event from LOST."""
    before = np.concatenate([np.full_like(labels[:, :1], LOST), labels[:, :-1]], axis=1)
    rows, frames = np.nonzero(labels != before)
    events = np.empty(len(rows), EVENT)
    events["row"], events["source"], events["target"] = first_row + rows, before[rows, frames], labels[rows, frames]
    events["time"] = np.round(times[frames] if isinstance(times, np.ndarray) else times * frames, TIME_DIGITS)
    return events


@dataclass(frozen=True)
class Shares:
    """All but `time` and `observed` are (labels, times), and the estimates NaN once no trajectory is left."""

    time: Floats
    observed: Floats  # how many trajectories have a known label at each time
    populations: Floats
    lower: Floats
    upper: Floats
    counts: Floats  # of the trajectories that are known to have the label
    stranded: Floats  # the share that was lost with a label that no other trajectory has, so that it follows nobody


class _Moment(NamedTuple):
    """How things stand for the `columns` of some times, and the moves that come next."""

    columns: slice
    shares: Floats  # (labels, weightings)
    counts: Floats
    sources: Ints  # (moves,)
    signs: Floats  # (moves, labels): -1 at the source and 1 at the target
    rates: Floats  # (moves, weightings): the part of its source that each move takes


@dataclass(frozen=True, eq=False)
class Histories:
    size: int
    n_labels: int
    events: NDArray[np.void]  # by row, then by time

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        events = np.concatenate([part.events for part in parts])
        events["row"] = np.cumsum(events["source"] == LOST) - 1
        return cls(sum(part.size for part in parts), max(part.n_labels for part in parts), events)

    def select(self, included: Bools) -> Self:
        events = self.events[included[self.events["row"]]]
        return self.pooled([replace(self, size=int(included.sum()), events=events)])

    def relabelled(self, labels: Ints, n_labels: int) -> Self:
        events, table = self.events.copy(), np.append(labels, LOST)
        events["source"], events["target"] = table[events["source"]], table[events["target"]]
        return replace(self, n_labels=n_labels, events=events)

    @property
    def lost(self) -> int:
        return int((self.events["target"] == LOST).sum())

    def latest(self, rows: Ints, times: Floats) -> NDArray[np.void]:
        """The last event of each of these trajectories at or before each time."""
        return self.events[np.searchsorted(self._order, rows[:, None] + 1j * times.round(TIME_DIGITS), "right") - 1]

    @cached_property
    def _order(self) -> NDArray[np.complexfloating]:
        return self.events["row"] + 1j * self.events["time"]  # numpy sorts by the real part first

    def estimate(self, times: Floats, groups: Floats | None = None) -> Shares:
        """The share of each label, or of each row of `groups` (groups, labels), with 95 % Wilson bands.

        Losses widen the bands: by Greenwood's variance where that exceeds the binomial one of the trajectories still
        observed, and by all that is stranded.
        """
        groups = np.eye(self.n_labels) if groups is None else groups
        shares, counts = np.empty((2, self.n_labels, len(times)))
        variances, covariance, has_losses = np.zeros((len(groups), len(times))), None, self.lost > 0
        for moment in self._walk(times, np.ones((self.size, 1))):
            shares[:, moment.columns], counts[:, moment.columns] = moment.shares, moment.counts
            if has_losses:
                now = moment.shares[:, 0]
                covariance = (np.diag(now) - np.outer(now, now)) / self.size if covariance is None else covariance
                variances[:, moment.columns] = (groups @ covariance * groups).sum(axis=1, keepdims=True)
                covariance = _after_moves(covariance, moment)
        observed, stranded = counts.sum(axis=0), np.where(counts > 0, 0, shares.clip(0))
        values = np.where(observed > 0, (groups @ shares).clip(0, 1), np.nan)
        sizes = np.fmin(observed, values * (1 - values) / np.where(variances > 1e-12, variances, np.nan))
        lower, _ = wilson(values - groups @ stranded, sizes)
        _, upper = wilson(values + (1 - groups) @ stranded, sizes)
        return Shares(times, observed, values, lower, upper, groups @ counts, groups @ stranded)

    def weighted(self, times: Floats, weights: Floats) -> Floats:
        """The shares (labels, times, weightings) if each trajectory counts `weights` (trajectories, weightings)."""
        shares = np.empty((self.n_labels, len(times), weights.shape[1]))
        for moment in self._walk(times, weights):
            shares[:, moment.columns] = moment.shares[:, None]
        return shares

    def batches(self, n_times: int, count: int) -> list[int]:
        """How many of `count` weightings to take at a time."""
        most = max(1, BLOCK_ENTRIES // max(self.n_labels * n_times, len(self.events) // 2))
        return [min(most, count - start) for start in range(0, count, most)]

    def bootstrap(self, times: Floats, count: int, random: np.random.Generator) -> Iterator[Floats]:
        """`weighted` for so many resamples of the trajectories, some at a time."""
        for batch in self.batches(len(times), count):
            draws = [np.bincount(random.integers(self.size, size=self.size), minlength=self.size) for _ in range(batch)]
            yield self.weighted(times, np.stack(draws, axis=1, dtype=float))

    @cached_property
    def _tally(self) -> tuple[Floats, csr_array]:
        """Each distinct (time, stage, source, target) in order, and which trajectories have it.

        At one time, trajectories enter (stage 0), are lost (1), and move (2).
        """
        time, source, target = (self.events[name] for name in ("time", "source", "target"))
        stage = np.select([source == LOST, target == LOST], [0, 1], 2)
        kinds, kind = np.unique(np.stack([time, stage, source, target], axis=1), axis=0, return_inverse=True)
        return kinds, csr_array((np.ones(len(time)), (kind.ravel(), self.events["row"])), (len(kinds), self.size))

    def _walk(self, times: Floats, weights: Floats) -> Iterator[_Moment]:
        kinds, members = self._tally
        sources, targets = kinds[:, 2:].T.astype(int)
        unit, moved = np.eye(self.n_labels + 1, self.n_labels), members @ weights  # the last row stands for LOST
        starts = (np.flatnonzero(np.diff(kinds[:, :2], axis=0).any(axis=1)) + 1).tolist()
        edges = [*starts, len(kinds)]
        columns = [0, *np.searchsorted(times.round(TIME_DIGITS), kinds[starts, 0]).tolist(), len(times)]
        counts = unit[targets[: edges[0]]].T @ moved[: edges[0]]
        shares = counts / counts.sum(axis=0)
        for index, (start, stop) in enumerate(zip(edges, [*edges[1:], len(kinds)], strict=True)):
            own, flows = sources[start:stop], moved[start:stop]
            signs = unit[targets[start:stop]] - unit[own]
            rates = (targets[start:stop, None] != LOST) * flows / np.maximum(counts[own], 1)
            yield _Moment(slice(*columns[index : index + 2]), shares, counts, own, signs, rates)
            shares, counts = shares + signs.T @ (shares[own] * rates), counts + signs.T @ flows


def _after_moves(covariance: Floats, moment: _Moment) -> Floats:
    """Greenwood's recursion: each label's moves are a multinomial sample of the trajectories that have it."""
    step = np.eye(len(covariance))
    np.add.at(step, moment.sources, moment.rates * moment.signs)
    scales = moment.shares[:, 0] ** 2 / np.maximum(moment.counts[:, 0], 1)
    return np.asarray(step.T @ (covariance - np.diag(scales)) @ step + np.diag(scales @ step))
