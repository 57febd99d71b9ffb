"""Extended XYZ, the exchange format. A plain XYZ file is one without labels."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats import x_mace
from aiida_msml.engine.formats.file_units import Units, unit_words
from aiida_msml.engine.formats.reading import Reading, blaming, check_size
from aiida_msml.engine.formats.text import open_text, read_element, read_numbers
from aiida_msml.engine.phases import count_pairs
from aiida_msml.engine.records.frames import Frames, join_frames, make_origins
from aiida_msml.engine.records.molecule import MAX_ATOMS, MAX_STATES, Molecule
from aiida_msml.engine.settings.importing import DatasetOptions, FileOptions

MAX_BYTES = 4 * 2**30
KEY_VALUE = re.compile(r"""\b(\w+)\s*=\s*("(?:[^"\\]|\\.)*"|'[^']*'|\[[^\]]*\]|[^\s,;]+)""")
STATED = ("charge", "multiplicity", "level")
ORIGIN_NUMBERS = ("iteration", "trajectory", "step")


@dataclass
class Entry:
    """The text of one frame."""

    line: int
    info: dict[str, str]
    rows: list[list[str]]


def read_extxyz(path: Path, defaults: Mapping[str, Any] | None = None) -> list[Frames]:
    """`defaults` gives `charge`, `multiplicity` or `level`; a frame that says otherwise is refused."""
    return join_frames(read_xyz(path, DatasetOptions.parse(defaults or {})).blocks)


def read_xyz(path: Path, options: DatasetOptions) -> Reading:
    """Ours or X-MACE's."""
    units, name = Units().chosen(options), "extended XYZ"
    blocks, places, notes = [], [], {}
    for entry in read_entries(path):
        blocks.append(read_frame(entry, options, units, path.name))
        places.append(f"line {entry.line}")
        if x_mace.has_labels(entry.info):
            name = "X-MACE XYZ"
            notes.update(dict.fromkeys(x_mace.notes(entry.info, units)))
    return Reading(blocks, name, units, places, list(notes))


def read_entries(path: Path) -> Iterator[Entry]:
    check_size(path, MAX_BYTES)
    entry = None
    with open_text(path) as text:
        for entry in split_entries(text, path.name):
            yield entry
    if entry is None:
        raise InputError(
            f"{path.name} has no geometry in a format that is known: an XYZ frame starts with its number of atoms."
        )


def read_frame(entry: Entry, options: FileOptions, units: Units, name: str) -> Frames:
    where = f"the frame at line {entry.line} of {name}"
    stated = {key: str(value) for key in STATED if (value := getattr(options, key, None)) is not None}
    with blaming(where):
        frame = _interpret(entry, stated, units)
        if x_mace.has_labels(entry.info):
            # Overlapping atoms are left to the checks, which set such frames of other programs aside.
            return units.convert(x_mace.labelled(frame, entry.info, number_columns(entry, "ref_forces"), units))
    frame = units.convert(frame)
    frame.molecule.check_overlap(frame.positions[0], where)
    return frame


def number_columns(entry: Entry, name: str) -> Floats | None:
    """(atoms, width), if `Properties` names such columns."""
    rows = _columns(entry).get(name)
    return None if rows is None else np.array([read_numbers(row) for row in rows])


def split_entries(text: Iterable[str], name: str) -> Iterator[Entry]:
    lines = enumerate(text, 1)
    filled = ((number, line) for number, line in lines if line.strip())
    started = False
    for number, line in filled:
        words = line.split()
        if len(words) != 1 or not words[0].isdecimal():
            if line.lstrip().startswith("#") or not (started or _is_atom(words)):
                continue  # a remark, or a title above the first frame
            raise InputError(
                f"Line {number} of {name} should hold only the number of atoms in a frame, but is "
                f"{line.strip()[:40]!r}: correct the count or remove the line."
            )
        started, count = True, int(words[0][:9])
        if not 2 <= count <= MAX_ATOMS:
            raise InputError(f"Line {number} of {name} announces {count} atoms: give 2 to {MAX_ATOMS}.")
        comment = next(lines, (0, ""))[1]
        if _is_atom(comment.split()):
            raise InputError(f"Line {number + 1} of {name} is an atom: put a comment line, even empty, above it.")
        rows = [row.split() for _, (_, row) in zip(range(count), filled, strict=False)]
        if len(rows) < count:
            raise InputError(
                f"The frame at line {number} of {name} has {len(rows)} of its {count} atoms: "
                "complete it or correct the count."
            )
        yield Entry(number, {key.lower(): _unquote(value) for key, value in KEY_VALUE.findall(comment)}, rows)


