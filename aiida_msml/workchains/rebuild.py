"""Trains a model again from its stored inputs, and compares the two."""

from collections.abc import Mapping
from typing import Any

from aiida import orm
from aiida.common import LinkType
from aiida.engine import ProcessBuilder, while_

from aiida_msml.calculations import TrainCalculation
from aiida_msml.calculations.base import job_options
from aiida_msml.calculations.inputs import Inputs, numbered
from aiida_msml.calculations.rebuilding import compare_training, sum_up_rebuild, traces_of
from aiida_msml.data_types import ModelData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import Settings, merge
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.workchains.base import StagedWorkChain, after_children
from aiida_msml.workchains.builders import staged_builder
from aiida_msml.workchains.resources import load_code
from aiida_msml.workchains.restarts import TrainRestart

# These say where and how a job ran, not what it learned. Without its parent, a restarted job does all the work itself.
CIRCUMSTANCES = ("code", "engine_version", "parent_folder")


class RebuildSettings(Settings):
    chain: bool = False
    """Also rebuild the models that it started from, each from the rebuilt one before it."""
    original_cores: bool = True
    """Give each job the original's number of threads, on which the rounding depends, in place of the stage's."""


def training_job(model: ModelData) -> orm.CalcJobNode | None:
    job = model.creator
    trained = isinstance(job, orm.CalcJobNode) and job.process_type == TrainCalculation.build_process_type()
    return job if trained else None


def jobs_behind(model: ModelData, chain: bool) -> list[orm.CalcJobNode]:
    """The model's job or, with `chain`, all the jobs since random weights or an imported model, oldest first."""
    if (job := training_job(model)) is None:
        raise InputError(
            f"Model {model.pk} was imported, so this profile holds neither its data nor its training settings: "
            "name a model that was trained here, or import the AiiDA archive of its study."
        )
    jobs = [job]
    while chain and "start" in job.inputs and (job := training_job(job.inputs.start)):
        jobs.append(job)
    return jobs[::-1]


def _stored_inputs(job: orm.CalcJobNode) -> dict[str, Any]:
    """A setting that is newer than the job gets its default."""
    stored = job.base.links.get_incoming(link_type=LinkType.INPUT_CALC).nested()
    inputs = {port: node for port, node in stored.items() if port not in CIRCUMSTANCES}
    return {**inputs, "settings": TrainingSettings.parse(job.inputs.settings.get_dict())}


class RebuildWorkChain(StagedWorkChain):
    """A model that differs from the original is a finding, not a failure."""

    stages = ("training",)
    settings_class = RebuildSettings

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        spec.input("model", valid_type=ModelData, help="The original.")
        spec.outline(cls.trace, while_(cls.has_jobs_left)(cls.train, cls.compare), cls.results)
        spec.output("model", valid_type=ModelData, help="The rebuilt model.")
        spec.output("comparison", valid_type=orm.Dict, help="`identical`, the distances, and what differed.")

    @classmethod
    def get_builder_for(
        cls,
        model: ModelData,
        code: orm.AbstractCode | None = None,
        chain: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> ProcessBuilder:
        """By default on the local code, and with the original's threads unless `options` name `resources`."""
        builder = staged_builder(cls, code or load_code(), options)
        settings = RebuildSettings(chain=chain, original_cores="resources" not in (options or {}))
        builder.update(model=model, settings=settings)
        return builder

    @classmethod
    def check(cls, settings: RebuildSettings, inputs: Inputs) -> None:
        """The last job's dataset stands for the others, since reading them all would grow quadratically."""
        *_, last = map(_stored_inputs, jobs_behind(inputs["model"], settings.chain))
        TrainCalculation.check(last["settings"], last)

    def trace(self) -> None:
        jobs = jobs_behind(self.inputs.model, self.settings.chain)
        self.ctx.update(originals=[job.uuid for job in jobs], comparisons=[], rebuilt=None)
        if "start" in jobs[0].inputs:
            start = jobs[0].inputs.start
            self.report(f"Starting from the {'stored' if training_job(start) else 'imported'} model {start.pk}.")

    def has_jobs_left(self) -> bool:
        return len(self.ctx.comparisons) < len(self.ctx.originals)

    def train(self) -> None:
        original, options = self._original(), self.options_for("training")
        if self.settings.original_cores:
            options = merge(options, job_options(original.outputs.summary["environment"]["cores"]))
        metadata = {"options": options, "label": "rebuild", "disable_cache": True}
        job = {**_stored_inputs(original), "code": self.inputs.training.code, "metadata": metadata}
        if self.ctx.rebuilt is not None:
            job["start"] = self.ctx.rebuilt
        clean = orm.Bool(self.inputs.training.get("clean", False))
        self.launch("training", TrainRestart, job=job, clean_workdir=clean)

    @after_children
    def compare(self) -> None:
        ctx, original = self.ctx, self._original()
        ctx.rebuilt = ctx.training.outputs.model
        comparison = compare_training(original=traces_of(original), rebuilt=traces_of(ctx.rebuilt.creator))
        ctx.comparisons.append(comparison.uuid)
        verdict = "identical" if comparison["identical"] else "different"
        self.report(
            f"Job {len(ctx.comparisons)} of {len(ctx.originals)}, model {original.outputs.model.pk}: {verdict}."
        )

    def results(self) -> None:
        each: list[Any] = [orm.load_node(uuid) for uuid in self.ctx.comparisons]
        comparison = sum_up_rebuild(**numbered(each))
        self.out_many({"model": self.ctx.rebuilt, "comparison": comparison})
        self.report(comparison["message"])

    def _original(self) -> Any:
        return orm.load_node(self.ctx.originals[len(self.ctx.comparisons)])
