"""The task that explores a potential without dynamics."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.paths.explorer import Explorer
from aiida_msml.engine.potentials.base import ignore_progress
from aiida_msml.engine.records.frames import join_frames, write_dataset
from aiida_msml.engine.settings.paths import PathSettings


def run_path(job: Job) -> dict[str, Any]:
    settings, [starts], runtime = PathSettings.parse(job.settings), job.dataset("starts"), job.runtime()
    settings.reference.check_thoroughly(starts.molecule)
    # The structures may be labelled, and then their orbitals are the nearest guides.
    lent = replace(runtime, guides=[*runtime.guides, *job.dataset("structures")], progress=ignore_progress)
    with closing(settings.reference.build(starts.molecule, lent)) as potential:
        explorer = Explorer(potential, starts.molecule, settings, runtime)
        summary = explorer.run(starts.positions)
    write_dataset(job.folder / "dataset.h5", join_frames(explorer.labelled))
    write_dataset(job.folder / "failed.h5", join_frames(explorer.failed))
    return {**summary, "recalled": potential.recalled}
