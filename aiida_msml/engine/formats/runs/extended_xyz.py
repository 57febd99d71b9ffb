"""Trajectories in extended XYZ, our exports among them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats import extxyz
from aiida_msml.engine.formats.file_units import Units
from aiida_msml.engine.formats.runs import text
from aiida_msml.engine.formats.runs.run import ENDING_KEYS, MAX_STATE_NUMBERS, Files, Run, restart_notes, time_grid
from aiida_msml.engine.formats.text import open_text
from aiida_msml.engine.phases import count_pairs
from aiida_msml.engine.records.ensemble import Outcome
from aiida_msml.engine.settings.importing import FileOptions

ENOUGH_DECIMALS = 4  # in a last line without a line end
MAX_MIXED_BYTES = 2**28
TRAJECTORY_KEY = re.compile(r"\btrajectory\s*=\s*(\S+)", re.IGNORECASE)
KINETIC_KEY = "kinetic_energy"


class _Entries:
    """The frames of a file, without a last one that is cut off."""

    def __init__(self, path: Path) -> None:
        self.path, self.torn, self._ended = path, False, False

    def _lines(self) -> Iterator[str]:
        previous = ""
        with open_text(self.path) as file:
            for line in file:
                if line[-1] == "\n" or text.is_whole(line, [previous], ENOUGH_DECIMALS):
                    yield (previous := line)
                elif not (line.isspace() or line.startswith("#")):
                    self.torn = True
        self._ended = True

    def __iter__(self) -> Iterator[extxyz.Entry]:
        try:
            yield from extxyz.split_entries(self._lines(), self.path.name)
        except InputError:
            if not self._ended:
                raise
            self.torn = True


def _trajectory(entry: extxyz.Entry) -> str:
    return entry.info.get("trajectory", "")


def _together(entries: _Entries) -> Iterable[extxyz.Entry]:
    """Each trajectory's frames in a row. Only a file that mixes them is loaded whole."""
    with open_text(entries.path) as file:
        found = (TRAJECTORY_KEY.search(line) for line in file if "=" in line)
        blocks = [key for key, _ in groupby(match[1] if match else "" for match in found)]
    if len(set(blocks)) == len(blocks):
        return entries
    if entries.path.stat().st_size > MAX_MIXED_BYTES:
        raise InputError(f"it is over {MAX_MIXED_BYTES >> 20} MiB, and not sorted by trajectory")
    ranks: dict[str, int] = {}
    return sorted(entries, key=lambda entry: ranks.setdefault(_trajectory(entry), len(ranks)))


def read(files: Files, labels: bool) -> Iterator[Run]:
    entries, waiting = _Entries(files["xyz"]), None
    for key, group in groupby(_together(entries), _trajectory):
        if waiting:
            yield waiting
        waiting = _from_entries(group, entries.path.name, key)
    if waiting is None:
        raise InputError("it has no whole frame")
    if entries.torn:
        waiting = replace(waiting, outcome=waiting.outcome or Outcome.CUT_OFF)
        waiting = waiting.noting("The file ends in mid-frame, so later trajectories may be missing.")
    yield waiting


