"""The header that every stored HDF5 file has: its kind and its format version."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import h5py

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import Molecule

FORMAT_VERSION = 1

type Source = Path | BinaryIO


def check_format_version(version: int, kind: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"This {kind} has format version {version}, but this aiida-msml reads up to "
            f"{FORMAT_VERSION}: upgrade aiida-msml."
        )


@contextmanager
def create_file(target: Source, kind: str) -> Iterator[h5py.File]:
    with h5py.File(target, "w") as file:
        file.attrs.update(kind=kind, format_version=FORMAT_VERSION)
        yield file


@contextmanager
def open_file(source: Source, kind: str) -> Iterator[h5py.File]:
    with h5py.File(source, "r") as file:
        if file.attrs.get("kind") != kind:
            raise InputError(f"This HDF5 file is not an aiida-msml {kind}: give a file that is one.")
        check_format_version(int(file.attrs["format_version"]), kind)
        yield file


def write_molecule(group: h5py.Group, molecule: Molecule) -> None:
    group.attrs.update(
        numbers=molecule.numbers,
        masses=molecule.masses,
        charge=molecule.charge,
        multiplicity=molecule.multiplicity,
    )


def read_molecule(group: h5py.Group) -> Molecule:
    stored = group.attrs
    return Molecule(
        tuple(stored["numbers"]), int(stored["charge"]), int(stored["multiplicity"]), tuple(stored["masses"])
    )
