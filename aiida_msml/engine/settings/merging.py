"""How a merge treats labels that cannot stand in one training set."""

from typing import Literal

from pydantic import Field

from aiida_msml.engine.settings.base import Settings


class MergeSettings(Settings):
    """Each list is in order of preference, and acts only on a molecule that needs the choice.

    Frames without a level of theory have the level `unknown`.
    """

    rename_levels: dict[str, str] = Field({})
    """Old name to new, for levels that are the same but for their names."""
    keep_levels: tuple[str, ...] = ()
    """Of a molecule at several levels, keep only this one."""
    shift_to: tuple[str, ...] = ()
    """Of a molecule at several levels, shift the others' energies onto this one, and treat them all as one."""
    max_residual: float = Field(0.1, gt=0)
    """Refuse a shift that leaves a larger root-mean-square difference between the levels, in eV."""
    keep_charges: tuple[int, ...] = ()
    """Of a molecule with several charges, keep only this one."""
    keep_multiplicities: tuple[int, ...] = ()
    """Of a molecule with several multiplicities, keep only this one."""
    disagreeing: Literal["refuse", "drop", "keep"] = "refuse"
    """Where the copies of a geometry have different labels: refuse the merge, drop them all, or keep one."""
