"""Datasets and structures from a user's file, whose content picks the reader."""

import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py

from aiida_msml.engine.checking.dataset import Checked, check_reading
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.ase_database import is_database, read_database
from aiida_msml.engine.formats.extxyz import read_xyz
from aiida_msml.engine.formats.json_datasets import PYRAI2MD_JSON, is_json, read_json
from aiida_msml.engine.formats.reading import Reading, blaming
from aiida_msml.engine.formats.runs.labels import holds_trajectories, read_labelled_frames
from aiida_msml.engine.formats.structures import ase_format, read_with_ase
from aiida_msml.engine.records.frames import Frames, read_dataset
from aiida_msml.engine.settings.importing import DatasetOptions

UNIT_OPTIONS = ("length_unit", "energy_unit", "force_unit")


@dataclass(frozen=True)
class Format:
    """A reader applies the options for charge, multiplicity and level, and if it `takes_units`, those for units."""

    recognises: Callable[[Path], bool]  # is asked about folders too
    read: Callable[[Path, DatasetOptions], Reading]
    takes_units: bool = False


def _read_hdf5(path: Path, options: DatasetOptions) -> Reading:
    if options.given("charge", "multiplicity", "level"):
        raise InputError(f"{path.name} states its own charge, multiplicity and level: leave those options out.")
    with blaming(path.name):
        return Reading(read_dataset(path), "aiida-msml HDF5", "our own")


XYZ = Format(Path.is_file, read_xyz, takes_units=True)
THROUGH_ASE = Format(lambda path: ase_format(path) is not None, read_with_ase)
# The first that recognises a path reads it.
DATASET_FORMATS = (
    Format(holds_trajectories, read_labelled_frames),
    Format(lambda path: path.is_file() and h5py.is_hdf5(path), _read_hdf5),
    Format(is_database, read_database, takes_units=True),
    Format(is_json, read_json, takes_units=True),
    THROUGH_ASE,
    XYZ,
)


def read_checked(path: Path, given: Mapping[str, Any]) -> Checked:
    """The frames of a file or folder, sorted by the checks into sound and suspect. `given` are `DatasetOptions`."""
    options = DatasetOptions.parse({name: value for name, value in given.items() if value is not None})
    if zipfile.is_zipfile(path) or path.suffix.lower() == ".safetensors":
        raise InputError(f"{path.name} is not a dataset: if it is a model, use `msml import model`.")
    found = next((known for known in DATASET_FORMATS if known.recognises(path)), None)
    if found is None:
        raise InputError(f"The folder {path.name} holds no trajectory: name the files in it.")
    if not found.takes_units and (needless := options.given(*UNIT_OPTIONS)):
        raise InputError(f"The format of {path.name} fixes its units: leave `{needless[0]}` out.")
    reading = found.read(path, options)
    if options.singlets is not None and reading.format != PYRAI2MD_JSON:
        raise InputError(f"`--singlets` applies only to PyRAI2MD's JSON, which {path.name} is not: leave it out.")
    if options.flip_forces:
        flipped = [replace(block, forces=-block.forces) for block in reading.blocks]
        reading = replace(reading, blocks=flipped, notes=[*reading.notes, "Reversed the sign of the forces."])
    return check_reading(reading, options, path.name)


def read_geometry(path: Path) -> Frames:
    """The one geometry in an XYZ file, or in any other that ASE reads."""
    blocks = (THROUGH_ASE if THROUGH_ASE.recognises(path) else XYZ).read(path, DatasetOptions()).blocks
    if len(blocks) != 1:
        held = "several geometries" if blocks else "no geometry"
        raise InputError(f"{path.name} holds {held}: give each structure its own file.")
    return blocks[0]
