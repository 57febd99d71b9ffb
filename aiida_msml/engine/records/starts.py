"""Where trajectories start: the normal modes of a minimum, and points in phase space."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.records import hdf5
from aiida_msml.engine.records.molecule import Molecule


@dataclass(frozen=True, eq=False)
class ArrayRecord:
    """A molecule and some arrays, stored under their field names."""

    kind: ClassVar[str]

    molecule: Molecule

    @classmethod
    def _array_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name != "molecule"]

    def arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._array_names()}

    def write(self, target: hdf5.Source) -> None:
        with hdf5.create_file(target, self.kind) as file:
            hdf5.write_molecule(file, self.molecule)
            file.update(self.arrays())

    @classmethod
    def read(cls, source: hdf5.Source) -> Self:
        with hdf5.open_file(source, cls.kind) as file:
            return cls(hdf5.read_molecule(file), **{name: file[name][()] for name in cls._array_names()})


@dataclass(frozen=True, eq=False)
class NormalModes(ArrayRecord):
    kind = "normal modes"

    positions: Floats  # (atoms, 3)
    frequencies: Floats  # (modes,) in cm-1; an imaginary one is negative
    modes: Floats  # (modes, atoms, 3), orthonormal in mass-weighted coordinates


@dataclass(frozen=True, eq=False)
class InitialConditions(ArrayRecord):
    kind = "initial conditions"

    positions: Floats  # (trajectories, atoms, 3)
    velocities: Floats  # (trajectories, atoms, 3), Angstrom/fs
    states: Ints  # (trajectories,)
    isomers: Ints  # (trajectories,): which starting minimum each belongs to
    n_modes: Ints  # (trajectories,): 3N-6, or 3N-5 where that minimum is linear

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice | Ints) -> Self:
        return replace(self, **{name: values[rows] for name, values in self.arrays().items()})
