"""The HDF5 file of an ensemble that we exported."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.runs.run import ENDING_KEYS, SERIES, Files, Run, spread
from aiida_msml.engine.records.ensemble import Ensemble, Outcome, open_ensemble, series_strides


def read(files: Files, labels: bool) -> Iterator[Run]:
    try:
        with open_ensemble(files["h5"]) as ensemble:
            for row, name in enumerate(ensemble.names):
                yield replace(_from_ensemble(ensemble, row), name=name)
    except (LookupError, RuntimeError) as error:
        raise InputError(f"it lacks a part of an ensemble ({error})") from None


def _from_ensemble(ensemble: Ensemble, row: int) -> Run:
    ending, molecule = ensemble.endings[row], ensemble.molecule
    geometries = ensemble.geometries(row)
    steps = np.union1d(np.arange(0, ending["step"], ensemble.energy_stride), [*geometries])
    series: dict[str, Any] = {}
    for name, stride in series_strides(ensemble.files[0]).items():
        if name in SERIES:
            own = np.arange(0, ending["step"] + 1, stride)
            series[name] = spread(getattr(ensemble, name)[row, : len(own)], own, steps)
    series["positions"] = spread(np.array([*geometries.values()]), np.array([*geometries]), steps)
    series["velocities"][-1] = ending["velocities"]
    return Run(
        molecule,
        ensemble.time_step,
        steps,
        ensemble.states[row][steps].astype(int),
        has_geometry=np.isin(steps, [*geometries]),
        hops=ensemble.hops_of(row),
        energy_stride=ensemble.energy_stride,
        state_names=ensemble.state_names,
        electrons={"charge": molecule.charge, "multiplicity": molecule.multiplicity},
        start_time=ensemble.start_time,
        least_steps=ensemble.steps,
        outcome=Outcome(ending["outcome"]),
        ending={column: int(ending[column]) for column in (*ENDING_KEYS, "n_modes")},
        program=ensemble.program,
        **series,
    )
