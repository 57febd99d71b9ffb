"""Calcfunctions that draw the geometries of a composite initial set. `settings` is a whole study's."""

from dataclasses import replace

import numpy as np
from aiida import orm
from aiida.engine import calcfunction

from aiida_msml.calculations.inputs import in_order
from aiida_msml.data_types import DatasetData, NormalModesData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.sampling.reaction_paths import sample_reaction_paths
from aiida_msml.engine.sampling.wigner import sample_geometries
from aiida_msml.engine.settings.composite_set import CompositeSetSettings
from aiida_msml.engine.settings.study import StudySettings


def composite_of(study: StudySettings) -> CompositeSetSettings:
    if study.learning.initial_set.composite is None:
        raise InputError("These settings have no composite set: set `learning.initial_set.composite` to {} or more.")
    return study.learning.initial_set.composite


@calcfunction
def minimum_geometry(modes: NormalModesData) -> DatasetData:
    minimum = modes.read()
    return DatasetData.from_frames([Frames.unlabelled(minimum.molecule, minimum.positions, make_origins(1, "minimum"))])


@calcfunction
def sample_minima(settings: orm.Dict, isomers: orm.Int, **minima: NormalModesData) -> DatasetData:
    """The first so many `minima` are starting `isomers`, and the rest are products."""
    study = StudySettings.parse(settings.get_dict())
    keys = np.arange(len(minima) * composite_of(study).wigner_points)
    frames = sample_geometries([node.read() for node in in_order(minima)], study.wigner("initial set"), keys)
    reasons = np.where(keys % len(minima) < isomers.value, "wigner", "product_wigner")
    return DatasetData.from_frames([replace(frames, origins=make_origins(len(keys), reasons, iteration=0))])


@calcfunction
def sample_paths(settings: orm.Dict, **ends: NormalModesData | DatasetData) -> dict[str, DatasetData]:
    """`ends` are the minima and the crossing points, each in their order."""
    study, nodes = StudySettings.parse(settings.get_dict()), in_order(ends)
    minima = [node.read() for node in nodes if isinstance(node, NormalModesData)]
    crossings = [node.frames()[0].positions[0] for node in nodes if isinstance(node, DatasetData)]
    points, samples = sample_reaction_paths(minima, crossings, composite_of(study), study.wigner("paths"))
    return {"points": DatasetData.from_frames([points]), "samples": DatasetData.from_frames([samples])}


@calcfunction
def untried_geometries(geometries: DatasetData, dataset: DatasetData, failed: DatasetData) -> DatasetData:
    tried = np.concatenate(
        [block.keys() for block in (*dataset.frames(), *failed.frames())] or [np.empty(0, np.uint64)]
    )
    return DatasetData.from_frames([block[~np.isin(block.keys(), tried)] for block in geometries.frames()])
