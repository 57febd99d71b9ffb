"""Provenance nodes: thin wrappers around the engine's records."""

from aiida_msml.data_types.dataset import DatasetData
from aiida_msml.data_types.decay import DecayModesData, DecaySampleData
from aiida_msml.data_types.ensemble import EnsembleData
from aiida_msml.data_types.kinetics import KineticsData
from aiida_msml.data_types.model import ModelData, ThresholdsData
from aiida_msml.data_types.starts import InitialConditionsData, NormalModesData
from aiida_msml.data_types.structure import read_structure

__all__ = [
    "DatasetData",
    "DecayModesData",
    "DecaySampleData",
    "EnsembleData",
    "InitialConditionsData",
    "KineticsData",
    "ModelData",
    "NormalModesData",
    "ThresholdsData",
    "read_structure",
]
