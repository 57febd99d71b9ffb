"""The words of text files: elements and numbers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ase.data import atomic_masses_common, atomic_numbers, chemical_symbols

from aiida_msml.engine.errors import InputError

HYDROGEN_ISOTOPES = {"D": 2.01410178, "T": 3.01604928}
HEAD_BYTES = 2**16


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as text:
            yield text
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text: save it as UTF-8.") from None


def head(path: Path) -> str:
    """The start of any file, to recognise its format by. A folder has none."""
    if path.is_dir():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(HEAD_BYTES)


def read_element(word: str) -> tuple[int, float]:
    """Atomic number and mass from `C`, `c`, `C12` (a numbered atom), `6` or `D`."""
    symbol = chemical_symbols[int(word)] if word.isdecimal() and int(word) < 119 else word
    symbol = symbol.rstrip("0123456789_").capitalize()
    if symbol in HYDROGEN_ISOTOPES:
        return 1, HYDROGEN_ISOTOPES[symbol]
    if not atomic_numbers.get(symbol):
        raise ValueError(f"{word[:20]!r} is not an element")
    return atomic_numbers[symbol], atomic_masses_common[atomic_numbers[symbol]]


def read_numbers(words: Sequence[str]) -> list[float]:
    try:
        return [float(word) for word in words]
    except ValueError:
        return [_fortran_number(word) for word in words]


def _fortran_number(word: str) -> float:
    try:
        return float(word.lower().replace("d", "e"))
    except ValueError:
        raise ValueError(f"{word[:20]!r} is not a number with a decimal point") from None
