"""Where an ensemble came from, which decides how far to trust it."""

from typing import Any

from aiida_msml.data_types import EnsembleData
from aiida_msml.engine.settings.jobs import LabelSettings
from aiida_msml.workchains.lookup import job_that_ran, loop_that_gave


def origin_of(ensemble: EnsembleData) -> dict[str, Any]:
    """What the trajectories moved on, and the verdict of the loop that made it, if that is a model."""
    origin: dict[str, Any] = dict.fromkeys(("imported", "direct", "summary", "flagged", "decay_gap"))
    job: Any = job_that_ran(ensemble)
    if job is None:
        return {**origin, "imported": True}
    origin.update(flagged="thresholds" in job.inputs, decay_gap=job.outputs.summary["decay_gap"])
    if reference := job.inputs.settings.get("reference"):
        origin["direct"] = LabelSettings.parse({"reference": reference}).reference.level
    elif loop := loop_that_gave(job.inputs.model):
        origin["summary"] = loop.outputs.summary.get_dict()
    return origin
