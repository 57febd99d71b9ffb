"""The frequency sections of a Molden file."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.reading import blaming, check_size
from aiida_msml.engine.formats.text import open_text, read_element, read_numbers

MAX_BYTES = 2**28
SECTIONS = ("FREQ", "FR-COORD", "FR-NORM-COORD")
HEADING = re.compile(r"\s*\[([^\]]*)\](.*)")

Line = tuple[int, list[str]]


@dataclass(frozen=True)
class MoldenModes:
    """As the file has them."""

    numbers: tuple[int, ...]
    masses: tuple[float, ...]  # the commonest isotopes', but for atoms named D or T
    positions: Floats
    length_unit: str | None  # if the heading names one
    frequencies: Floats  # an imaginary one is negative
    vectors: Floats  # (frequencies, atoms, 3)


def read_molden(path: Path) -> MoldenModes:
    headings, sections = _sections(path)
    elements, positions = [], []
    frequencies: list[float] = []
    vibrations: list[list[list[float]]] = []
    for number, words in sections["FREQ"]:
        with blaming(f"line {number} of {path.name}"):
            frequencies += map(_frequency, words)
    for number, words in sections["FR-COORD"]:
        with blaming(f"line {number} of {path.name}"):
            elements.append(read_element(words[0]))
            positions.append(_vector(words[1:]))
    for number, words in sections["FR-NORM-COORD"]:
        with blaming(f"line {number} of {path.name}"):
            if words[0].lower().startswith("vibration"):
                vibrations.append([])
            elif not vibrations:
                raise ValueError("a line `vibration 1` must come before it")
            else:
                vibrations[-1].append(_vector(words))
    for index, rows in enumerate(vibrations):
        if len(rows) != len(elements):
            raise InputError(
                f"Vibration {index + 1} of {path.name} has {len(rows)} of {len(elements)} atoms: correct it."
            )
    if len(vibrations) != len(frequencies):
        raise InputError(
            f"{path.name} has {len(frequencies)} frequencies, but {len(vibrations)} vibrations: correct it."
        )
    numbers, masses = zip(*elements, strict=True)
    remark = headings["FR-COORD"].lower()
    unit = "Angstrom" if "angs" in remark else "Bohr" if re.search(r"\bau\b|bohr", remark) else None
    return MoldenModes(numbers, masses, np.array(positions), unit, np.array(frequencies), np.array(vibrations))


def _sections(path: Path) -> tuple[dict[str, str], dict[str, list[Line]]]:
    """What follows each heading on its line, and the lines under it."""
    check_size(path, MAX_BYTES)
    headings: dict[str, str] = {}
    sections: dict[str, list[Line]] = {}
    name = ""
    with open_text(path) as text:
        for number, line in enumerate(text, 1):
            if heading := HEADING.match(line):
                name = heading[1].strip().upper()
                if name in sections:
                    raise InputError(f"Line {number} of {path.name} starts a second [{name}]: give one set of modes.")
                headings[name] = heading[2]
            elif name in SECTIONS and (words := line.partition("#")[0].split()):
                sections.setdefault(name, []).append((number, words))
    if missing := [name for name in SECTIONS if name not in sections]:
        raise InputError(f"{path.name} has no [{missing[0]}] section: give the Molden file of a frequency calculation.")
    return headings, sections


def _finite(words: list[str]) -> list[float]:
    values = read_numbers(words)
    if not all(abs(value) < 1e9 for value in values):
        raise ValueError("a number is not finite")
    return values


def _frequency(word: str) -> float:
    [value] = _finite([word.strip("iI")])
    return -abs(value) if "i" in word.lower() else value


def _vector(words: list[str]) -> list[float]:
    if len(words) != 3:
        raise ValueError(f"it needs three coordinates separated by spaces, not {len(words)}")
    return _finite(words)
