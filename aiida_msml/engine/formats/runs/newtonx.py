"""Newton-X CS. The state is that of the STEP lines of `dyn.out`; `en.dat` has each new state a step earlier."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.file_units import ATOMIC_VELOCITY
from aiida_msml.engine.formats.runs import text
from aiida_msml.engine.formats.runs.run import Files, Run, molecule_of, of_state, spread, time_grid
from aiida_msml.engine.formats.runs.text import Frame, Table, keyword_number, numbers
from aiida_msml.engine.formats.text import open_text
from aiida_msml.engine.records.ensemble import Outcome
from aiida_msml.engine.units import BOHR, HARTREE

STEP = re.compile(r"step\s*(?=\d+\s+molecular)")
HEADING = re.compile(r"(\d+)\s+molecular\s+dynamics\s+on\s+state\s*(\d+)\s+time\s*=\s*(\S+)\s+fs")
ATOM = re.compile(r"\s*[a-z]\w{0,2}\s+\d+\.\d*\s")
PROPERTY_TIME = re.compile(r"time\s*(?:\(fs\))?\s*[:=]")
STRENGTH = re.compile(r"oscillator\s+strength\s*\(\s*(\d+)\s*,\s*(\d+)\s*\)\s*=\s*(\S+)")
TIME_PRECISION = 0.00501
RULE = "-----"  # closes a frame


def read(files: Files, labels: bool) -> Iterator[Run]:
    symbols: list[str] = []
    if "out" in files:
        table = _read_out(files["out"], symbols)
    elif "energies" in files:
        table = _read_energies(files["energies"])
    else:
        raise InputError("it has neither dyn.out nor en.dat")
    if "positions" not in table.columns:
        if "xyz" not in files:
            raise InputError("it has no geometries, in dyn.out or in dyn.xyz")
        symbols, table = _with_geometries(table, files["xyz"])
    steps, time_step = time_grid(table["clock"], TIME_PRECISION, table.columns.get("step"))
    states, energies, velocities = table["states"], table["energies"] * HARTREE, table.columns.get("velocities")
    run = Run(
        molecule_of(symbols, table["masses"][0] if "masses" in table.columns else None),
        time_step,
        steps,
        states,
        table["positions"] * BOHR,
        None if velocities is None else velocities * ATOMIC_VELOCITY,
        energies,
        # The kinetic energy that is printed just before a hop is already that of the new state.
        kinetic_energies=table["total"] * HARTREE - of_state(energies, states),
        notes=table.notes,
    )
    if "properties" in files:
        run = replace(run, oscillator_strengths=_read_strengths(files["properties"], run))

    control = text.read_keywords(files.get("control"))
    stride = np.diff(table["clock"]).max(initial=time_step or 0)
    following = table["clock"][-1] + stride
    unfinished = table.torn or following < keyword_number(control, "tmax") + TIME_PRECISION
    if unfinished and "out" in files:
        run = run.noting(*text.half_copy_notes(files["out"], files.get("energies"), following + 2 * TIME_PRECISION))
    patience = keyword_number(control, "timekill") if keyword_number(control, "killstat", 1) == 1 else 0
    yield replace(
        run, outcome=Outcome.CUT_OFF if unfinished else None, relaxed_after=patience if patience > 0 else None
    )


def _read_out(path: Path, symbols: list[str]) -> Table:
    """Fills `symbols`."""
    closed = False

    def parse(content: str) -> Frame:
        nonlocal closed
        if not (heading := HEADING.match(content)):
            raise ValueError("its STEP line is incomplete")
        if closed and RULE not in content:
            raise ValueError("it is incomplete")
        closed = RULE in content
        content = text.whole_lines(content)
        row = numbers(content[content.index("%") + 1 :].partition("\n")[0].split())
        frame = {"clock": float(heading[3]), "step": int(heading[1]), "total": row[1], "energies": row[3:]}
        frame["states"] = int(heading[2]) - 1
        _, found, rest = content.partition("geometry:")
        if not found:
            return frame
        if not symbols:
            lines = [line for line in rest.splitlines() if line.strip()]
            count = next(index for index, line in enumerate([*lines, ""]) if not ATOM.match(line))
            symbols.extend(line.split()[0] for line in lines[:count])
        words = rest.split(None, 6 * len(symbols))[: 6 * len(symbols)]
        if not symbols or words[::6] != symbols:
            raise ValueError("its atoms are not those of the first frame")
        del words[::6]
        atoms = numbers(words).reshape(len(symbols), 5)
        _, found, rest = rest.partition("velocity:")
        velocities = np.full((len(symbols), 3), np.nan)
        if found:
            velocities = numbers(rest.split(None, velocities.size)[: velocities.size]).reshape(velocities.shape)
        return frame | {"positions": atoms[:, 1:4], "masses": atoms[:, 4], "velocities": velocities}

    texts = text.split_at(path, STEP)
    next(texts)
    return text.read_table(path.name, texts, parse)


def _read_energies(path: Path) -> Table:
    table = text.read_rows(path)
    if table["rest"].shape[1] < 3:
        raise InputError(f"{path.name} lacks the columns of Newton-X's en.dat")
    energies, (active, total) = table["rest"][:, :-2], table["rest"][:, -2:].T
    matching = abs(energies - active[:, None]) < 1e-7
    if not matching.any(axis=1).all():
        raise InputError(f"the active energy in {path.name} is not always that of a state")
    states = matching.argmax(axis=1)
    for row in np.flatnonzero(matching[1:].sum(axis=1) > 1) + 1:  # degenerate as printed, which is no hop
        states[row] = states[row - 1] if matching[row, states[row - 1]] else states[row]
    columns = {"states": np.append(states[0], states[:-1]), "energies": energies, "total": total}
    return Table({"clock": table["clock"], **columns}, table.notes, table.torn)


def _with_geometries(table: Table, path: Path) -> tuple[list[str], Table]:
    """dyn.xyz is in Angstrom, and has no clock: its frames go with the table's in order."""
    with open_text(path) as file:
        lines = [line for line in text.whole_lines(file.read()).lower().splitlines() if line.strip()]
    size = int(lines[0][:20]) if lines and lines[0][:20].strip().isdecimal() else 0
    rows = [words for words in map(str.split, lines) if len(words) == 4 and all("." in word for word in words[1:])]
    frames = len(rows) // size if size else 0
    symbols = [row[0] for row in rows[:size]]
    try:
        if not frames or [row[0] for row in rows[: frames * size]] != symbols * frames:
            raise ValueError
        positions = numbers([word for row in rows[: frames * size] for word in row[1:]]).reshape(frames, size, 3)
    except ValueError:
        raise InputError(f"{path.name} is not a series of geometries of one molecule") from None
    # A hop or a restart writes geometries again, and the last time counts.
    _, first, repeats = np.unique(positions, axis=0, return_index=True, return_inverse=True)
    positions = positions[text.latest(first[repeats.ravel()])]
    count = min(len(positions), len(table["clock"]))
    if table.notes and len(positions) != len(table["clock"]):
        raise InputError(f"it was restarted, and {path.name} has no times to match its frames by: add dyn.out")
    columns = {name: values[:count] for name, values in (table.columns | {"positions": positions / BOHR}).items()}
    return symbols, Table(columns, table.notes, table.torn or len(positions) != len(table["clock"]))


def _read_strengths(path: Path, run: Run) -> Floats | None:
    pairs = {pair: index for index, pair in enumerate(combinations(range(1, run.n_states + 1), 2))}

    def parse(content: str) -> Frame:
        content = text.whole_lines(content)
        strengths = np.full(len(pairs), np.nan)
        for first, second, value in STRENGTH.findall(content):
            if (pair := pairs.get((min(int(first), int(second)), max(int(first), int(second))))) is not None:
                strengths[pair] = abs(numbers([value])[0])
        if "\n" not in content:
            raise ValueError("its time is incomplete")
        return {"clock": round(float(content.split(None, 1)[0]) / (run.time_step or 1)), "strengths": strengths}

    texts = list(text.split_at(path, PROPERTY_TIME))[1:]
    if not any(map(STRENGTH.search, texts)):
        return None
    table = text.read_table(path.name, texts, parse)
    return spread(table["strengths"], table["clock"], run.steps)
