"""The builder that takes a study on from where it stopped. All that it inherits are inputs of the new study."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

from aiida import orm
from aiida.common import LinkType
from aiida.engine import ProcessBuilder

from aiida_msml.calculations.ensemble import models_of
from aiida_msml.calculations.inputs import in_order, numbered
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import merge
from aiida_msml.engine.settings.study import StudySettings
from aiida_msml.workchains.base import NOT_CONVERGED
from aiida_msml.workchains.lookup import (
    ACTIVE,
    STUDY,
    called,
    continuation_of,
    family_of,
    outputs_of,
    results_of,
    resumed_studies,
)
from aiida_msml.workchains.references import REFERENCE_PORTS
from aiida_msml.workchains.steps import LABELS
from aiida_msml.workchains.study import StudyWorkChain
from aiida_msml.workchains.study_inputs import START_PORTS

KEPT_INPUTS = (*START_PORTS, *REFERENCE_PORTS)
KEPT_OUTPUTS = ("modes", "product_modes", "orbitals", "minima", "learning_curve", "thresholds", "history")
FIXED_SETTINGS = ("reference", "charge", "multiplicity", "seed", "learning.committee")
# These change what the production ensemble samples, but not where its trajectories can go.
PRODUCTION_ONLY = ("trajectories", "seed", "geometry_interval", "energy_interval")


def resume_builder(study: orm.ProcessNode, overrides: Mapping[str, Any] | None = None) -> ProcessBuilder:
    """Continue a study that was killed or failed, or extend a finished one by `overrides` of its settings.

    Raises `InputError` if that cannot be done, or would do nothing.
    """
    _check_resumable(study)
    inputs = study.base.links.get_incoming(orm.Data).nested()
    before = StudySettings.parse(inputs["settings"].get_dict())
    settings = StudySettings.parse(merge(before.resolved(), overrides or {}))
    for name in FIXED_SETTINGS:
        if attrgetter(name)(settings) != attrgetter(name)(before):
            raise InputError(f"A resumed study keeps its `{name}`: to change that, run a new one.")

    builder = StudyWorkChain.get_builder()
    builder.update({port: inputs[port] for port in KEPT_INPUTS if port in inputs})
    for stage in StudyWorkChain.stages:
        builder[stage] = {**(study.get_metadata_inputs() or {}).get(stage, {}), **inputs[stage]}
    builder.update(settings=settings, resumes=orm.Str(study.uuid))
    studies = resumed_studies(study)
    unfinished = [chain for chain in _restart_chains(studies) if not chain.is_finished_ok]
    builder["parent_folders"] = numbered(_last_folders(unfinished))

    loop = next(iter(called(study, "learning")), None)
    learned = outputs_of(loop) if loop and loop.exit_status in (0, NOT_CONVERGED) else inputs.get("learned")
    if learned and _learning_part(settings) == _learning_part(before):
        builder.update(learned=learned, **_kept_ensemble(study, before, settings))
    else:
        builder["earlier"] = _earlier(studies, settings, finished=bool(learned))
    StudyWorkChain.check_inputs(builder)
    return builder


def _check_resumable(study: orm.ProcessNode) -> None:
    if study.process_type != STUDY:
        raise InputError(f"{study.process_label} {study.pk} is no study: run it again instead.")
    if running := [node.pk for node in (study, *family_of(study, filters=ACTIVE)) if not node.is_terminated]:
        raise InputError(
            f"Process {running[0]} of this study has not ended: wait for it, or end it with "
            f"`verdi process kill {running[0]}`."
        )
    if "modes" in (results := results_of(study)) and "minima" not in results:
        raise InputError(f"Study {study.pk} is from version 0.1: run a new one with `start.dataset` and `start.model`.")
    if later := continuation_of(study):
        raise InputError(f"Study {later.pk} has continued this one: resume that, so that its labels are kept.")


def _learning_part(settings: StudySettings) -> dict[str, Any]:
    return {**merge(settings.resolved(), {"dynamics": dict.fromkeys(PRODUCTION_ONLY)}), "analysis": None}


def _kept_ensemble(study: orm.ProcessNode, before: StudySettings, settings: StudySettings) -> dict[str, Any]:
    """The trajectories that have been run, if the new ensemble begins with just those."""
    ensemble = outputs_of(study).get("ensemble")
    if study.exit_status in (0, NOT_CONVERGED) and settings == before:
        raise InputError(
            f"Study {study.pk} has finished: to extend it, `--set` more `learning.max_iterations`, "
            "`learning.max_labels`, `dynamics.trajectories` or `dynamics.duration`."
        )
    if ensemble is None and "earlier_ensemble" in study.inputs:
        ensemble = study.inputs.earlier_ensemble
    wanted = settings.dynamics.trajectories
    if ensemble is None or before.dynamics.changed(trajectories=wanted) != settings.dynamics:
        return {}
    if wanted < (done := ensemble.base.attributes.get("trajectories")):
        raise InputError(f"The study has {done} trajectories, which are kept: set `dynamics.trajectories` to more.")
    return {"earlier_ensemble": ensemble}


def _restart_chains(studies: Iterable[orm.ProcessNode], name: str | None = None) -> list[orm.ProcessNode]:
    """Oldest first, which is the order in which their results were joined."""
    chains = [chain for study in studies for chain in family_of(study, name) if isinstance(chain, orm.WorkChainNode)]
    return sorted((chain for chain in chains if "job" in chain.inputs), key=lambda chain: chain.ctime)


def _last_folders(chains: Iterable[orm.ProcessNode]) -> list[orm.RemoteData]:
    """Newest first, since a job that went on from another has that one's checkpoints too."""
    jobs = sorted((job for chain in chains for job in chain.called), key=lambda job: job.ctime, reverse=True)
    return [job.outputs.remote_folder for job in jobs if "remote_folder" in job.outputs]


