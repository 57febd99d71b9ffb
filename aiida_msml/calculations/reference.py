"""The jobs that run the reference method."""

from pathlib import Path
from typing import Any

from aiida import orm
from aiida.common.folders import Folder
from aiida.engine import CalcJobProcessSpec

from aiida_msml.calculations.base import EngineCalculation
from aiida_msml.calculations.inputs import Inputs
from aiida_msml.data_types import DatasetData, ModelData, NormalModesData
from aiida_msml.data_types.structure import structure_frame
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import write_dataset
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.jobs import LabelSettings, MinimumSettings
from aiida_msml.engine.settings.reference import ReferenceSettings
from aiida_msml.engine.settings.stand_ins import ModelReferenceSettings


def check_reference(reference: ReferenceSettings, molecule: Molecule, model: ModelData | None, states: int = 1) -> None:
    """`states` is how many a model that stands in must have for this molecule."""
    reference.check(molecule)
    if isinstance(reference, ModelReferenceSettings) != (model is not None):
        raise InputError("The reference method `model` and a model input go together: give both or neither.")
    if model is not None:
        model.card.check(molecule, states)
        model.card.check_extras(reference.extras)


def define_reference_inputs(spec: CalcJobProcessSpec) -> None:
    spec.input("model", valid_type=ModelData, required=False, help="For the reference method `model`.")
    spec.input(
        "guides",
        valid_type=DatasetData,
        required=False,
        help="Labelled frames. Each calculation starts from the orbitals of the nearest one.",
    )


class ReferenceCalculation(EngineCalculation):
    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        define_reference_inputs(spec)
        spec.output(
            "orbitals",
            valid_type=orm.SinglefileData,
            required=False,
            help="As Molden: the orbitals of the minimum, or of the first label of a job without `guides`.",
        )

    @classmethod
    def output_files(cls) -> dict[str, tuple[str, Any]]:
        return {**super().output_files(), "orbitals": ("orbitals.molden", orm.SinglefileData)}


class LabelCalculation(ReferenceCalculation):
    """Energies and forces of all states, for many geometries."""

    task = "label"
    settings_class = LabelSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input("geometries", valid_type=DatasetData, help="The frames to label.")
        spec.output("dataset", valid_type=DatasetData, help="The frames that got good labels.")
        spec.output("failed", valid_type=DatasetData, help="The others, each with its reason.")

    @classmethod
    def check(cls, settings: LabelSettings, inputs: Inputs) -> None:
        for frames in inputs["geometries"].frames():
            check_reference(settings.reference, frames.molecule, inputs.get("model"))


class MinimumCalculation(ReferenceCalculation):
    """The nearest ground-state minimum, and its normal modes."""

    task = "minimum"
    settings_class = MinimumSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input("structure", valid_type=orm.StructureData, help="Where to start. Its masses set the isotopes.")
        spec.output("modes", valid_type=NormalModesData, help="The minimum and its modes.")
        spec.output("dataset", valid_type=DatasetData, help="The labelled minimum, with its orbitals.")

    @classmethod
    def check(cls, settings: MinimumSettings, inputs: Inputs) -> None:
        start = structure_frame(inputs["structure"], settings.charge, settings.multiplicity)
        check_reference(settings.reference, start.molecule, inputs.get("model"))

    def write_inputs(self, folder: Folder) -> dict[str, list[str]]:
        settings, name = MinimumSettings.parse(self.inputs.settings.get_dict()), "in_structure.h5"
        start = structure_frame(self.inputs.structure, settings.charge, settings.multiplicity)
        write_dataset(Path(folder.get_abs_path(name)), [start])
        return {"structure": [name]}
