"""An ensemble's stored geometries as extended XYZ."""

from pathlib import Path

from aiida_msml.engine.formats.extxyz import write_frame
from aiida_msml.engine.records.ensemble import Ensemble, Outcome


def write_trajectories(path: Path, ensemble: Ensemble) -> None:
    """Every frame names its trajectory's outcome, so that a broken one cannot pass for a good one."""
    stored = {"energies": ensemble.energies, "oscillator_strengths": ensemble.oscillator_strengths}
    with path.open("w", encoding="utf-8") as file:
        for row, ending in enumerate(ensemble.endings):
            last = int(ending["step"])
            states = ensemble.states[row, : last + 1]
            by_frame = {name: series[row] for name, series in stored.items() if series is not None}
            geometries = dict(zip(range(0, last, ensemble.stride), ensemble.positions[row], strict=False))
            hops = ensemble.hops[(ensemble.hops["trajectory"] == ending["trajectory"]) & ~ensemble.hops["frustrated"]]
            geometries.update(zip(hops["step"].tolist(), hops["positions"], strict=True))
            geometries[last] = ending["positions"]
            for step in sorted(geometries):
                frame, between = divmod(step, ensemble.energy_stride)
                info = {
                    **({} if between else {name: values[frame] for name, values in by_frame.items()}),
                    "trajectory": ending["trajectory"],
                    "time": round(step * ensemble.time_step, 9),
                    "step": step,
                    "state": states[step],
                    "outcome": Outcome(ending["outcome"]).name.lower(),
                }
                write_frame(file, ensemble.molecule, {"pos": geometries[step]}, info)
