"""PyRAI2MD's initial conditions, plain or in a tar archive."""

import io
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.reading import blaming, check_size
from aiida_msml.engine.formats.text import HEAD_BYTES, head, open_text, read_element, read_numbers
from aiida_msml.engine.records.molecule import MAX_ATOMS

MAX_BYTES = 2**30  # also of all that an archive holds
MAX_MEMBERS = 1000
HEADING = re.compile(r"^\W*init\s+\d+\s+(\d+)\b", re.I | re.M)


class Condition(NamedTuple):
    """In the file's units."""

    line: int
    numbers: tuple[int, ...]
    masses: tuple[float, ...]
    positions: Floats
    velocities: Floats


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(262)
    return start.startswith((b"\xfd7zXZ", b"\x1f\x8b", b"BZh")) or start.endswith(b"ustar")


def is_pyrai2md(path: Path) -> bool:
    return is_archive(path) or HEADING.search(head(path)) is not None


def read_conditions(path: Path) -> list[Condition]:
    check_size(path, MAX_BYTES)
    if not is_archive(path):
        with open_text(path) as text:
            return list(_conditions(text, path.name))
    try:
        with tarfile.open(path) as archive:
            return _from_archive(archive, path.name)
    except tarfile.TarError, lzma.LZMAError, zlib.error, EOFError, OSError, UnicodeDecodeError:
        raise InputError(
            f"{path.name} is not a whole tar archive of UTF-8 text: unpack it, or copy it again."
        ) from None


def _from_archive(archive: tarfile.TarFile, name: str) -> list[Condition]:
    """Nothing is unpacked to disk."""
    found, size = [], 0
    for count, member in enumerate(archive):
        size += member.size
        if size > MAX_BYTES or count >= MAX_MEMBERS:
            raise InputError(f"{name} holds over {MAX_BYTES >> 30} GiB or {MAX_MEMBERS:,} files: pack fewer.")
        stream = archive.extractfile(member) if member.isfile() else None
        if stream and HEADING.search(stream.read(HEAD_BYTES).decode(errors="replace")):
            stream.seek(0)
            found.append(list(_conditions(io.TextIOWrapper(stream, "utf-8-sig"), name)))
    if len(found) != 1:
        raise InputError(f"{name} holds {len(found)} files of initial conditions: give an archive with one.")
    return found[0]


def _conditions(text: Iterable[str], name: str) -> Iterator[Condition]:
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip() and line.lstrip()[0] != "#")
    started = False
    for number, line in lines:
        if not (heading := HEADING.match(line)):
            if started or len(re.findall(r"\d\.\d", line)) >= 6:
                raise InputError(f"Line {number} of {name} should start with `Init`, a number and the atom count.")
            continue  # a title
        started, count = True, int(heading[1][:9])
        rows = [row.split() for _, (_, row) in zip(range(min(count, MAX_ATOMS)), lines, strict=False)]
        with blaming(f"the initial condition at line {number} of {name}"):
            if not 2 <= count == len(rows) or any(len(row) != 9 for row in rows):
                raise ValueError(f"it needs {count} lines of element, position, velocity, mass and charge")
            values = np.array([read_numbers(row[1:8]) for row in rows])
            numbers, usual = zip(*(read_element(row[0]) for row in rows), strict=True)
            if not ((values[:, 6] >= 0) & (values[:, 6] < 1000)).all():
                raise ValueError("masses must be positive, in amu")
        # PyRAI2MD's interpolation tool writes zeros for masses.
        yield Condition(
            number, numbers, tuple(np.where(values[:, 6], values[:, 6], usual)), values[:, :3], values[:, 3:6]
        )
