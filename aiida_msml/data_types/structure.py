"""Between AiiDA's StructureData, which holds isotopes as masses, and the engine's molecules."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from aiida.orm import StructureData
from ase.data import atomic_numbers

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.importing.datasets import read_geometry
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.records.model import System
from aiida_msml.engine.records.molecule import Molecule


def make_structure(molecule: Molecule, positions: Floats) -> StructureData:
    structure = StructureData(pbc=(False, False, False))
    for symbol, mass, position in zip(molecule.symbols, molecule.masses, positions, strict=True):
        structure.append_atom(position=position, symbols=symbol, mass=mass)
    return structure


def structure_frame(structure: StructureData, charge: int, multiplicity: int) -> Frames:
    if any(structure.pbc) or structure.is_alloy or structure.has_vacancies:
        raise InputError("The structure is periodic or disordered: give an isolated molecule, with pbc false.")
    kinds = [structure.get_kind(site.kind_name) for site in structure.sites]
    numbers = tuple(atomic_numbers[kind.symbol] for kind in kinds)
    molecule = Molecule(numbers, charge, multiplicity, tuple(kind.mass for kind in kinds))
    positions = np.array([site.position for site in structure.sites])
    molecule.check_start(positions, "the structure")
    return Frames.unlabelled(molecule, positions, make_origins(1, "structure"))


def read_start(path: Path, masses: Mapping[int, float] | None = None) -> Frames:
    frames = read_geometry(path)
    frames.molecule.check_start(frames.positions[0], path.name)
    return replace(frames, molecule=frames.molecule.with_masses(masses or {}, path.name))


def stated_electrons(molecule: Molecule | System) -> dict[str, int]:
    """The charge and multiplicity, where a file has made them differ from a neutral singlet's."""
    neutral_singlet = {"charge": 0, "multiplicity": 1}
    return {
        name: getattr(molecule, name) for name, plain in neutral_singlet.items() if getattr(molecule, name) != plain
    }


def read_structure(path: Path | str, masses: Mapping[int, float] | None = None) -> StructureData:
    """Read one geometry from XYZ, or any format that ASE reads. `masses` (amu, by atom index) sets isotopes.

    A charge or multiplicity on the comment line is kept in the attributes `charge` and `multiplicity`, where
    builders find it.
    """
    path = Path(path)
    frames = read_start(path, masses)
    molecule = frames.molecule
    structure = make_structure(molecule, frames.positions[0])
    structure.label = path.name
    structure.base.attributes.set_many(stated_electrons(molecule))
    return structure
