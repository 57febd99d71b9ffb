"""An ensemble's stored geometries, or those of its hops, as extended XYZ."""

from pathlib import Path
from typing import Any

import numpy as np

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.extxyz import write_frame
from aiida_msml.engine.records.ensemble import Ensemble, Outcome


class _Comments:
    """What a comment line says about each step of one trajectory."""

    def __init__(self, ensemble: Ensemble, row: int, name: str) -> None:
        self._ensemble, ending = ensemble, ensemble.endings[row]
        stored = {
            "energies": ensemble.energies,
            "oscillator_strengths": ensemble.oscillator_strengths,
            "kinetic_energy": ensemble.kinetic_energies,
        }
        self._by_frame = {key: series[row] for key, series in stored.items() if series is not None}
        self._states, self._number = ensemble.states[row], ending["trajectory"]
        # Every frame names its trajectory's outcome, so that a broken one cannot pass for a good one.
        self._common = {"outcome": Outcome(ending["outcome"]).name.lower(), "last_step": ending["step"]}
        self._common["ensemble_steps"] = ensemble.steps
        if ending["isomer"]:
            self._common["isomer"] = ending["isomer"]
        if ending["uncertain_step"] >= 0:
            self._common["uncertain_step"] = ending["uncertain_step"]
        if ensemble.program:
            self._common |= {"program": ensemble.program, "name": name, "state_names": " ".join(ensemble.state_names)}

    def at(self, step: int) -> dict[str, Any]:
        ensemble = self._ensemble
        frame, between = divmod(step, ensemble.energy_stride)
        labels = {} if between else {key: values[frame] for key, values in self._by_frame.items()}
        known = {key: values for key, values in labels.items() if not np.isnan(values).all()}
        time = round(ensemble.start_time + step * ensemble.time_step, 9)
        state = self._states[step]
        return {**known, "trajectory": self._number, "time": time, "step": step, "state": state, **self._common}


def write_trajectories(path: Path, ensemble: Ensemble) -> None:
    with path.open("w", encoding="utf-8") as file:
        for row, name in enumerate(ensemble.names):
            comments = _Comments(ensemble, row, name)
            for step, positions in ensemble.geometries(row).items():
                write_frame(file, ensemble.molecule, {"pos": positions}, comments.at(step))


def write_hops(path: Path, ensemble: Ensemble) -> None:
    """The hops that were made, and not the frustrated ones."""
    if ensemble.hops["frustrated"].all():
        raise InputError("No trajectory of this ensemble has hopped: export it without `--hops`.")
    with path.open("w", encoding="utf-8") as file:
        for row, name in enumerate(ensemble.names):
            hops = ensemble.hops_of(row)
            if hops["frustrated"].all():
                continue
            comments = _Comments(ensemble, row, name)
            for hop in hops[~hops["frustrated"]]:
                own = {key: hop[key] for key in ("source", "target", "gap", "probability") if not np.isnan(hop[key])}
                info = {**comments.at(int(hop["step"])), **own, "reason": "hop"}
                write_frame(file, ensemble.molecule, {"pos": hop["positions"]}, info)
