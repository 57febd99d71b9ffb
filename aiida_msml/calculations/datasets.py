"""Calcfunctions that bring in, join and compare data."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from aiida import orm
from aiida.engine import calcfunction

from aiida_msml.calculations.inputs import in_order, numbered
from aiida_msml.data_types import DatasetData, InitialConditionsData, ModelData, NormalModesData
from aiida_msml.engine.analysis.accuracy import errors, match
from aiida_msml.engine.importing.datasets import read_checked
from aiida_msml.engine.importing.models import convert_model
from aiida_msml.engine.importing.starts import read_conditions, read_modes


def source_node(path: Path, files: Sequence[Path] = ()) -> orm.SinglefileData | orm.FolderData:
    """A file, or these files of a folder, under the folder's name."""
    if not path.is_dir():
        return orm.SinglefileData(path.absolute())
    folder, name = orm.FolderData(), Path(path.resolve().name)
    for file in files:
        folder.base.repository.put_object_from_file(str(file.absolute()), str(name / file.relative_to(path)))
    return folder


@calcfunction
def import_dataset(source: orm.SinglefileData | orm.FolderData, defaults: orm.Dict) -> dict[str, Any]:
    """The dataset as `result`, the report of its `checks`, and any frames that those set aside as `suspect`."""
    [name] = source.base.repository.list_object_names()
    with source.base.repository.as_path() as folder:
        checked = read_checked(folder / name, defaults.get_dict())
    outputs = {"result": DatasetData.from_frames(checked.dataset), "checks": orm.Dict(checked.report)}
    return {**outputs, "suspect": DatasetData.from_frames(checked.suspect)} if checked.suspect else outputs


@calcfunction
def import_model(source: orm.SinglefileData, options: orm.Dict) -> ModelData:
    with source.as_path() as path, tempfile.TemporaryDirectory() as scratch:
        converted = Path(scratch) / "model.safetensors"
        convert_model(path, converted, options.get("states"))
        return ModelData.from_file(converted)


@calcfunction
def import_modes(source: orm.SinglefileData, options: orm.Dict) -> NormalModesData:
    with source.as_path() as path:
        return NormalModesData.from_record(read_modes(path, options.get_dict())[0])


@calcfunction
def import_conditions(source: orm.SinglefileData, options: orm.Dict) -> InitialConditionsData:
    with source.as_path() as path:
        return InitialConditionsData.from_record(read_conditions(path, options.get_dict())[0])


@calcfunction
def join_datasets(**datasets: DatasetData) -> DatasetData:
    return DatasetData.from_parts_of(in_order(datasets))


def joined(*datasets: DatasetData) -> DatasetData:
    """All the frames in one node, which is a new one only if more than one dataset has frames."""
    filled = [dataset for dataset in datasets if dataset.size] or [datasets[0]]
    return filled[0] if len(filled) == 1 else join_datasets(**numbered(filled))


@calcfunction
def compare(reference: DatasetData, predicted: DatasetData) -> orm.Dict:
    return orm.Dict(errors(match(reference.frames(), predicted.frames())))
