"""Text that a running program appends to: it can stop in mid-line, and go back in time after a restart."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.text import open_text

CHUNK = 2**22
MAX_FRAME_BYTES = 2**27
MAX_CLOCK = 1e12
MAX_DAMAGED_SHARE = 0.1
OVERFLOW = re.compile(r"\*{4,}")  # Fortran's way to print a number that does not fit
NUMBER_FIRST = re.compile(r"\s*[-+]?\.?\d")

Frame = Mapping[str, Any]


def split_at(path: Path, marker: re.Pattern[str]) -> Iterator[str]:
    """In lower case, the text before the first marker and then the text after each."""
    with open_text(path) as file:
        rest = ""
        while chunk := file.read(CHUNK):
            *done, rest = marker.split(rest + chunk.lower())
            yield from done
            if len(rest) > MAX_FRAME_BYTES:
                raise InputError(f"{path.name} has over {MAX_FRAME_BYTES >> 20} MiB without the start of a frame")
        yield rest


def is_whole(line: str, earlier: Iterable[str], enough: int | None = None) -> bool:
    """Whether a line with no line end stops after its last number, going by the lines before it, nearest first.

    The number must have as many decimals as the one above it or, in a free format, `enough`.
    """
    words = line.split()
    above = next((other for other in map(str.split, earlier) if len(other) == len(words)), None)
    if not words or above is None or "\0" in line:
        return False
    own, expected = (len(row[-1].partition(".")[2]) for row in (words, above))
    return own >= min(expected, enough or expected)


def whole_lines(text: str) -> str:
    done, _, last = text.rpartition("\n")
    if not last or last.isspace() or is_whole(last, reversed(done.rsplit("\n", 4))):
        return text
    return done


def numbers(words: list[str]) -> Floats:
    try:
        return np.array(words, dtype=float)
    except ValueError:
        return np.array(OVERFLOW.sub(" nan ", " ".join(words)).replace("d", "e").split(), dtype=float)


@dataclass(frozen=True)
class Table:
    """The frames of one file, as a column for each of their keys. The column `clock`, a step or a time, rises."""

    columns: dict[str, NDArray[Any]]
    notes: list[str]
    torn: bool  # the file ends in mid-frame

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]


def latest(clock: NDArray[Any]) -> Bools:
    """The frames that no restart has written again."""
    earliest_after = np.minimum.accumulate(clock[::-1])[::-1][1:]
    return np.append(clock[:-1] < earliest_after, True)


def read_table(name: str, texts: Iterable[Any], parse: Callable[[Any], Frame]) -> Table:
    """`parse` raises `ValueError` or `LookupError` on a damaged frame, as is one with other shapes than most."""
    frames: list[Frame] = []
    places: list[int] = []
    count, cause = 0, "it has none"
    for count, text in enumerate(texts, 1):
        try:
            frame = parse(text)
            if not 0 <= frame["clock"] < MAX_CLOCK:
                raise ValueError(f"{frame['clock']} is no step or time")
        except InputError:
            raise
        except (ValueError, OverflowError, LookupError) as error:
            cause = f"frame {count - 1}: {'a part is missing' if isinstance(error, LookupError) else error}"
        else:
            frames.append(frame)
            places.append(count - 1)
    if not frames:
        raise InputError(f"no frame of {name} can be read ({cause})")
    shapes = [tuple((key, getattr(value, "shape", ())) for key, value in frame.items()) for frame in frames]
    [(usual, good)] = Counter(shapes).most_common(1)
    if count - good > max(2, MAX_DAMAGED_SHARE * count):
        cause = cause if len(frames) < count else "they differ in size"
        raise InputError(f"{count - good} of the {count} frames of {name} cannot be read ({cause})")
    rows = [row for row, shape in enumerate(shapes) if shape == usual]
    columns = {key: np.array([frames[row][key] for row in rows]) for key, _ in usual}
    kept, found = latest(columns["clock"]), np.array(places)[rows]
    notes = _notes(name, columns["clock"], found, kept)
    return Table({key: values[kept] for key, values in columns.items()}, notes, bool(found[-1] < count - 1))


def _notes(name: str, clock: NDArray[Any], places: NDArray[Any], kept: Bools) -> list[str]:
    advances, notes = np.diff(clock), []
    if (advances < 0).any():
        notes.append(f"{name} goes back in time, as after a restart: {(~kept).sum()} frames give way to later ones.")
    if kept.sum() > 1:
        holes = (np.diff(places) > 1) & (advances > 1.5 * np.median(np.diff(clock[kept]))) & kept[:-1]
        notes += [f"Frame {place + 1} of {name} is damaged, and left out." for place in places[:-1][holes]]
    return notes


def read_rows(path: Path) -> Table:
    """The lines that start with a number, as `clock` and `rest`."""

    def parse(line: str) -> Frame:
        row = numbers(line.split())
        return {"clock": row[0], "rest": row[1:]}

    def lines() -> Iterator[str]:
        previous = ""
        with open_text(path) as file:
            for line in filter(NUMBER_FIRST.match, file):
                yield line.lower() if line[-1] == "\n" or is_whole(line, [previous]) else ""
                previous = line

    return read_table(path.name, lines(), parse)


def half_copy_notes(main: Path, listing: Path | None, reach: float) -> list[str]:
    """A run that was killed stops in all its files at once, so the rows of its `listing` stay within `reach`."""
    with suppress(InputError):  # an unreadable listing tells nothing
        if listing and read_rows(listing)["clock"][-1] > reach:
            return [f"Its {main.name} ends before its {listing.name}, as if only a part was copied: copy it again."]
    return []


def read_xyz(path: Path, marker: re.Pattern[str], comment: Callable[[str], Frame]) -> tuple[list[str], Table]:
    """The atoms, and the frames' `vectors`. `marker` is in each comment line, and `comment` reads what follows it."""
    texts = split_at(path, marker)
    counts = re.findall(r"(?m)^\s*(\d{1,9})\s*$", next(texts))
    if not counts:
        raise InputError(f"{path.name} does not start with a number of atoms")
    size, symbols = 4 * int(counts[-1]), list[str]()

    def parse(text: str) -> Frame:
        line, _, atoms = whole_lines(text).partition("\n")
        words = atoms.split()
        # What follows the atoms is the next frame's count and title, never another atom.
        if len(words) < size or (len(words) > size + 3 and words[size][0].isalpha() and "." in words[size + 1]):
            raise ValueError("it has another number of atoms than the first line says")
        names = words[:size:4]
        del words[size:], words[::4]
        frame = {**comment(line), "vectors": numbers(words).reshape(len(names), 3)}
        symbols[:] = symbols or names
        if names != symbols:
            raise ValueError("its atoms are not those of the first frame")
        return frame

    return symbols, read_table(path.name, texts, parse)


def read_keywords(path: Path | None) -> dict[str, list[str]]:
    """An input file of `keyword value ...` or `keyword = value`, one a line."""
    if path is None:
        return {}
    with open_text(path) as file:
        lines = (re.split("[#!]", line)[0].lower().replace("=", " ").replace(",", " ").split() for line in file)
        return {words[0]: words[1:] for words in lines if words}


def keyword_numbers(keywords: Mapping[str, list[str]], key: str) -> list[float]:
    """Empty if the keyword is absent."""
    try:
        values = numbers(keywords.get(key, []))
    except ValueError:
        values = np.array([np.nan])
    if not np.isfinite(values).all():
        raise InputError(f"its setting `{key}` is not a number")
    return list(values.tolist())


def keyword_number(keywords: Mapping[str, list[str]], key: str, default: float = 0.0) -> float:
    return next(iter(keyword_numbers({key: keywords.get(key, [])[:1]}, key)), default)
