"""A model's errors on a labelled dataset."""

from typing import Any

from aiida import orm

from aiida_msml.calculations.datasets import compare
from aiida_msml.calculations.inputs import Inputs
from aiida_msml.data_types import DatasetData, ModelData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.merging.shifts import energy_scale
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.training.checks import labelled_frames
from aiida_msml.workchains.base import StagedWorkChain, after_children
from aiida_msml.workchains.steps import launch_predictions


class EvaluateWorkChain(StagedWorkChain):
    """Compares every state and every extra that both the model and the dataset have."""

    stages = ("dynamics",)
    settings_class = Settings

    @classmethod
    def define(cls, spec: Any) -> None:
        super().define(spec)
        spec.inputs["settings"].default = lambda: orm.Dict({})
        spec.input("model", valid_type=ModelData)
        spec.input("dataset", valid_type=DatasetData)
        spec.outline(cls.predict, cls.compare)
        spec.output("predictions", valid_type=DatasetData)
        spec.output("errors", valid_type=orm.Dict)

    @classmethod
    def check(cls, settings: Settings, inputs: Inputs) -> None:
        dataset, card = inputs["dataset"].frames(), inputs["model"].card
        if not labelled_frames(dataset):
            raise InputError("The dataset has no energies or forces to compare with: label its frames first.")
        for frames in dataset:
            card.check(frames.molecule)
            card.check_bonds(frames.molecule, frames.positions)
            system = card.system_for(frames.molecule)
            # Another model's labels may well stand for the same level, which nothing here can tell.
            levels = {energy_scale(level) for level in (frames.level, system and system.level) if level}
            if len(levels) > 1 and not any(level.startswith("model") for level in levels):
                raise InputError(
                    f"The dataset has {frames.molecule.formula} at `{frames.level}`, but the model learned it at "
                    f"`{system and system.level}`: evaluate it on labels of its own level."
                )

    def predict(self) -> None:
        launch_predictions(self, self.inputs.dataset, self.inputs.model)

    @after_children
    def compare(self) -> None:
        predicted = self.ctx.predictions.outputs.dataset
        self.out("predictions", predicted)
        self.out("errors", compare(self.inputs.dataset, predicted))
