"""A model's true errors, from fresh labels of frames of its own trajectories."""

from typing import Any

from aiida import orm

from aiida_msml.calculations.sampling import draw_trust_frames, judge_model
from aiida_msml.data_types import DatasetData, ModelData, NormalModesData
from aiida_msml.workchains.base import after_children
from aiida_msml.workchains.steps import (
    gather_ensemble,
    gather_labels,
    launch_ensemble,
    launch_labels,
    launch_predictions,
)
from aiida_msml.workchains.study_part import StudyPart


class TrustCheckWorkChain(StudyPart):
    """No uncertainty stops these trajectories, so they go wherever a production ensemble would."""

    stages = ("labelling", "dynamics")

    @classmethod
    def define(cls, spec: Any) -> None:
        super().define(spec)
        spec.input("model", valid_type=ModelData)
        spec.input_namespace("modes", valid_type=NormalModesData, help="The starting isomers.")
        spec.input("guides", valid_type=DatasetData, required=False, help="Labelled frames, for their orbitals.")
        spec.input("iteration", valid_type=orm.Int, default=lambda: orm.Int(0), help="Enters the seeds.")
        spec.outline(cls.run_trajectories, cls.label_random_frames, cls.judge)
        spec.output("verdict", valid_type=orm.Dict)
        spec.output("dataset", valid_type=DatasetData, help="The fresh labels.")
        spec.output("failed", valid_type=DatasetData)
        spec.output("predictions", valid_type=DatasetData)

    def run_trajectories(self) -> None:
        settings = self.settings.trust_ensemble(self.inputs.iteration.value)
        launch_ensemble(self, "trust_ensemble", settings, model=self.inputs.model, modes=self.inputs.modes)

    @after_children
    def label_random_frames(self) -> None:
        self.ctx.ensemble = gather_ensemble(self.ctx.trust_ensemble)
        frames = draw_trust_frames(self.inputs.settings, self.ctx.ensemble)
        launch_labels(self, frames, self.inputs.get("guides"))
        launch_predictions(self, frames, self.inputs.model)

    @after_children
    def judge(self) -> None:
        labels, predicted = gather_labels(self.ctx.labels), self.ctx.predictions.outputs.dataset
        verdict = judge_model(self.inputs.settings, self.ctx.ensemble, labels.dataset, labels.failed, predicted)
        self.out_many(
            {"verdict": verdict, "dataset": labels.dataset, "failed": labels.failed, "predictions": predicted}
        )
