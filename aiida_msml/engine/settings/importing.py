"""What the user says about a file that does not say it itself."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import MAX_STATES, Molecule
from aiida_msml.engine.settings.base import Settings


class FileOptions(Settings):
    charge: int | None = None
    """Total charge. Default: the file's, otherwise 0."""
    multiplicity: int | None = Field(None, ge=1)
    """Spin multiplicity. Default: the file's lowest, otherwise 1."""
    length_unit: str | None = None
    """Of the file's positions. Default: the format's."""

    def molecule(
        self,
        numbers: Sequence[int],
        masses: Sequence[float] = (),
        charge: int | None = None,
        multiplicity: int | None = None,
    ) -> Molecule:
        """`charge` and `multiplicity` are the file's, which the options may not contradict."""
        charge, multiplicity = self._agreed("charge", charge), self._agreed("multiplicity", multiplicity)
        return Molecule(tuple(numbers), charge or 0, multiplicity or 1, tuple(masses))

    def _agreed(self, name: str, stated: int | None) -> int | None:
        asked: int | None = getattr(self, name)
        if None not in (stated, asked) and stated != asked:
            raise InputError(f"The file has {name} {stated}, not {asked}: leave `--{name}` out.")
        return asked if stated is None else stated

    def given(self, *names: str) -> list[str]:
        """Those of the options that are set, as the command line spells them."""
        unset = type(self)()
        return [f"--{name.replace('_', '-')}" for name in names if getattr(self, name) != getattr(unset, name)]


class DatasetOptions(FileOptions):
    level: str | None = None
    """The level of theory. Default: the file's, otherwise unknown."""
    energy_unit: str | None = None
    """Default: the format's."""
    force_unit: str | None = None
    """Of forces and of gap-times-coupling vectors, as ENERGY/LENGTH. Default: the format's."""
    flip_forces: bool = False
    """The file has gradients where its format has forces, or the reverse."""
    singlets: int | None = Field(None, ge=0, le=MAX_STATES)
    """How many of a PyRAI2MD file's states are singlets. The rest are triplets."""
    keep_suspect: bool = False
    """Keep the frames and files that the checks find fault with."""


class ModesOptions(FileOptions):
    masses: dict[int, Annotated[float, Field(gt=0, lt=1000)]] = Field(default_factory=dict)
    """Isotopes, as amu by atom index. Default: each element's commonest isotope."""


class ConditionsOptions(FileOptions):
    state: int | None = Field(None, ge=0, lt=MAX_STATES)
    """The state that every trajectory starts in. Default: the file's, otherwise 1."""
    velocity_unit: Literal["angstrom/fs", "atomic", "ase"] | None = None
    """Default: the format's."""