def _unquote(value: str) -> str:
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if value[0] in "\"'[" else value


def _is_atom(words: list[str]) -> bool:
    try:
        read_element(words[0])
        return len(read_numbers(words[1:])) >= 3
    except ValueError, IndexError:
        return False


def _interpret(entry: Entry, stated: Mapping[str, str], units: Units) -> Frames:
    info = entry.info
    _check_conventions(info, units)
    for key, value in stated.items():
        if info.setdefault(key, value).removeprefix("+") != value:
            raise ValueError(f"it has {key}={info[key]}, but you asked for {value}")
    columns = _columns(entry)
    numbers, masses = zip(*(read_element(row[0]) for row in columns["species"]), strict=True)
    if "masses" in columns:
        masses = tuple(read_numbers([row[0] for row in columns["masses"]]))
        if not all(0 < mass < 1000 for mass in masses):
            raise ValueError("masses must be positive, in amu")
    molecule = Molecule(numbers, _whole(info, "charge", 0), _whole(info, "multiplicity", 1), masses)

    def vectors(column: str) -> Floats:
        if column not in columns:
            return np.full((len(numbers), 3), np.nan)
        if len(columns[column][0]) != 3:
            raise ValueError(f"`{column}` needs three columns")
        return np.array([read_numbers(row) for row in columns[column]])

    energies = _listed("" if x_mace.has_labels(info) else info.get("energies", info.get("energy", "")))
    states = len(energies)
    if states > MAX_STATES:
        raise ValueError(f"it has {states} energies, over the limit of {MAX_STATES}")
    force_names = ["forces"] if states == 1 and "forces" in columns else _force_names(states)
    coupling_names = _coupling_names(states)
    for column in columns.keys() - {*force_names, *coupling_names}:
        if column.startswith(("force", "gradient", "coupling")):
            raise ValueError(
                f"the column `{column}` does not fit its {states} `energies` "
                "(forces are named forces_0, forces_1, ... and couplings coupling_0_1, ...)"
            )
    forces = np.array([vectors(column) for column in force_names]).reshape(1, states, len(numbers), 3)
    if np.isinf(energies).any() or np.isinf(forces).any():
        raise ValueError("a label is infinite (write nan for a missing one)")
    has_couplings = not columns.keys().isdisjoint(coupling_names)
    reason = info.get("reason", "imported").encode("ascii", "replace")
    return Frames(
        molecule,
        vectors("pos")[None],
        energies[None],
        forces,
        make_origins(1, reason, *(_whole(info, key, -1) for key in ORIGIN_NUMBERS)),
        level=info.get("level", ""),
        single_reference=info.get("single_reference", "").lower() in ("t", "true"),
        couplings=np.array([[vectors(column) for column in coupling_names]]) if has_couplings else None,
        oscillator_strengths=_oscillator_strengths(info, states),
    )


def _listed(value: str) -> Floats:
    return np.array(read_numbers(value.replace(", ", " ").split()))


def _oscillator_strengths(info: Mapping[str, str], states: int) -> Floats | None:
    """One for each pair of states. The pairs of the ground state come first, and the others may be left out."""
    if "oscillator_strengths" not in info:
        return None
    given, pairs = _listed(info["oscillator_strengths"]), count_pairs(states)
    if len(given) not in (pairs, states - 1):
        raise ValueError(
            f"its {len(given)} `oscillator_strengths` do not fit its {states} `energies` "
            "(give one for each excited state, or one for each pair of states in the order 0-1, 0-2, ..., 1-2, ...)"
        )
    if np.isinf(given).any() or (given < 0).any():
        raise ValueError("an oscillator strength is negative or infinite (write nan for a missing one)")
    return np.concatenate([given, np.full(pairs - len(given), np.nan)])[None]


