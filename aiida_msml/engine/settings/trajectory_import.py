"""What the files of other programs' trajectories do not say."""

from pydantic import Field

from aiida_msml.engine.settings.base import Settings


class TrajectoryImportSettings(Settings):
    charge: int | None = None
    """Total charge, if the files do not state it."""
    multiplicity: int | None = Field(None, ge=1)
    """Spin multiplicity, if the files do not state it."""
    skip_unreadable: bool = False
    """Leave out and name the trajectories that cannot be read, instead of refusing them all."""
    stop_after_ground_state: float | None = Field(None, ge=0)
    """A trajectory that ends early after this many fs in the ground state has relaxed. Default: as its input says."""
    decay_gap: float | None = Field(None, gt=0)
    """A trajectory that ends early in S1, with an S1/S0 gap below this (eV), has decayed."""
    max_energy_drift: float | None = Field(None, gt=0)
    """A trajectory is broken from where its total energy has drifted this far (eV)."""
