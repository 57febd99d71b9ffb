"""Settings of the jobs that explore a potential without dynamics."""

from math import prod
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import MAX_STATES, Molecule
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.dynamics import Seed
from aiida_msml.engine.settings.jobs import LabelSettings

MAX_POINTS = 10_000
MAX_PATH_ATOMS = 150
# By the number of atoms: a coordinate's name, its unit, and its lowest and highest value.
COORDINATE_KINDS = {
    2: ("distance", "Angstrom", 0.3, 20),
    3: ("angle", "degrees", 10, 175),
    4: ("dihedral", "degrees", -360, 360),
}


class CrossingSettings(Settings):
    gap_tolerance: float = Field(0.01, ge=0.001)
    """The search ends when the gap is below this (eV), or when a firmer push closes it by less than this."""
    max_gap: float = Field(0.5, gt=0)
    """States that come no nearer than this (eV) do not cross."""


class DescentSettings(Settings):
    step: float = Field(0.1, ge=0.005, le=1)
    """The longest distance between two points, in Angstrom sqrt(amu)."""
    max_points: int = Field(200, ge=2, le=MAX_POINTS)
    """Budget of points."""
    end_gap: float = Field(0.1, ge=0)
    """The path ends where the state below is nearer than this, in eV."""


class ScanCoordinate(Settings):
    atoms: tuple[Annotated[int, Field(ge=0)], ...] = Field(min_length=2, max_length=4)
    """Two atoms for a distance, three for an angle or four for a dihedral, counted from 0."""
    start: float
    """The first value, in Angstrom or degrees."""
    stop: float
    """The last value."""
    points: int = Field(ge=2, le=MAX_POINTS)
    """The number of equally spaced values."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        kind, unit, lowest, highest = COORDINATE_KINDS[len(self.atoms)]
        if len(set(self.atoms)) < len(self.atoms):
            raise InputError(f"The scanned {kind} names an atom twice: give {len(self.atoms)} different ones.")
        if self.start == self.stop or not all(lowest <= value <= highest for value in (self.start, self.stop)):
            raise InputError(
                f"A {kind} cannot be scanned from {self.start:g} to {self.stop:g}: give two different values "
                f"between {lowest} and {highest} {unit}."
            )
        return self

    @property
    def values(self) -> Floats:
        return np.linspace(self.start, self.stop, self.points)

    def title(self, molecule: Molecule) -> str:
        """Such as `C0-N1 (Angstrom)`."""
        return f"{molecule.chain_name(self.atoms)} ({COORDINATE_KINDS[len(self.atoms)][1]})"


class ScanSettings(Settings):
    coordinates: tuple[ScanCoordinate, ...] = Field((), max_length=2)
    """One or two. The last varies fastest."""
    relaxed: bool = False
    """Minimise the energy of `state` in all other coordinates at each point."""

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        if len({min(c.atoms, c.atoms[::-1]) for c in self.coordinates}) < len(self.coordinates):
            raise InputError("The scan has the same coordinate twice: remove or change one.")
        if (size := prod(coordinate.points for coordinate in self.coordinates)) > MAX_POINTS:
            raise InputError(f"The scan has {size:,} points, over the limit of {MAX_POINTS:,}: use fewer.")
        return self


class PathSettings(LabelSettings):
    kind: Literal["crossing", "minimum", "mep", "scan", "interpolation"]
    """A minimum-energy crossing point, a minimum, a minimum-energy path, a scan, or an interpolated path."""
    state: int = Field(1, ge=0, lt=MAX_STATES)
    """The state to minimise or follow. A crossing point is between it and the one below."""
    frame: int | None = None
    """Of a dataset with several frames, start from this one: 0 is the first, and -1 the last."""
    max_steps: int = Field(200, ge=1, le=10_000)
    """Budget of steps for each optimisation."""
    shake: float = Field(0.01, ge=0, le=0.2)
    """Random displacement (Angstrom) before a crossing point or a relaxed point is sought, to break any symmetry."""
    seed: Seed = 0
    """Seeds those displacements."""
    interpolation_steps: int = Field(10, ge=1, le=1000)
    """Steps from each structure of an interpolation to the next."""
    crossing: CrossingSettings = CrossingSettings()
    mep: DescentSettings = DescentSettings()
    scan: ScanSettings = ScanSettings()

    @property
    def optimises(self) -> bool:
        return self.kind in ("crossing", "minimum", "mep") or self.scan.relaxed

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.kind == "scan") != bool(self.scan.coordinates):
            raise InputError("The `kind` scan and `scan.coordinates` go together: give both or neither.")
        if self.optimises and self.state >= self.reference.states:
            raise InputError(
                f"There is no state {self.state}, since states count from 0 and there are {self.reference.states}: "
                "lower `state`, or use more `reference.states`."
            )
        if self.kind == "crossing" and self.state == 0:
            raise InputError("A crossing point lies between `state` and the one below: raise `state` to 1 or more.")
        if self.kind == "crossing" and self.state == 1 and self.reference.single_reference:
            raise InputError(
                f"{self.reference.level} cannot describe a crossing with the ground state: use `casscf` to find one."
            )
        return self
