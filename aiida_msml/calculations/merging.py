"""The calcfunction that merges datasets."""

from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

from aiida import orm
from aiida.engine import calcfunction

from aiida_msml.data_types import DatasetData
from aiida_msml.data_types.base import molecule_attributes
from aiida_msml.engine.merging import merge_frames
from aiida_msml.engine.records.frames import Frames, read_dataset, write_dataset
from aiida_msml.engine.settings.merging import MergeSettings

NAMED, FOUND = "named_", "searched_"  # prefixes of the inputs, which sort in this order


class Part(NamedTuple):
    """One file of a dataset."""

    dataset: DatasetData
    name: str
    blocks: list[Frames]
    merged: list[Frames]


def merge_parts(
    settings: MergeSettings, systems: Sequence[Mapping[str, Any]], datasets: Mapping[str, DatasetData]
) -> tuple[list[Part], dict[str, Any]]:
    """Do the merge, but store nothing. A dataset that a search found gives only its frames of the `systems`."""

    def is_sought(block: Frames) -> bool:
        return {**molecule_attributes(block.molecule), "level": block.level, "states": block.n_states} in systems

    files, offered = [], []
    for port, dataset in sorted(datasets.items()):
        for name, stream in zip(dataset.filenames, dataset.streams(), strict=True):
            files.append((dataset, name, blocks := read_dataset(stream)))
            offered += [block if port.startswith(NAMED) or is_sought(block) else block[:0] for block in blocks]
    merged, report = merge_frames(offered, settings)
    each = iter(merged)
    return [Part(dataset, name, blocks, [next(each) for _ in blocks]) for dataset, name, blocks in files], report


def _streams(parts: list[Part]) -> Iterator[BinaryIO]:
    """An unchanged part keeps its bytes, so the repository does not store it again."""
    for part in parts:
        if not any(map(len, part.merged)):
            continue
        if part.merged == part.blocks:
            with part.dataset.base.repository.open(part.name, "rb") as stream:
                yield stream
        else:
            write_dataset(buffer := BytesIO(), part.merged)
            yield BytesIO(buffer.getvalue())


@calcfunction
def merge_datasets(settings: orm.Dict, systems: orm.List, **datasets: DatasetData) -> dict[str, orm.Data]:
    parts, report = merge_parts(MergeSettings.parse(settings.get_dict()), systems.get_list(), datasets)
    return {"dataset": DatasetData.from_streams(_streams(parts)), "report": orm.Dict(report)}
