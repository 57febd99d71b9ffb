"""The task that turns trajectories into lifetimes, yields, hop maps and a spectrum."""

from typing import Any

from aiida_msml.engine.analysis.kinetics import analyse_kinetics
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.records.kinetics import encode_kinetics
from aiida_msml.engine.settings.kinetics import KineticsSettings


def run_kinetics(job: Job) -> dict[str, Any]:
    with open_ensemble(*job.paths("ensemble")) as ensemble:
        kinetics = analyse_kinetics(ensemble, KineticsSettings.parse(job.settings))
        (job.folder / "kinetics.json").write_bytes(encode_kinetics(kinetics))
        return {"trajectories": len(ensemble)}