def _check_conventions(info: Mapping[str, str], units: Units) -> None:
    for key, value in info.items():
        if re.search(r"(^|_)units?($|_)", key):
            expected = unit_words("/".join([*vars(units).values(), "fs", "amu"]))
            if not set(unit_words("/".join(re.findall(r"\w+", value)))) <= {"", *expected}:
                raise ValueError(
                    f"it says {key}={value}, but must be in {units.energy} and {units.length}, unless "
                    "`msml import dataset` is given the file's `--energy-unit`, `--length-unit` and `--force-unit`"
                )
    if "t" in info.get("pbc", "T" if "lattice" in info else "F").lower():
        raise ValueError('it is periodic, but only isolated molecules (pbc="F F F") are supported')


def _whole(info: Mapping[str, str], key: str, default: int) -> int:
    [value] = read_numbers([info.get(key, str(default))])
    if not value.is_integer():
        raise ValueError(f"{key}={info[key]} is not a whole number")
    return int(value)


def _columns(entry: Entry) -> dict[str, list[list[str]]]:
    """The atom lines, cut into the columns that `Properties` names."""
    declared = entry.info.get("properties")
    fields = (declared or "species:S:1:pos:R:3").lower().split(":")
    names, widths = fields[::3], fields[2::3]
    if len(fields) % 3 or not all(map(str.isdecimal, widths)) or len(set(names)) < len(names):
        raise ValueError("`Properties` must list name:type:width once for each column")
    if not {"species", "pos"} <= set(names):
        raise ValueError("`Properties` must name `species` and `pos`")
    edges = np.cumsum([0, *map(int, widths)]).tolist()
    # Plain XYZ files often carry charges or velocities after the position, but never beside labels.
    extras_allowed = not declared and "energies" not in entry.info
    for atom, row in enumerate(entry.rows):
        if len(row) != (max(len(entry.rows[0]), edges[-1]) if extras_allowed else edges[-1]):
            raise ValueError(f"atom {atom} has {len(row)} columns separated by spaces, not {edges[-1]}")
    return {name: [row[edges[i] : edges[i + 1]] for row in entry.rows] for i, name in enumerate(names)}


def _force_names(states: int) -> list[str]:
    return [f"forces_{state}" for state in range(states)]


def _coupling_names(states: int) -> list[str]:
    return [f"coupling_{lower}_{upper}" for lower, upper in combinations(range(states), 2)]


def write_frame(file: TextIO, molecule: Molecule, vectors: Mapping[str, Floats], info: Mapping[str, Any]) -> None:
    """Write one frame, with numbers that read back exactly. `vectors` starts with `pos`."""
    columns = dict(vectors)
    if molecule.masses != Molecule(molecule.numbers).masses:
        columns["masses"] = np.array(molecule.masses)[:, None]
    properties = "".join(f":{name}:R:{values.shape[1]}" for name, values in columns.items())
    header = {**info, "charge": molecule.charge, "multiplicity": molecule.multiplicity, "pbc": "F F F"}
    pairs = " ".join(f"{key}={_quote(value)}" for key, value in header.items())
    file.write(f"{molecule.n_atoms}\nProperties=species:S:1{properties} {pairs}\n")
    for symbol, row in zip(molecule.symbols, np.hstack(list(columns.values())), strict=True):
        file.write(f"{symbol:2} {' '.join(map(str, row))}\n")


def _quote(value: Any) -> str:
    if isinstance(value, np.ndarray):
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        return str(value)
    return '"' + re.sub(r'(["\\])', r"\\\1", " ".join(value.split())) + '"'


def write_extxyz(path: Path, dataset: Iterable[Frames]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for block in dataset:
            for row, origin in enumerate(block.origins):
                vectors = {"pos": block.positions[row]}
                vectors.update(zip(_force_names(block.n_states), block.forces[row], strict=True))
                if block.couplings is not None:
                    vectors.update(zip(_coupling_names(block.n_states), block.couplings[row], strict=True))
                info: dict[str, Any] = {"energies": block.energies[row]} if block.n_states else {}
                if block.oscillator_strengths is not None:
                    info["oscillator_strengths"] = block.oscillator_strengths[row]
                if block.level:
                    info["level"] = block.level
                if block.single_reference:
                    info["single_reference"] = "T"
                if block.failures is not None:
                    info["failure"] = block.failures[row].decode()
                info["reason"] = origin["reason"].decode()
                info.update((key, origin[key]) for key in ORIGIN_NUMBERS if origin[key] >= 0)
                write_frame(file, block.molecule, vectors, info)
