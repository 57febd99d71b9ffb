"""Workchains, and the builders that set them up from protocols."""

from aiida_msml.workchains.active_learning import ActiveLearningWorkChain
from aiida_msml.workchains.analysis import AnalysisWorkChain
from aiida_msml.workchains.composite_set import CompositeSetWorkChain
from aiida_msml.workchains.decay_modes import DecayModesWorkChain
from aiida_msml.workchains.direct_dynamics import DirectDynamicsWorkChain
from aiida_msml.workchains.dynamics import DynamicsWorkChain
from aiida_msml.workchains.evaluate import EvaluateWorkChain
from aiida_msml.workchains.initial_set import InitialSetWorkChain
from aiida_msml.workchains.label import LabelWorkChain
from aiida_msml.workchains.paths import PathWorkChain
from aiida_msml.workchains.rebuild import RebuildWorkChain
from aiida_msml.workchains.resources import Resources
from aiida_msml.workchains.restarts import TrainRestart
from aiida_msml.workchains.resume import resume_builder
from aiida_msml.workchains.search import SearchWorkChain
from aiida_msml.workchains.stability_check import StabilityCheckWorkChain
from aiida_msml.workchains.study import StudyWorkChain
from aiida_msml.workchains.trial import TrialWorkChain
from aiida_msml.workchains.trust_check import TrustCheckWorkChain

__all__ = [
    "ActiveLearningWorkChain",
    "AnalysisWorkChain",
    "CompositeSetWorkChain",
    "DecayModesWorkChain",
    "DirectDynamicsWorkChain",
    "DynamicsWorkChain",
    "EvaluateWorkChain",
    "InitialSetWorkChain",
    "LabelWorkChain",
    "PathWorkChain",
    "RebuildWorkChain",
    "Resources",
    "SearchWorkChain",
    "StabilityCheckWorkChain",
    "StudyWorkChain",
    "TrainRestart",
    "TrialWorkChain",
    "TrustCheckWorkChain",
    "resume_builder",
]
