"""Settings of trajectories on the reference method itself."""

from pydantic import Field

from aiida_msml.engine.settings.dynamics import MAX_TRAJECTORIES, DynamicsSettings, EnsembleSettings
from aiida_msml.engine.settings.jobs import LabelSettings, MoleculeSettings


class SnapshotSettings(LabelSettings):
    snapshot_interval: float = Field(5, gt=0)
    """Time between the geometries offered for labelling, in fs, rounded to a multiple of `geometry_interval`."""


class DirectEnsembleSettings(SnapshotSettings, EnsembleSettings):
    """Of one job."""


class DirectDynamicsSettings(SnapshotSettings, MoleculeSettings, DynamicsSettings):
    """Direct dynamics from a structure alone. Each step costs a label, so the defaults ask for few."""

    trajectories: int = Field(10, ge=1, le=MAX_TRAJECTORIES)
    """Number of trajectories, shared equally among the starting isomers."""
    time_step: float = Field(0.5, gt=0, le=5)
    """In fs."""
    duration: float = Field(50, gt=0)
    """In fs."""

    def ensemble(self) -> DirectEnsembleSettings:
        return DirectEnsembleSettings(**self.model_dump(exclude={"charge", "multiplicity"}))
