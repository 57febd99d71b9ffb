"""Geometries in any format that ASE reads."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_masses, atomic_masses_common

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.reading import Reading, blaming, check_size, one_frame
from aiida_msml.engine.formats.text import head
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.records.molecule import MAX_ATOMS
from aiida_msml.engine.settings.importing import DatasetOptions

MAX_BYTES = 2**28
# Our own reader takes XYZ, strictly. These others hold pickles or code, or are opened for writing or over a network.
NOT_THROUGH_ASE = ("xyz", "extxyz", "bundletrajectory", "gpw", "py", "db", "aselmdb", "postgresql", "mysql")
COMPRESSED = (".gz", ".bz2", ".xz")  # which could unpack to any size
XYZ_START = re.compile(r"^[ \t]*\d+[ \t]*\n.*\n\s*([a-z]{1,2}[\d_]*|\d+)([ \t]+[-+]?[\d.]\S*){3}", re.M | re.I)
XYZ_TITLE_LINES = 5
# A cell is only a box around the molecule if no atom is this near (Angstrom) to one of another cell.
LEAST_VACUUM = 4.0


def ase_format(path: Path) -> str | None:
    """ASE's name for the format, unless the file is XYZ, whatever its suffix, or none that ASE may read."""
    from ase.io.formats import UnknownFileTypeError, filetype, ioformats

    start = head(path)
    xyz = XYZ_START.search(start)
    if not start or path.suffix.lower() in (".xyz", ".extxyz", *COMPRESSED) or start.startswith("PickleTrajectory"):
        return None
    if xyz and start[: xyz.start()].count("\n") <= XYZ_TITLE_LINES:
        return None
    try:
        name = filetype(str(path.absolute()))
    except UnknownFileTypeError:
        return None
    return name if name in ioformats and ioformats[name].can_read and name not in NOT_THROUGH_ASE else None


def read_with_ase(path: Path, options: DatasetOptions) -> Reading:
    """Geometries without labels. Of a program's output, only the last, which is the result of an optimisation."""
    import ase.io

    check_size(path, MAX_BYTES)
    name = str(ase_format(path))
    last = name.endswith(("-out", "-output"))
    try:
        with warnings.catch_warnings(action="ignore"):
            images = ase.io.read(path.absolute(), "-1:" if last else ":", name, do_not_split_by_at_sign=True)
    except Exception as error:  # each of ASE's readers fails in its own way
        cause = " ".join(f"{type(error).__name__} {error}".split()).partition(". ")[0][:100]
        raise InputError(f"ASE cannot read {path.name} as `{name}` ({cause}): correct it, or give XYZ.") from None
    with blaming(path.name):
        blocks = [_frame(atoms, options, path.name) for atoms in images]
    notes = ["Took only the last geometry, without labels." if last else "Took only the geometries, without labels."]
    if any(atoms.pbc.any() for atoms in images):
        notes.append("Ignored the cell, which is only a box around the molecule.")
    return Reading(blocks, f"{name}, read by ASE", "as ASE converts them", notes=notes)


def _frame(atoms: Any, options: DatasetOptions, name: str) -> Frames:
    if not 2 <= len(atoms) <= MAX_ATOMS or not atoms.numbers.all():
        raise ValueError(f"it has {len(atoms)} atoms, and needs 2 to {MAX_ATOMS} atoms, of which none is a dummy")
    if _is_periodic(atoms):
        raise InputError(
            f"{name} is periodic, with atoms within {LEAST_VACUUM:g} Angstrom of the next cell's: "
            "give one whole, isolated molecule."
        )
    # Formats that store masses mostly store the elements' averages, which name no isotope.
    masses = atoms.get_masses()
    average = np.isclose(masses, atomic_masses[atoms.numbers], rtol=2e-3)
    molecule = options.molecule(atoms.numbers, np.where(average, atomic_masses_common[atoms.numbers], masses))
    frame = one_frame(molecule, atoms.positions, [], None)
    molecule.check_overlap(frame.positions[0], name)
    return frame


def _is_periodic(atoms: Any) -> bool:
    from ase.neighborlist import neighbor_list

    edges = atoms.cell.lengths()[atoms.pbc]
    if (edges <= 1).all():  # PDB files have a cube of 1 Angstrom for no cell
        return False
    return bool(edges.min() < LEAST_VACUUM or neighbor_list("S", atoms, LEAST_VACUUM).any())
