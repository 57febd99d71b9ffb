"""Trajectories as changes of a label, such as their state, and the share that has each label over time.

Without losses that is the plain share of trajectories. One that is lost counts until then, and hands its weight to the
others that have its label: dropping it would favour the labels that lose fewer. They keep that weight as they move on,
so nothing assumes that a trajectory forgets its past. For a plain decay this is the Kaplan-Meier estimate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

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
    """How things stand for the `columns` of some times. The arrays are (labels, weightings)."""

    columns: slice
    shares: Floats
    counts: Floats
    squares: Floats  # the sum of the squared weights of the trajectories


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

        Losses widen the bands, by leaving fewer trajectories with less equal weights, and by all that is stranded.
        """
        groups = np.eye(self.n_labels) if groups is None else groups
        shares, counts, squares = results = np.empty((3, self.n_labels, len(times)))
        for columns, *moment in self._walk(times, np.ones((self.size, 1)), with_squares=True):
            results[..., columns] = moment
        observed, stranded = counts.sum(axis=0), np.where(counts > 0, 0, shares.clip(0))
        values = np.where(observed > 0, (groups @ shares).clip(0, 1), np.nan)
        variances = (1 - values) ** 2 * (groups @ squares) + values**2 * ((1 - groups) @ squares)
        sizes = np.fmin(observed, values * (1 - values) / np.where(variances > 1e-14, variances, np.nan))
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
        most = max(1, BLOCK_ENTRIES // max(self.n_labels * n_times, self.size))
        return [min(most, count - start) for start in range(0, count, most)]

    def bootstrap(self, times: Floats, count: int, random: np.random.Generator) -> Iterator[Floats]:
        """`weighted` for so many resamples of the trajectories, some at a time."""
        for batch in self.batches(len(times), count):
            draws = [np.bincount(random.integers(self.size, size=self.size), minlength=self.size) for _ in range(batch)]
            yield self.weighted(times, np.stack(draws, axis=1, dtype=float))

    @cached_property
    def _moments(self) -> tuple[NDArray[np.void], list[int]]:
        """The events in order, and where each simultaneous set begins. At one time, losses come before moves."""
        stages = np.select([self.events["source"] == LOST, self.events["target"] == LOST], [0, 1], 2)
        order = np.lexsort((stages, self.events["time"]))
        is_first = (np.diff(self.events["time"][order]) > 0) | (np.diff(stages[order]) != 0)
        return self.events[order], (np.flatnonzero(is_first) + 1).tolist()

    def _walk(self, times: Floats, counted: Floats, with_squares: bool = False) -> Iterator[_Moment]:
        """A trajectory holds `stakes` in its label, whose share is spread over all the stakes in it.

        So a loss needs no more than taking its stakes away, and a move trades them for those of another label.
        """
        events, starts = self._moments
        width = counted.shape[1]

        def totals(labels: Ints, values: Floats) -> Floats:
            cells = (labels[:, None] * width + np.arange(width)).ravel()
            return np.asarray(np.bincount(cells, values.ravel(), self.n_labels * width), float).reshape(-1, width)

        stakes, initial = counted / counted.sum(axis=0), events["target"][: self.size]
        counts, shares, squares = totals(initial, counted), totals(initial, stakes), totals(initial, stakes**2)
        staked, edges = shares, [*starts, len(events), len(events)]
        columns = [0, *np.searchsorted(times.round(TIME_DIGITS), events["time"][starts]).tolist(), len(times)]
        for shown, happening in zip(pairwise(columns), pairwise(edges), strict=True):
            prices = np.divide(shares, staked, out=np.ones_like(shares), where=counts > 0)
            yield _Moment(slice(*shown), shares, counts, squares * prices**2)
            if shown[1] == len(times):
                return
            rows, sources, targets = (events[name][slice(*happening)] for name in ("row", "source", "target"))
            old, numbers = stakes[rows], counted[rows]
            counts, staked = counts - totals(sources, numbers), staked - totals(sources, old)
            if with_squares:
                squares = (squares - totals(sources, old**2)) * (counts > 0)
            staked = staked * (counts > 0)
            if targets[0] != LOST:
                flows = old * prices[sources]
                stakes[rows] = new = flows / prices[targets]
                shares = shares + totals(targets, flows) - totals(sources, flows)
                counts, staked = counts + totals(targets, numbers), staked + totals(targets, new)
                if with_squares:
                    squares = squares + totals(targets, new**2)