def _from_entries(group: Iterable[extxyz.Entry], name: str, key: str) -> Run:
    first = next(rest := iter(group))
    info, model = first.info, extxyz.read_frame(first, FileOptions(), Units(), name)
    declared = info.get("properties", "species:S:1:pos:R:3").lower().split(":")
    offsets = dict(zip(declared[::3], np.cumsum([0, *map(int, declared[2::3])]).tolist(), strict=False))
    species, start = [row[offsets["species"]] for row in first.rows], offsets["pos"]
    scalars, positions, decimals = [], [], 0
    lists: dict[str, list[Floats]] = {"energies": [], "oscillator_strengths": []}
    for entry in chain([first], rest):
        try:
            if missing := [needed for needed in ("time", "state") if needed not in entry.info]:
                raise ValueError(f"a trajectory's frame needs `{missing[0]}=` on its comment line")
            alike = entry.info.get("properties") == info.get("properties")
            alike = alike and all(len(row) == len(first.rows[0]) for row in entry.rows)
            if not alike or [row[offsets["species"]] for row in entry.rows] != species:
                raise ValueError("its atoms or columns are not those of the trajectory's first frame")
            row = text.numbers([entry.info.get(each, "nan").lower() for each in ("time", "state", "step", KINETIC_KEY)])
            if not (0 <= row[0] < np.inf and 0 <= row[1] < MAX_STATE_NUMBERS and row[1].is_integer()):
                raise ValueError("`time` must be in fs from 0, and `state` a whole number from 0")
            scalars.append(row.reshape(4))
            decimals = max(decimals, len(entry.info["time"].partition(".")[2]))
            words = [word.lower() for atom in entry.rows for word in atom[start : start + 3]]
            positions.append(text.numbers(words).reshape(len(species), 3))
            for label, values in lists.items():
                values.append(text.numbers(entry.info.get(label, "").lower().replace(", ", " ").split()))
        except ValueError as error:
            raise InputError(f"the frame at line {entry.line} is wrong ({error})") from None

    times, states, counted, kinetic = np.array(scalars).T
    if (times[1:] <= times[0]).any() and (times[1:-1] > times[0]).any():
        raise InputError("its time starts again: give each trajectory its own `trajectory=`")
    kept = text.latest(times)
    times, counted = times[kept], counted[kept]
    interval = np.diff(times).min(initial=np.inf)
    start_time = float(times[0]) if counted[0] == 0 or times[0] <= 1.01 * interval < np.inf else 0.0
    counts = None if np.isnan(counted).any() else counted - counted[0] * bool(start_time)
    precision = max(min(0.501 * 10.0**-decimals, 0.05 * interval), 1e-7 * times[-1])
    steps, time_step = time_grid(times - start_time, precision, counts)
    names = info.get("state_names", "").split()
    n_states = len(names) or max(map(len, lists["energies"]))
    try:
        outcome = Outcome[info["outcome"].upper()] if "outcome" in info else None
        ending = {column: int(info[column]) for column in ENDING_KEYS if column in info}
        unfinished, least_steps = counted[-1] < int(info.get("last_step", 0)), int(info.get("ensemble_steps", 0))
    except KeyError, ValueError:
        raise InputError(
            f"`outcome`, `isomer` or a count of steps is wrong in the frame at line {first.line}"
        ) from None
    molecule = model.molecule
    return Run(
        molecule,
        time_step,
        steps,
        states[kept].astype(int),
        np.array(positions)[kept],
        energies=_stacked(lists["energies"], n_states, n_states, "energies", kept),
        kinetic_energies=kinetic[kept],
        oscillator_strengths=_stacked(
            lists["oscillator_strengths"], count_pairs(n_states), n_states - 1, "oscillator_strengths", kept
        ),
        exact_hops=outcome is not None,  # as in our own exports
        state_names=names,
        electrons={each: getattr(molecule, each) for each in ("charge", "multiplicity") if each in info},
        start_time=start_time,
        least_steps=least_steps,
        outcome=Outcome.CUT_OFF if unfinished else outcome,
        ending=ending,
        name=info.get("name", f"trajectory {key}" if key else ""),
        program=info.get("program", ""),
        notes=restart_notes(kept),
    )


def _stacked(rows: list[Floats], size: int, short: int, label: str, kept: Bools) -> Floats | None:
    if not any(map(len, rows)):
        return None
    table = np.full((len(rows), size), np.nan)
    for index, row in enumerate(rows):
        if len(row) not in (0, short, size):
            raise InputError(f"its frame {index} has {len(row)} `{label}`, not {size}")
        table[index, : len(row)] = row
    return np.asarray(table[kept])
