"""Streams one batch of trajectories into the ensemble file, in constant memory."""

from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Array, Backend, Ints
from aiida_msml.engine.dynamics.hops import Hops
from aiida_msml.engine.dynamics.parts import Table
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.records.ensemble import ending_type, hop_type, series_strides

BUFFER_BYTES = 2**24
LEAST_TRAJECTORY_BYTES = 2**13  # or a GPU's batch would rewrite each of the file's chunks many times

# What was recorded over some steps: each series' frames, `hops`, `offers`, and the range in `steps`.
Piece = dict[str, NDArray[Any]]
SWARM_NAMES = {"kinetic_energies": "kinetic"}


def offer_type(n_atoms: int) -> np.dtype[np.void]:
    """One row per frame that is offered for labelling."""
    return np.dtype([("reason", "S24"), ("trajectory", "i4"), ("step", "i4"), ("positions", "f8", (n_atoms, 3))])


class _Series:
    """Buffers a window of one time series on the backend."""

    def __init__(self, stored: h5py.Dataset, stride: int, size: int, window: int, backend: Backend) -> None:
        self.stored, self.stride, self._get = stored, stride, backend.get
        self._fill = stored.fillvalue.item()
        wide_type = np.int64 if stored.dtype.kind == "i" else np.float64
        self.buffer = backend.put(np.full((window // stride + 1, size, *stored.shape[2:]), self._fill, wide_type))

    def frames(self, start: int, end: int) -> slice:
        return slice(-(-start // self.stride), -(-end // self.stride))

    def take(self, frames: slice) -> NDArray[Any]:
        filled = self.buffer[: frames.stop - frames.start]
        values = self._get(filled).swapaxes(0, 1).astype(self.stored.dtype, order="C")
        filled[:] = self._fill
        return values


class Recorder:
    """It holds the steps from `start` on, and must be emptied with `take` before step `start + window`."""

    def __init__(self, file: h5py.File, rows: slice, trajectories: Ints, backend: Backend) -> None:
        self._get, self._rows, size = backend.get, rows, len(trajectories)
        strides = series_strides(file)
        step_bytes = sum(8 * np.prod(file[name].shape[2:]) / stride for name, stride in strides.items())
        fitting = int(max(BUFFER_BYTES / size, LEAST_TRAJECTORY_BYTES) / step_bytes)
        self.window = min(max(fitting, 1), file["states"].shape[1])
        self._series = {name: _Series(file[name], step, size, self.window, backend) for name, step in strides.items()}
        self._targets = [(SWARM_NAMES.get(name, name), each.stride, each.buffer) for name, each in self._series.items()]
        n_atoms = file["positions"].shape[2]
        self.endings = np.zeros(size, ending_type(n_atoms))
        self.endings["trajectory"] = trajectories
        self.tables = {"hops": [np.empty(0, hop_type(n_atoms))], "offers": [np.empty(0, offer_type(n_atoms))]}
        self._untaken = {name: tables[:] for name, tables in self.tables.items()}
        self.start = self._end = 0

    def record(self, swarm: Swarm, step: int) -> None:
        slots = slice(None) if len(swarm) == len(self.endings) else swarm.slots
        for name, stride, buffer in self._targets:
            if step % stride == 0:
                buffer[(step - self.start) // stride, slots] = getattr(swarm, name)
        self._end = step + 1

    def record_hops(self, swarm: Swarm, hops: Hops, step: int) -> None:
        table = self._add_rows("hops", swarm, hops.rows, step)
        table["source"], table["target"], table["gap"] = hops.sources, hops.targets, abs(hops.rises)
        table["frustrated"], table["probability"] = hops.frustrated, hops.probabilities

    def offer(self, swarm: Swarm, rows: Ints, step: int, reason: str) -> None:
        self._add_rows("offers", swarm, rows, step)["reason"] = reason

    def record_endings(self, swarm: Swarm, outcomes: Array, step: int) -> None:
        self.record(swarm, step)
        slots, endings = self._get(swarm.slots), self.endings
        endings["step"][slots], endings["outcome"][slots] = step, outcomes
        endings["positions"][slots] = self._get(swarm.positions)
        endings["velocities"][slots] = self._get(swarm.velocities)

    def take(self) -> Piece:
        """All that is new, for `write`."""
        steps = self.start, max(self.start, self._end)
        piece = {name: series.take(series.frames(*steps)) for name, series in self._series.items()}
        for name, tables in self._untaken.items():
            piece[name] = np.concatenate(tables)
            del tables[1:]
        return {**piece, "steps": np.array(steps)}

    def write(self, piece: Piece) -> None:
        """Store a piece of this job or of an earlier one. Recording goes on where it ends."""
        start, self.start = piece["steps"].tolist()
        for name, series in self._series.items():
            if piece[name].size:
                series.stored[self._rows, series.frames(start, self.start)] = piece[name]
        for name, tables in self.tables.items():
            tables.append(piece[name])

    def _add_rows(self, name: str, swarm: Swarm, rows: Ints, step: int) -> Table:
        table = np.zeros(len(rows), self.tables[name][0].dtype)
        table["trajectory"], table["step"] = self.endings["trajectory"][self._get(swarm.slots)[rows]], step
        table["positions"] = self._get(swarm.positions[rows.tolist()])
        self._untaken[name].append(table)
        return table
