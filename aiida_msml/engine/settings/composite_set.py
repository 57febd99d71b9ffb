"""Settings of the composite initial set."""

from typing import Self

from pydantic import Field, model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import MAX_STATES
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.paths import CrossingSettings


class CompositeSetSettings(Settings):
    wigner_points: int = Field(50, ge=10, le=10_000)
    """Wigner samples of each starting isomer and each product."""
    path_steps: int = Field(8, ge=0, le=50)
    """Interpolated points from a starting isomer to its crossing point, and from there to each other minimum."""
    displacements: int = Field(3, ge=0, le=20)
    """Wigner samples around each interpolated point."""
    crossing_state: int = Field(1, ge=1, lt=MAX_STATES)
    """The crossing point is between this state and the one below."""
    crossing: CrossingSettings = CrossingSettings()
    trajectories: int = Field(6, ge=0, le=1000)
    """Short trajectories on the reference method, otherwise as under `dynamics`. Each step is one calculation."""
    duration: float = Field(50, gt=0, le=1000)
    """Of those trajectories, in fs."""
    time_step: float = Field(0.5, ge=0.01, le=5)
    """Of those trajectories, in fs."""
    snapshot_interval: float = Field(5, gt=0)
    """Time between their labelled snapshots, in fs."""

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        if not self.time_step <= self.snapshot_interval <= self.duration:
            raise InputError(
                "The composite set's `snapshot_interval` must lie between its `time_step` and its `duration`: "
                "change one of them."
            )
        return self

    def labels(self, minima: int = 1, crossings: int = 1) -> int:
        """The most that the set can take. Each crossing point is joined to every isomer and product."""
        steps, every = (round(time / self.time_step) for time in (self.duration, self.snapshot_interval))
        along_paths = crossings * self.path_steps * (1 + self.displacements)
        return minima * (self.wigner_points + along_paths) + self.trajectories * (steps // every)
