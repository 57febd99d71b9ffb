"""Settings of the single jobs, and the message that starts the engine."""

from typing import Any, Literal

from pydantic import Field

from aiida_msml import __version__
from aiida_msml.engine.records.hdf5 import FORMAT_VERSION
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.dynamics import WignerSettings
from aiida_msml.engine.settings.reference import Reference
from aiida_msml.engine.settings.training import TrainingSettings

JOB_FILE = "job.json"
SUMMARY_FILE = "summary.json"
PROGRESS_FILE = "progress.txt"
CHECKPOINT_FOLDER = "checkpoint"
SAVED_FILE = "saved"  # is there once this job has added to the checkpoints

CHECK_SECONDS = 600  # the wall time of a job that only checks a code
HESSIAN_STEP = 0.005  # Angstrom

Device = Literal["cpu", "cuda"]


class JobDescription(Settings):
    format_version: int = FORMAT_VERSION
    engine_version: str = __version__
    task: str
    settings: dict[str, Any]
    files: dict[str, list[str]] = Field(default_factory=dict)
    outputs: list[str] = Field(default_factory=list)  # the files whose checksums the summary gives
    cores: int = 1
    device: Device = "cpu"
    memory_mb: int | None = None
    wall_seconds: int | None = None


class CheckSettings(Settings):
    libraries: tuple[Literal["numba", "pyscf", "geometric"], ...] = ("numba", "pyscf", "geometric")
    """What the code must be able to import."""


class LabelSettings(Settings):
    reference: Reference = Field(default={}, validate_default=True)


class MoleculeSettings(LabelSettings):
    charge: int = Field(0, ge=-20, le=20)
    """Total charge."""
    multiplicity: int = Field(1, ge=1, le=9)
    """Spin multiplicity, shared by all the states."""

    def minimum(self) -> MinimumSettings:
        return MinimumSettings(reference=self.reference, charge=self.charge, multiplicity=self.multiplicity)


class MinimumSettings(MoleculeSettings):
    max_steps: int = Field(200, ge=1)
    """Budget of optimisation steps."""
    displacement: float = Field(HESSIAN_STEP, gt=0, le=0.1)
    """Step of the finite-difference Hessian in Angstrom."""


class LearningCurveSettings(Settings):
    training: TrainingSettings = TrainingSettings()
    folds: int = Field(5, ge=2)
    """Folds of the cross-validation."""
    sizes: list[int] = Field(min_length=1)
    """Cross-validate on the first so many frames, for each of these sizes."""


class BroadenSettings(WignerSettings):
    iteration: int = Field(-1, ge=-1)
    """The active-learning iteration, for the origin of the new frames."""
