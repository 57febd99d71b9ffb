"""Crossing points, minima, minimum-energy paths and scans, on a model or a reference method."""

from collections.abc import Mapping, Sequence
from typing import Any

from aiida import orm
from aiida.engine import ExitCode, ProcessBuilder

from aiida_msml.calculations.external import check_code
from aiida_msml.calculations.inputs import Inputs, numbered
from aiida_msml.calculations.paths import PathCalculation, check_path, starts_of
from aiida_msml.data_types import DatasetData, ModelData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.paths import PathSettings
from aiida_msml.workchains.base import NOT_CONVERGED, StagedWorkChain, after_children
from aiida_msml.workchains.builders import staged_builder
from aiida_msml.workchains.references import define_reference_ports, resolve_reference
from aiida_msml.workchains.restarts import Restart
from aiida_msml.workchains.steps import as_reference


class PathRestart(Restart):
    _process_class = PathCalculation


def launch_path(chain: StagedWorkChain, name: str, settings: PathSettings, **inputs: Any) -> None:
    """Add a part to `ctx[name]` that starts from `structures`, and has the outputs of `PathCalculation`."""
    model = chain.inputs.get("reference_model")
    chain.launch_job(name, PathRestart, "labelling", settings, part=True, model=model, **inputs)


class PathWorkChain(StagedWorkChain):
    """One path job, with restarts. A path that lacks points has all its outputs, and the exit status 410."""

    stages = ("labelling",)
    settings_class = PathSettings

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        define_reference_ports(spec)
        spec.input_namespace("structures", valid_type=DatasetData, help="Where to start, or what to interpolate.")
        spec.input("guides", valid_type=DatasetData, required=False, help="Labelled frames, for their orbitals.")
        spec.outline(cls.explore, cls.results)
        spec.expose_outputs(PathCalculation, include=("dataset", "failed", "summary"))
        spec.exit_code(NOT_CONVERGED, "WARNING_INCOMPLETE", message="{problem}")

    @classmethod
    def check(cls, settings: PathSettings, inputs: Inputs) -> None:
        check_path(settings, inputs, inputs.get("reference_model"))
        check_code(settings.reference, inputs["labelling"]["code"])

    @classmethod
    def get_builder_from_protocol(
        cls,
        code: orm.AbstractCode,
        structures: DatasetData | Sequence[DatasetData],
        overrides: Mapping[str, Any],
        model: ModelData | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> ProcessBuilder:
        """`overrides` are the settings, which no protocol changes. A `model` takes the place of their `reference`."""
        if model is not None:
            if "reference" in overrides:
                raise InputError("A path runs on a model or on a `reference` method: give only one.")
            overrides = {**overrides, "reference": as_reference(model).resolved()}
        settings = PathSettings.parse(overrides)
        reference, own_inputs = resolve_reference(settings.reference)
        builder = staged_builder(cls, code, options)
        builder.update(own_inputs, settings=settings.model_copy(update={"reference": reference}))
        builder["structures"] = numbered([structures] if isinstance(structures, DatasetData) else list(structures))
        cls.check_inputs(builder)
        reference.check_thoroughly(starts_of(settings, builder).molecule)
        return builder

    def explore(self) -> None:
        self.report(f"Running a {self.settings.kind} job at {self.settings.reference.level}.")
        launch_path(self, "path", self.settings, structures=self.inputs.structures, guides=self.inputs.get("guides"))

    @after_children
    def results(self) -> ExitCode | None:
        [job] = self.ctx.path
        self.out_many(self.exposed_outputs(job, PathCalculation))
        problem = job.outputs.summary["problem"]
        return self.exit_codes.WARNING_INCOMPLETE.format(problem=problem) if problem else None
