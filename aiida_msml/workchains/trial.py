"""A few labels before a study: its excitations, its orbitals, and what it would cost."""

from typing import Any

from aiida import orm
from aiida.engine import ExitCode, ProcessBuilder

from aiida_msml.calculations.base import cores_in
from aiida_msml.calculations.trial import estimate_cost, nearby_frames, starting_frames
from aiida_msml.data_types import DatasetData
from aiida_msml.workchains.base import after_children
from aiida_msml.workchains.references import launch_label_job, reference_inputs
from aiida_msml.workchains.study_part import StudyPart

TIMED_SECONDS, MAX_LABELS_PER_CORE = 60, 20


class TrialWorkChain(StudyPart):
    """The first label searches for its orbitals, so the timing is that of a second job, on geometries near it."""

    stages = ("labelling",)

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        spec.input_namespace("structures", valid_type=orm.StructureData, help="The starting isomers.")
        spec.input("start_dataset", valid_type=DatasetData, required=False, help="Labelled frames, for their orbitals.")
        spec.outline(cls.label_starts, cls.time_labels, cls.results)
        spec.output("estimate", valid_type=orm.Dict)
        spec.output("orbitals", valid_type=orm.SinglefileData, required=False, help="Molden, of the first isomer.")
        spec.exit_code(401, "ERROR_LABELS_FAILED", message="A starting structure could not be labelled ({reason}).")

    @classmethod
    def get_builder_from_study(cls, study: ProcessBuilder) -> ProcessBuilder:
        builder = cls.get_builder()
        given = {port: study[port] for port in ("settings", "start_dataset") if port in study}
        builder.update(given, structures=dict(study["structures"]), labelling=dict(study["labelling"]))
        builder.update({port: value for port, value in reference_inputs(study).items() if value})
        return builder

    def label_starts(self) -> None:
        self.report(f"Labelling the starting structures at {self.settings.reference.level}.")
        starts = starting_frames(self.inputs.settings, **self.inputs.structures)
        launch_label_job(self, "trial_starts", geometries=starts, guides=self.inputs.get("start_dataset"))

    @after_children
    def time_labels(self) -> ExitCode | None:
        outputs = self.ctx.trial_starts[0].outputs
        if outputs.failed.size:
            return self.exit_codes.ERROR_LABELS_FAILED.format(reason=outputs.failed.frames()[0].failures[0].decode())
        if "orbitals" in outputs:
            self.out("orbitals", outputs.orbitals)
        each = min(max(round(TIMED_SECONDS / max(outputs.summary["seconds"], 1)), 1), MAX_LABELS_PER_CORE)
        count = orm.Int(each * cores_in(self.options_for("labelling")))
        nearby = nearby_frames(self.inputs.settings, outputs.dataset, count)
        self.report(f"Timing {nearby.size} labels near them.")
        launch_label_job(self, "trial_timing", geometries=nearby, guides=outputs.dataset)
        return None

    @after_children
    def results(self) -> None:
        starts, timed = (self.ctx[name][0].outputs for name in ("trial_starts", "trial_timing"))
        jobs = orm.Int(self.jobs_for("labelling"))
        self.out("estimate", estimate_cost(self.inputs.settings, jobs, starts.dataset, timed.summary, timed.failed))
