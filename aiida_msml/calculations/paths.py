"""The job that explores a potential without dynamics."""

from pathlib import Path

from aiida.common.folders import Folder
from aiida.engine import CalcJobProcessSpec

from aiida_msml.calculations.base import EngineCalculation
from aiida_msml.calculations.inputs import Inputs, in_order
from aiida_msml.calculations.reference import check_reference, define_reference_inputs
from aiida_msml.data_types import DatasetData, ModelData
from aiida_msml.engine.paths.starts import path_starts
from aiida_msml.engine.records.frames import Frames, write_dataset
from aiida_msml.engine.settings.paths import PathSettings


def starts_of(settings: PathSettings, inputs: Inputs) -> Frames:
    return path_starts([node.frames() for node in in_order(inputs.get("structures", {}))], settings)


def check_path(settings: PathSettings, inputs: Inputs, model: ModelData | None) -> None:
    states = settings.state + 1 if settings.optimises else 1
    starts = starts_of(settings, inputs)
    check_reference(settings.reference, starts.molecule, model, states)
    if model is not None:
        model.card.check_bonds(starts.molecule, starts.positions)


class PathCalculation(EngineCalculation):
    """A crossing point, a minimum, a minimum-energy path, a scan or an interpolated path.

    In the summary, `axes` names the path's coordinates, `coordinates` has their values for each frame of `dataset`,
    and `problem` says what is missing from the path, if anything.
    """

    task = "path"
    settings_class = PathSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        define_reference_inputs(spec)
        spec.input_namespace("structures", valid_type=DatasetData, help="Where to start, or what to interpolate.")
        spec.output("dataset", valid_type=DatasetData, help="The converged points in order, with their labels.")
        spec.output("failed", valid_type=DatasetData, help="The other points, each with its reason.")

    @classmethod
    def check(cls, settings: PathSettings, inputs: Inputs) -> None:
        check_path(settings, inputs, inputs.get("model"))

    def write_inputs(self, folder: Folder) -> dict[str, list[str]]:
        starts, name = starts_of(PathSettings.parse(self.inputs.settings.get_dict()), self.inputs), "in_starts.h5"
        write_dataset(Path(folder.get_abs_path(name)), [starts])
        return {"starts": [name]}
