"""Labels for a whole dataset."""

from typing import Any

from aiida import orm
from aiida.engine import if_

from aiida_msml.calculations.inputs import Inputs
from aiida_msml.data_types import DatasetData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.jobs import LabelSettings
from aiida_msml.workchains.base import StagedWorkChain, after_children
from aiida_msml.workchains.references import check_reference_inputs, define_reference_ports, launch_label_job
from aiida_msml.workchains.steps import LABELS, gather_labels, launch_labels, split_at

PILOT_FRAMES = 4


class LabelWorkChain(StagedWorkChain):
    """Splits the frames over the stage's jobs, and restarts those that fail."""

    stages = ("labelling",)
    settings_class = LabelSettings

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        define_reference_ports(spec)
        spec.input("geometries", valid_type=DatasetData, help="The frames to label.")
        spec.input("guides", valid_type=DatasetData, required=False, help="Labelled frames, for their orbitals.")
        spec.outline(cls.setup, if_(cls.needs_pilot)(cls.label_pilot, cls.follow_pilot), cls.label, cls.results)
        spec.output("dataset", valid_type=DatasetData, help="The frames that got good labels.")
        spec.output("failed", valid_type=DatasetData, help="The others, each with its reason.")
        spec.output("orbitals", valid_type=orm.SinglefileData, required=False, help="Molden, of the first label.")

    @classmethod
    def check(cls, settings: LabelSettings, inputs: Inputs) -> None:
        dataset = inputs["geometries"].frames()
        for frames in dataset:
            check_reference_inputs(settings.reference, frames.molecule, inputs)
        if len({frames.molecule for frames in dataset}) > 1 and _is_unguided_split(inputs):
            raise InputError(
                "Jobs that share several molecules could each choose other active orbitals for them: "
                "label one molecule at a time, give `guides`, or use one job."
            )

    def setup(self) -> None:
        self.ctx.update(rest=self.inputs.geometries, guides=self.inputs.get("guides"), pilot=[])

    def needs_pilot(self) -> bool:
        """Without guides, each job would choose the active orbitals for itself."""
        return _is_unguided_split(self.inputs)

    def label_pilot(self) -> None:
        size = self.inputs.geometries.size
        first, *rest = split_at(self.inputs.geometries, sorted({0, min(PILOT_FRAMES, size), size}))
        self.ctx.rest = rest[0] if rest else None
        launch_label_job(self, LABELS, geometries=first)

    @after_children
    def follow_pilot(self) -> None:
        self.ctx.pilot = self.ctx.pop(LABELS)
        self.ctx.guides = self.ctx.pilot[0].outputs.dataset

    def label(self) -> None:
        if self.ctx.rest is None:
            return
        if self.ctx.pilot and not self.ctx.guides.size:
            launch_label_job(self, LABELS, geometries=self.ctx.rest)
        else:
            launch_labels(self, self.ctx.rest, self.ctx.guides)

    @after_children
    def results(self) -> None:
        parts = [*self.ctx.pilot, *self.ctx.get(LABELS, [])]
        self.out_many(gather_labels(parts)._asdict())
        if "orbitals" in parts[0].outputs:
            self.out("orbitals", parts[0].outputs.orbitals)


def _is_unguided_split(inputs: Inputs) -> bool:
    split = inputs["labelling"].get("jobs", 1) > 1 and inputs["geometries"].size > 1
    return bool(split and "guides" not in inputs and "reference_model" not in inputs)
