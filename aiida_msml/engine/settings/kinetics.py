"""Settings of the kinetics: what counts as a product, how hops are sorted, and the statistics."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import Chain, Molecule
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.dynamics import Seed
from aiida_msml.engine.settings.paths import COORDINATE_KINDS

MAX_RULES = 30
MAX_CHAINS = 64
NO_RULE = "other"
LONGEST_DISTANCE = 50.0  # Angstrom; a limit beyond it was meant as an angle


class Coordinate(Settings):
    atoms: Chain | tuple[Chain, ...]
    """Two atoms for a distance, three for an angle or four for a dihedral, counted from 0; or a list of such."""
    combine: Literal["mean", "min", "max"] = "mean"
    """What to take of several."""
    dihedral: Literal["absolute", "signed", "folded"] = "absolute"
    """A dihedral runs from 0 to 180, from -180 to 180, or from 0 (planar either way) to 90."""

    @property
    def chains(self) -> list[Chain]:
        listed = [chain for chain in self.atoms if isinstance(chain, tuple)]
        return listed or [tuple(atom for atom in self.atoms if isinstance(atom, int))]

    @property
    def size(self) -> int:
        return len(self.chains[0])

    @property
    def periodic(self) -> bool:
        return self.dihedral == "signed"

    @field_validator("atoms", mode="wrap")
    @classmethod
    def _read_atoms(cls, value: Any, read: ValidatorFunctionWrapHandler) -> Any:
        try:
            return read(value)
        except ValidationError:
            raise ValueError("give the atoms' numbers as a list, such as [0, 5], or a list of such lists") from None

    @model_validator(mode="after")
    def _check_atoms(self) -> Self:
        if len(self.chains) > MAX_CHAINS:
            raise InputError(f"A coordinate combines {len(self.chains)} others: use {MAX_CHAINS} at the most.")
        for chain in self.chains:
            if not len(chain) == len(set(chain)) == self.size or self.size not in COORDINATE_KINDS or min(chain) < 0:
                raise InputError(
                    f"The atoms {list(chain)} are no coordinate: give 2, 3 or 4 different ones, counted from 0, and "
                    "equally many in each that is combined."
                )
        if self.dihedral != "absolute" and self.size != 4:
            raise InputError(f"The atoms {list(self.chains[0])} are no dihedral: remove `dihedral`, or give four.")
        if self.periodic and self.combine != "mean":
            raise InputError(f"Signed dihedrals have no {self.combine}: combine them by `mean`, or use `absolute`.")
        return self

    def title(self, molecule: Molecule) -> str:
        """Such as `C0-N1 (Angstrom)`."""
        atoms, count = molecule.chain_name(self.chains[0]), len(self.chains)
        details = [f"{self.combine} of {count}"] * (count > 1) + [self.dihedral] * (self.size == 4)
        return f"{', '.join([atoms, *details])} ({COORDINATE_KINDS[self.size][1]})"


class Range(Coordinate):
    above: float | None = None
    """The least value, in Angstrom or degrees."""
    below: float | None = None
    """The value that is no longer in the range. A signed dihedral goes upwards from `above` to this, through 180."""

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        kind, unit = COORDINATE_KINDS[self.size][:2]
        where, limits = f"{kind} {list(self.chains[0])}", [at for at in (self.above, self.below) if at is not None]
        if len(limits) < 1 + self.periodic:
            raise InputError(f"The {where} has no range: give `above` {'and' if self.periodic else 'or'} `below`.")
        lowest, highest = {"signed": (-360.0, 360.0), "folded": (0, 90)}.get(
            self.dihedral, (0, LONGEST_DISTANCE if self.size == 2 else 180)
        )
        signs = ", or set `dihedral: signed`" if self.size == 4 and not self.periodic else ""
        if not all(lowest <= limit <= highest for limit in limits):
            raise InputError(f"The {where} lies between {lowest:g} and {highest:g} {unit}: keep within that{signs}.")
        if self.periodic and (limits[1] - limits[0]) % 360 == 0:
            raise InputError(f"The range of the {where} ends where it begins: change `above` or `below`.")
        if not self.periodic and (self.above or 0) >= (float("inf") if self.below is None else self.below):
            raise InputError(f"The range of the {where} is empty: make `above` less than `below`{signs}.")
        return self


Rules = dict[str, Annotated[tuple[Range, ...], Field(min_length=1, max_length=MAX_RULES)]]


class SpectrumSettings(Settings):
    width: float | None = Field(None, ge=0.005, le=2)
    """Full width at half maximum of each transition's Gaussian, in eV. Default: just enough to smooth the sample."""
    unfiltered_starts: bool = False
    """State that imported or given starts are a sample of the ground state that no excitation window or choice of
    bright states has filtered. Only then do they give a spectrum."""


class KineticsSettings(Settings):
    products: Rules = Field({}, max_length=MAX_RULES)
    """Each product's name, with a range or a list of ranges that must all hold, such as
    `{atoms: [2, 0, 1, 8], below: 60}`. Products are also found from changes in bonding, with or without these."""
    settling_time: float = Field(30, ge=0)
    """A trajectory counts towards a yield once it has been in the ground state for this many fs."""
    hop_classes: Rules = Field({}, max_length=MAX_RULES)
    """Classes of hop geometries, written like `products`."""
    hop_map: tuple[Coordinate, ...] = Field((), max_length=2)
    """The axes of the maps of hop geometries. Default: the coordinates that change most from the start to the hops."""
    counted_hops: Literal["last", "first", "all"] = "last"
    """Which of a trajectory's hops between the same two states are mapped and classed."""
    spectrum: SpectrumSettings = SpectrumSettings()
    resamples: int = Field(1000, ge=100, le=10_000)
    """Bootstrap samples of the trajectories, and permutations in a comparison."""
    seed: Seed = 0
    """Seeds those."""

    @field_validator("products", "hop_classes", mode="before")
    @classmethod
    def _list_single_ranges(cls, rules: Any) -> Any:
        if not isinstance(rules, Mapping):
            return rules
        return {name: [ranges] if isinstance(ranges, Mapping) else ranges for name, ranges in rules.items()}

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name in (*self.products, *self.hop_classes):
            if name == NO_RULE or not name.strip() or len(name) > 100 or not name.isprintable():
                raise InputError(
                    f"{name!r:.60} cannot name a product or a class of hops: use up to 100 printable characters, and "
                    f"leave `{NO_RULE}` for what fits no rule."
                )
        return self

    def check(self, molecule: Molecule, n_states: int) -> None:
        """Refuse atoms that the molecule lacks, and hops where there can be none."""
        for name, coordinates in (*self.products.items(), *self.hop_classes.items(), ("hop_map", self.hop_map)):
            if (last := max((max(map(max, one.chains)) for one in coordinates), default=0)) >= molecule.n_atoms:
                raise InputError(
                    f"`{name}` names atom {last}, but {molecule.formula} has the atoms 0 to {molecule.n_atoms - 1}: "
                    "count them from 0."
                )
        if n_states < 2 and (self.hop_classes or self.hop_map):
            raise InputError("Trajectories on one state do not hop: remove `hop_classes` and `hop_map`.")
