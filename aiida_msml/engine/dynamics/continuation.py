"""Takes up the trajectories of a finished ensemble where they stopped."""

import h5py

from aiida_msml.engine.dynamics.propagator import Propagator
from aiida_msml.engine.records.ensemble import FINAL_STATE, Ensemble, series_strides
from aiida_msml.engine.records.starts import InitialConditions


def last_frames(earlier: Ensemble) -> InitialConditions:
    [file], endings = earlier.files, earlier.endings
    states = file[FINAL_STATE]["now.states"]
    return InitialConditions(
        earlier.molecule, endings["positions"], endings["velocities"], states, endings["isomer"], endings["n_modes"]
    )


def copy_series(earlier: Ensemble, target: h5py.File) -> None:
    [file] = earlier.files
    for name in series_strides(target):
        source, copy = file[name], target[name]
        for chunk in source.iter_chunks():
            copy[chunk] = source[chunk]


def take_up(propagator: Propagator, earlier: Ensemble, rows: slice) -> None:
    """The stored state is that before the last step was judged, so nothing in it knows that the run ended."""
    [file], recorder = earlier.files, propagator.recorder
    state = file[FINAL_STATE][rows]
    ended = ~state["running"]
    recorder.endings[ended], recorder.start = earlier.endings[rows][ended], earlier.steps
    propagator.restore(state, earlier.steps)
