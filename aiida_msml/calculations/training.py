"""The jobs that train networks."""

from aiida.engine import CalcJobProcessSpec

from aiida_msml.calculations.base import EngineCalculation
from aiida_msml.calculations.inputs import Inputs
from aiida_msml.data_types import DatasetData, ModelData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.jobs import LearningCurveSettings
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.checks import check_trainable


class TrainCalculation(EngineCalculation):
    """One model. With `loss.force` 0, it is the energy-only auxiliary model."""

    task = "train"
    settings_class = TrainingSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input("dataset", valid_type=DatasetData, help="Labelled frames of any molecules and state counts.")
        spec.input("start", valid_type=ModelData, required=False, help="Start from this model's weights.")
        spec.output("model", valid_type=ModelData)
        spec.output("predictions", valid_type=DatasetData, help="For up to 256 validation frames of each molecule.")

    @classmethod
    def check(cls, settings: TrainingSettings, inputs: Inputs) -> None:
        start = inputs["start"].card if "start" in inputs else None
        inputs["dataset"].check_with(lambda frames: check_trainable(frames, settings, start))


class LearningCurveCalculation(EngineCalculation):
    """The cross-validated error of a ground-state, energy-only model, for several sizes of training set."""

    task = "learning_curve"
    settings_class = LearningCurveSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input("dataset", valid_type=DatasetData, help="Labelled frames of one molecule.")

    @classmethod
    def check(cls, settings: LearningCurveSettings, inputs: Inputs) -> None:
        dataset = inputs["dataset"].frames()
        check_trainable(dataset, settings.training, None)
        if len(dataset) > 1:
            raise InputError("A learning curve is for one molecule at one level: give a dataset of only that.")
        if not settings.folds <= min(settings.sizes) <= max(settings.sizes) <= len(dataset[0]):
            raise InputError(f"The dataset has {len(dataset[0])} frames: give `sizes` from `folds` up to that.")