def _earlier(studies: list[orm.ProcessNode], settings: StudySettings, finished: bool) -> dict[str, Any]:
    loops = [loop for study in studies for loop in called(study, "learning")]
    outputs = {port: node for loop in loops for port, node in outputs_of(loop).items() if port in KEPT_OUTPUTS}
    if "minima" not in outputs:
        return {}
    rows, learning = in_order(outputs.pop("history", {})), settings.learning
    labels = _labels(studies)
    spent = sum(node.size for port in ("labels", "failed") for node in labels[port].values())
    if finished and len(rows) >= learning.max_iterations:
        raise InputError(f"The study has run {len(rows)} iterations: raise `learning.max_iterations` as well.")
    if finished and spent + learning.trust.frames > learning.max_labels:
        raise InputError(f"The study has spent {spent} labels: raise `learning.max_labels` as well.")
    rows = rows[: learning.max_iterations - 1]  # the loop always takes one more
    initial_sets = [part for loop in loops for part in called(loop, "initial_set")]
    earlier = {
        **labels,
        "outputs": {**outputs, "history": {f"iteration_{row['iteration']:04}": row for row in rows}},
        "in_initial_set": orm.Bool(bool(initial_sets) and not any(part.is_finished_ok for part in initial_sets)),
    }
    if rows:
        earlier["models"] = models_of(rows[-1].creator)
    return earlier


def _labels(studies: list[orm.ProcessNode]) -> dict[str, Any]:
    """Each batch of geometries once: with its labels if any job has finished it, and else as work to finish."""
    batches: dict[str, dict[str, Any]] = {}
    for chain in _restart_chains(studies, LABELS):
        inputs = chain.base.links.get_incoming(link_type=LinkType.INPUT_WORK).nested()["job"]
        batch = batches.setdefault(inputs["geometries"].base.repository.hash(), {})
        batch["unfinished"] = {port: inputs[port] for port in ("geometries", "guides") if port in inputs}
        # The job counts, since a chain that was killed may not have handed on its outputs.
        for job in chain.called:
            if job.is_finished_ok:
                batch.update(labels=job.outputs.dataset, failed=job.outputs.failed)
    done = [batch for batch in batches.values() if "labels" in batch]
    return {
        **{port: numbered([batch[port] for batch in done]) for port in ("labels", "failed")},
        "unfinished": numbered([batch["unfinished"] for batch in batches.values() if "labels" not in batch]),
    }
