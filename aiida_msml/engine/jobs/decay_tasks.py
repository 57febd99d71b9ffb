"""The tasks of the search for decay modes."""

from typing import Any

from aiida_msml.engine.analysis.decay.sample import sample_channels
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.records.decay import Findings, read_samples, write_samples
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.settings.decay import DecayModesSettings

FINDINGS_FILE = "findings.json"


def run_coulomb_matrix(job: Job) -> dict[str, Any]:
    findings = Findings.decode(job.paths("findings")[0].read_bytes())
    with open_ensemble(*job.paths("ensemble")) as ensemble:
        samples = sample_channels(ensemble, findings, DecayModesSettings.parse(job.settings))
    write_samples(job.folder / "sample.h5", samples)
    (job.folder / FINDINGS_FILE).write_bytes(findings.encode())
    return {"frames": sum(sum(channel.frames) for channel in findings.channels)}


def run_search(job: Job) -> dict[str, Any]:
    from aiida_msml.engine.analysis.decay.protocol import take_next_step  # only these steps pay for numba

    findings, samples = Findings.decode(job.paths("findings")[0].read_bytes()), read_samples(job.paths("sample")[0])
    take_next_step(findings, samples, DecayModesSettings.parse(job.settings), job.runtime())
    (job.folder / FINDINGS_FILE).write_bytes(findings.encode())
    return {"searches": sum(len(channel.targets) for channel in findings.analysed)}
