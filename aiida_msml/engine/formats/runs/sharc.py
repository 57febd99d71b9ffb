"""SHARC 1 to 4. States are the spin-pure (MCH) ones, with every spin component, and not the diagonal ones."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from ase import units

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.file_units import ATOMIC_VELOCITY
from aiida_msml.engine.formats.reading import unless_zero
from aiida_msml.engine.formats.runs import sharc_output as output
from aiida_msml.engine.formats.runs import text
from aiida_msml.engine.formats.runs.run import Files, Run, molecule_of, spin_state_names, spread, steps_at, time_grid
from aiida_msml.engine.formats.runs.text import Table, keyword_number, keyword_numbers
from aiida_msml.engine.formats.text import open_text
from aiida_msml.engine.records.ensemble import Outcome
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.units import BOHR, HARTREE

ELECTRON_MASS = units._me / units._amu


def read(files: Files, labels: bool) -> Iterator[Run]:
    keywords = text.read_keywords(files.get("input"))
    header, main = output.read_dat(files["dat"], labels) if "dat" in files else (None, None)
    if header and not main and "netcdf" in files:
        main = output.read_netcdf(files["netcdf"], header)
    stated = header.settings if header else keywords
    per_multiplicity = keyword_numbers(stated, "nstates_m" if header else "nstates")
    symbols, masses = _atoms(header, files.get("geom"))

    tables, time_step = [main] if main else [], header.time_step if header else None
    # output.dat may be written at a stride, or be missing, while the other two files have every step.
    stride = int(keyword_number(keywords, "output_dat_steps", 1))
    stride = max(stride, int(np.diff(main["clock"]).max(initial=1))) if main else 1
    if not main or stride > 1 or not symbols:
        written = {role: path for role, path in files.items() if not main or path.stat().st_size}
        found, time_step, others = _other_tables(written, time_step)
        if symbols and found and molecule_of(symbols).numbers != molecule_of(found).numbers:
            raise InputError("its output.xyz has other atoms than its output.dat or geom")
        symbols, tables = symbols or found, tables + others
    if not symbols or "positions" not in tables[0].columns:
        raise InputError("it has neither output.xyz nor an output.dat with atoms and frames")

    steps = reduce(np.union1d, (table["clock"] for table in tables)).astype(int)
    steps = steps[steps < tables[0]["clock"][-1] + stride]
    states = _merged(tables, "states", steps)
    if states is None or np.isnan(states).all():
        raise InputError("no file gives its spin-pure state: add output.dat or output.lis")
    steps = steps[known := np.isfinite(states)]
    run = _run(molecule_of(symbols, masses), time_step, tables, steps, states[known].astype(int))
    run = _with_spins(run, per_multiplicity, keyword_numbers(keywords, "charge"))
    if "ezero" in stated and run.n_states:
        run = _with_energies(run, tables, keyword_number(stated, "ezero"))

    if not main:
        run = run.noting("It has no frames in output.dat, so the gaps between its states are unknown.")

    planned = keyword_number(stated, "nsteps") or keyword_number(keywords, "tmax") / (time_step or np.inf)
    unfinished = tables[0].torn or steps[-1] + stride <= round(planned)
    if unfinished and main:
        run = run.noting(*text.half_copy_notes(files.get("netcdf", files["dat"]), files.get("lis"), steps[-1] + stride))
    patience = keyword_number(keywords, "killafter")
    yield replace(
        run, outcome=Outcome.CUT_OFF if unfinished else None, relaxed_after=patience if patience > 0 else None
    )


def _atoms(header: output.Header | None, geom: Path | None) -> tuple[list[str], Floats | None]:
    """From the header or, as version 1 has none there, from the initial geometry."""
    try:
        if header and (symbols := header.arrays.get("elements")):
            return symbols, text.numbers(header.arrays["atomic masses"]) * ELECTRON_MASS
        if geom is None:
            return [], None
        with open_text(geom) as file:
            rows = [words for line in file if (words := line.lower().split())]
        return [row[0] for row in rows], text.numbers([row[5] for row in rows])
    except ValueError, LookupError:
        raise InputError("the masses in its output.dat or geom cannot be read") from None


def _other_tables(files: Files, time_step: float | None) -> tuple[list[str], float | None, list[Table]]:
    tables = [output.read_listing(files["lis"])] if "lis" in files else []
    if tables and time_step is None:
        _, time_step = time_grid(tables[0]["times"], output.TIME_PRECISION, tables[0]["clock"])
    if "xyz" not in files:
        return [], time_step, tables
    symbols, geometries = output.read_geometries(files["xyz"])
    times = geometries["clock"]
    time_step = time_step or time_grid(times, output.TIME_PRECISION)[1]
    geometries.columns["clock"] = steps_at(times, time_step or 1, output.TIME_PRECISION)
    return symbols, time_step, [geometries, *tables]


def _merged(tables: list[Table], name: str, steps: Ints) -> Floats | None:
    """At each step, from the first table that has it."""
    columns = [spread(table[name], table["clock"], steps) for table in tables if name in table.columns]
    if len({column.shape for column in columns}) > 1:
        raise InputError("its files have different numbers of atoms")
    return reduce(lambda first, second: np.where(np.isnan(first), second, first), columns) if columns else None


def _run(molecule: Molecule, time_step: float | None, tables: list[Table], steps: Ints, states: Ints) -> Run:
    def scaled(name: str, unit: float) -> Any:
        return None if (values := _merged(tables, name, steps)) is None else unit * values

    gradients = scaled("gradients", HARTREE / BOHR)
    return Run(
        molecule,
        time_step,
        steps,
        states,
        scaled("positions", BOHR),
        scaled("velocities", ATOMIC_VELOCITY),
        kinetic_energies=scaled("kinetic", HARTREE),
        forces=None if gradients is None else -unless_zero(gradients),
        has_geometry=np.isin(steps, np.hstack([table["clock"] for table in tables if "positions" in table.columns])),
        notes=[note for table in tables for note in table.notes],
    )


def _with_spins(run: Run, per_multiplicity: list[float], charges: list[float]) -> Run:
    """SHARC orders states by multiplicity, then by spin projection, and then by energy."""
    if not per_multiplicity:
        return run
    output.count_components(per_multiplicity)
    names = [
        name if multiplicity == 1 else f"{name}({'+' * (twice > 0)}{Fraction(twice, 2)})"
        for multiplicity, count in enumerate(per_multiplicity, 1)
        for twice in range(1 - multiplicity, multiplicity, 2)
        for name in spin_state_names(multiplicity, int(count))
    ]
    lowest = int(np.flatnonzero(per_multiplicity)[0])
    electrons = {"multiplicity": lowest + 1} | ({"charge": int(charges[lowest])} if lowest < len(charges) else {})
    one_spin = int(per_multiplicity[lowest])
    return replace(run, state_names=names, one_spin=one_spin if one_spin < len(names) else None, electrons=electrons)


def _with_energies(run: Run, tables: list[Table], zero: float) -> Run:
    steps, (lower, upper) = run.steps, np.triu_indices(run.n_states, 1)
    energies = _merged(tables, "energies", steps)
    energies = np.full((len(steps), run.n_states), np.nan) if energies is None else energies
    active = _merged(tables, "potential", steps)
    if active is not None and run.one_spin is None:  # or spin-orbit coupling sets it apart from the MCH energy
        missing = np.isnan(energies) & (run.states[:, None] == np.arange(run.n_states))
        energies = np.where(missing, active[:, None], energies)
    gaps = energies[:, upper] - energies[:, lower]
    if (squares := _merged(tables, "squared_dipoles", steps)) is not None and np.nansum(squares[:, lower, upper]):
        run = replace(run, oscillator_strengths=2 / 3 * abs(gaps) * squares[:, lower, upper])
    if (couplings := _merged(tables, "couplings", steps)) is not None:
        run = replace(run, couplings=unless_zero(couplings[:, lower, upper]) * gaps[..., None, None] * HARTREE / BOHR)
    return replace(run, energies=(energies + zero) * HARTREE)
