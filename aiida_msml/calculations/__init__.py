"""CalcJobs, which run the engine, and calcfunctions, which do only light array work."""

from aiida_msml.calculations.check import CheckCalculation
from aiida_msml.calculations.ensemble import BroadenCalculation, DirectDynamicsCalculation, EnsembleCalculation
from aiida_msml.calculations.kinetics import KineticsCalculation
from aiida_msml.calculations.paths import PathCalculation
from aiida_msml.calculations.reference import LabelCalculation, MinimumCalculation
from aiida_msml.calculations.training import LearningCurveCalculation, TrainCalculation

__all__ = [
    "BroadenCalculation",
    "CheckCalculation",
    "DirectDynamicsCalculation",
    "EnsembleCalculation",
    "KineticsCalculation",
    "LabelCalculation",
    "LearningCurveCalculation",
    "MinimumCalculation",
    "PathCalculation",
    "TrainCalculation",
]
