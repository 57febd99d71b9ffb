"""PyRAI2MD 1 and 2. Its iteration 1, at one time step, is the initial geometry."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Ints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.file_units import ATOMIC_TIME, ATOMIC_VELOCITY
from aiida_msml.engine.formats.reading import falling_states
from aiida_msml.engine.formats.runs import text
from aiida_msml.engine.formats.runs.run import (
    PER_FRAME,
    Files,
    Run,
    molecule_of,
    of_state,
    spin_state_names,
    spread,
    time_grid,
)
from aiida_msml.engine.formats.runs.text import Frame, Table
from aiida_msml.engine.records.ensemble import Outcome
from aiida_msml.engine.units import HARTREE

COORD = re.compile(r"coord\s+(?=\d+\s+state)")
COMMENT = re.compile(r"(\d+)\s+state\s+(\d+)(?:\s+to\s+(\d+))?")
TIME_PRECISION = 0.00501  # atomic units


def read(files: Files, labels: bool) -> Iterator[Run]:
    if "md.energies" not in files or "md.xyz" not in files:
        raise InputError("it needs both its .md.xyz and its .md.energies")
    symbols, frames = text.read_xyz(files["md.xyz"], COORD, _comment)
    rows = text.read_rows(files["md.energies"])
    # Both files start together, whatever becomes of their ends.
    first = min(len(rows["clock"]), len(frames["clock"]), 1 if rows.notes or frames.notes else len(rows["clock"]))
    _, step = time_grid(rows["clock"][:first], TIME_PRECISION, frames["clock"][:first])
    if step is None or rows["rest"].shape[1] < 4:
        raise InputError(f"{files['md.energies'].name} lacks the times and energies of PyRAI2MD's table")

    run = _run(symbols, frames, rows, step, files, "md")
    run = run[run.steps < np.rint(rows["clock"][-1] / step)]
    torn = frames.torn or rows.torn or frames["clock"][-1] != np.rint(rows["clock"][-1] / step)
    run = replace(run, outcome=Outcome.CUT_OFF if torn else None, notes=[*frames.notes, *rows.notes])
    has_hops = all(role in files for role in ("sh.xyz", "sh.energies")) and files["sh.xyz"].stat().st_size
    if has_hops and (np.diff(run.steps) > 1).any():
        _, hops = text.read_xyz(files["sh.xyz"], COORD, _comment)
        between = _run(symbols, hops, text.read_rows(files["sh.energies"]), step, files, "sh")
        run = replace(_with_hops(run, frames["sources"], between, hops["sources"]), exact_hops=True)
    yield _with_spins(run, text.read_keywords(files.get("input")), labels)


def _comment(line: str) -> Frame:
    if not (found := COMMENT.match(line)):
        raise ValueError("its comment line is incomplete")
    return {"clock": int(found[1]), "sources": int(found[2]) - 1, "states": int(found[3] or found[2]) - 1}


def _run(symbols: list[str], frames: Table, rows: Table, step: float, files: Files, kind: str) -> Run:
    iterations, states = frames["clock"], frames["states"]
    values = spread(rows["rest"], np.rint(rows["clock"] / step).astype(int), iterations) * HARTREE
    velocities = None
    if (path := files.get(f"{kind}.velo")) and path.stat().st_size:
        _, table = text.read_xyz(path, COORD, _comment)
        velocities = spread(table["vectors"], table["clock"], iterations) * ATOMIC_VELOCITY
    time_step = round(step * ATOMIC_TIME, 7)
    return Run(
        molecule_of(symbols),
        time_step,
        iterations - 1,
        states,
        frames["vectors"],
        velocities,
        values[:, 3:],
        # A hop's row has the potential and kinetic energy of the old state.
        kinetic_energies=values[:, 2] - of_state(values[:, 3:], states),
        start_time=time_step,
    )


def _with_hops(run: Run, sources: Ints, hops: Run, hop_sources: Ints) -> Run:
    """Add the hops between frames that were written at a stride, unless they are left over from before a restart."""
    after = np.searchsorted(run.steps, hops.steps)
    between = (after > 0) & (after < len(run.steps)) & ~np.isin(hops.steps, run.steps)
    for row in np.unique(after[between]):
        own = between & (after == row)
        if [run.states[row - 1], *hops.states[own]] != [*hop_sources[own], sources[row]]:
            between &= ~own
    order = np.argsort(np.append(run.steps, hops.steps[between]))

    def joined(first: Any, second: Any) -> Any:
        added = np.full((between.sum(), *first.shape[1:]), np.nan) if second is None else second[between]
        if added.shape[1:] != first.shape[1:]:
            raise InputError("its .sh and .md files are of different runs")
        return np.concatenate([first, added])[order]

    present = [name for name in PER_FRAME if getattr(run, name) is not None]
    return replace(run, **{name: joined(getattr(run, name), getattr(hops, name)) for name in present})


def _with_spins(run: Run, keywords: dict[str, list[str]], labels: bool) -> Run:
    counts = [int(count) for count in text.keyword_numbers(keywords, "ci")]
    multiplicities = [round(2 * spin) + 1 for spin in text.keyword_numbers(keywords, "spin") or [0]]
    if sum(counts) == run.n_states and len(counts) == len(multiplicities) and min(counts) > 0:
        names = [name for pair in zip(multiplicities, counts, strict=True) for name in spin_state_names(*pair)]
        one_spin = counts[0] if len(counts) > 1 else None
        return replace(run, state_names=names, one_spin=one_spin, electrons={"multiplicity": multiplicities[0]})
    if run.energies is None or not len(falling_states(run.energies)):
        return run
    if labels:  # triplets would be learned as singlets
        raise InputError("its states are not in order of energy, and it has no `input` whose `ci` and `spin` fit them")
    return run.noting("Its states are not in order of energy: if some are triplets, add its `input` to name them.")
