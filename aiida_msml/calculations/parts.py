"""Calcfunctions that share work among jobs, and put their ensembles together again."""

from itertools import accumulate, pairwise

from aiida import orm
from aiida.engine import calcfunction

from aiida_msml.calculations.inputs import in_order, numbered
from aiida_msml.data_types import DatasetData, EnsembleData, InitialConditionsData


def even_edges(count: int, most_parts: int) -> list[int]:
    """Where runs of nearly equal length begin and end. None is empty, unless `count` is 0."""
    parts = max(1, min(count, most_parts))
    return [count * part // parts for part in range(parts + 1)]


@calcfunction
def split_dataset(dataset: DatasetData, edges: orm.List) -> dict[str, DatasetData]:
    blocks = dataset.frames()
    firsts = list(accumulate(map(len, blocks), initial=0))
    parts = [
        [block[max(start - first, 0) : max(stop - first, 0)] for block, first in zip(blocks, firsts, strict=False)]
        for start, stop in pairwise(edges.get_list())
    ]
    return numbered([DatasetData.from_frames(part) for part in parts])


@calcfunction
def split_conditions(conditions: InitialConditionsData, edges: orm.List) -> dict[str, InitialConditionsData]:
    whole = conditions.read()
    parts = [whole[start:stop] for start, stop in pairwise(edges.get_list())]
    return numbered([InitialConditionsData.from_record(part) for part in parts])


@calcfunction
def join_ensembles(**ensembles: EnsembleData) -> EnsembleData:
    """The parts must differ in nothing but their trajectories."""
    return EnsembleData.from_streams(stream for ensemble in in_order(ensembles) for stream in ensemble.streams())
