"""The steps, for every channel and target."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from aiida_msml.engine.analysis.decay.channels import find_channels
from aiida_msml.engine.analysis.decay.halves import target_values
from aiida_msml.engine.analysis.decay.hotspots import add_hotspots
from aiida_msml.engine.analysis.decay.ranking import rank
from aiida_msml.engine.analysis.decay.sample import sample_channels
from aiida_msml.engine.analysis.decay.search import Map
from aiida_msml.engine.analysis.decay.selection import select_coordinates, select_pairs
from aiida_msml.engine.arrays import Backend
from aiida_msml.engine.checkpoints import pack, unpack
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.records.decay import STEPS, Channel, Findings, Sample, Step, TargetFindings
from aiida_msml.engine.records.ensemble import Ensemble
from aiida_msml.engine.settings.decay import DecayModesSettings, Target

SEARCHES: dict[Step, Callable[[Channel, Target, Sample, DecayModesSettings, Map], TargetFindings]] = {
    "decay_pairs": select_pairs,
    "decay_coordinates": select_coordinates,
    "decay_ranking": rank,
}


def take_next_step(
    findings: Findings, samples: Sequence[Sample], settings: DecayModesSettings, runtime: Runtime
) -> None:
    """Add the step's results to the findings. Each target is saved as it is finished."""
    step = STEPS[STEPS.index(findings.step) + 1]
    work = [
        (channel, target, sample)
        for channel, sample in zip(findings.analysed, samples, strict=True)
        for target in target_values(sample)
        if target in settings.targets
    ]
    finished = runtime.checkpoints.replay(step)
    with ThreadPoolExecutor(runtime.cores) as pool:
        mapping: Map = pool.map if runtime.cores > 1 and settings.imbalance.backend == "msml" else map
        for index, (channel, target, sample) in enumerate(work):
            if index < len(finished):
                channel.targets[target] = TargetFindings.model_validate(unpack(finished[index], Backend()))
                continue
            runtime.checkpoints.stop_if_needed()
            channel.targets[target] = SEARCHES[step](channel, target, sample, settings, mapping)
            runtime.checkpoints.append(step, pack(channel.targets[target].model_dump(), Backend()))
            runtime.progress(index + 1, len(work))
    findings.step = step


def find_decay_modes(ensemble: Ensemble, settings: DecayModesSettings, runtime: Runtime) -> Findings:
    """All five steps in this process, without provenance."""
    findings = find_channels(ensemble, settings)
    samples = sample_channels(ensemble, findings, settings)
    add_hotspots(findings, samples, settings)
    for _ in SEARCHES:
        take_next_step(findings, samples, settings, runtime)
    return findings
