"""Coordinates along some of the trajectories, and where all of them end."""

from collections.abc import Sequence

import numpy as np

from aiida_msml.engine.analysis.histories import Histories
from aiida_msml.engine.analysis.rules import values_of
from aiida_msml.engine.arrays import Bools
from aiida_msml.engine.records.ensemble import SOUND, Ensemble
from aiida_msml.engine.records.kinetics import Record
from aiida_msml.engine.settings.kinetics import Coordinate

TRACED, MAX_FRAMES, BINS = 25, 400, 36


def find_traces(
    ensemble: Ensemble, included: Bools, states: Histories, coordinates: Sequence[Coordinate]
) -> Record | None:
    """Of the first trajectories. Each coordinate also has a histogram of the last geometries of all the sound ones."""
    if not coordinates:
        return None
    rows, every = np.flatnonzero(included)[:TRACED], -(-ensemble.positions.shape[1] // MAX_FRAMES)
    positions = np.array([ensemble.positions[row, ::every] for row in rows.tolist()], dtype=float)
    frames = np.arange(positions.shape[1]) * every
    positions[frames >= ensemble.stored_frames(certain_only=False)[rows, None]] = np.nan
    time = frames * ensemble.stride * ensemble.time_step
    last = ensemble.endings["positions"][included & np.isin(ensemble.endings["outcome"], SOUND)]
    traces = []
    for coordinate in coordinates:
        counts, edges = np.histogram(values_of(coordinate, last), BINS)
        along = values_of(coordinate, positions).round(4)
        traces.append({"title": coordinate.title(ensemble.molecule), "along": along, "edges": edges, "ends": counts})
    return {
        "time": time,
        "trajectories": ensemble.endings["trajectory"][rows],
        "states": states.latest(rows, time)["target"],
        "coordinates": traces,
    }
