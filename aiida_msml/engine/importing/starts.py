"""Normal modes and initial conditions from a user's file, checked. Each comes with notes on how it was read."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from ase import units as ase_units
from ase.data import atomic_masses

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.checking.bonds import Bonds, check_scale
from aiida_msml.engine.checking.modes import interpret_modes, with_masses
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats import extxyz, pyrai2md_conditions
from aiida_msml.engine.formats.file_units import ATOMIC_VELOCITY, LENGTHS, Units, unit_named
from aiida_msml.engine.formats.molden import read_molden
from aiida_msml.engine.formats.reading import blaming, shaped
from aiida_msml.engine.records.molecule import MAX_STATES, OVERLAP_FRACTION, Molecule
from aiida_msml.engine.records.starts import ArrayRecord, InitialConditions, NormalModes
from aiida_msml.engine.sampling.wigner import check_real
from aiida_msml.engine.settings.dynamics import MAX_TRAJECTORIES, DynamicsSettings
from aiida_msml.engine.settings.importing import ConditionsOptions, FileOptions, ModesOptions
from aiida_msml.engine.units import AMU

VELOCITIES = {"angstrom/fs": 1.0, "atomic": ATOMIC_VELOCITY, "ase": ase_units.fs}
VELOCITY_COLUMNS = ("velocities", "velocity", "velo", "vel")
MOST_KINETIC_ENERGY = 3.0  # eV per atom, which tears any molecule apart; zero-point motion has 0.1
NEARLY_LINEAR = 0.05  # Angstrom, root mean square, from the mean geometry's axis


def _read_own[R: ArrayRecord](kind: type[R], path: Path, options: FileOptions, *needless: str) -> R:
    if given := options.given("length_unit", *needless):
        raise InputError(f"{path.name} is in our own units: leave `{given[0]}` out.")
    with blaming(path.name):
        record = kind.read(path)
    known = record.molecule
    options.molecule(known.numbers, known.masses, known.charge, known.multiplicity)
    return record


def _check_geometries(molecule: Molecule, positions: Floats, places: list[str], name: str) -> None:
    with np.errstate(invalid="ignore"):
        bonds = Bonds.of(molecule, positions)
    check_scale(molecule, bonds, name)
    for row in np.flatnonzero(~(bonds.shortest >= OVERLAP_FRACTION) | ~np.isfinite(bonds.longest))[:1]:
        molecule.check_overlap(positions[row], places[row])


def read_modes(path: Path, given: Mapping[str, Any]) -> tuple[NormalModes, list[str]]:
    """From Molden's format or our HDF5. `given` are `ModesOptions`."""
    options, notes = ModesOptions.parse(given), list[str]()
    if h5py.is_hdf5(path):
        modes = _read_own(NormalModes, path, options)
        if options.masses:
            modes = with_masses(modes, modes.molecule.with_masses(options.masses, path.name))
    else:
        found = read_molden(path)
        molecule = options.molecule(found.numbers, found.masses).with_masses(options.masses, path.name)
        unit = unit_named("length", options.length_unit or found.length_unit or "Bohr")
        if found.length_unit not in (None, unit):
            raise InputError(f"{path.name} states its length unit, {found.length_unit}: leave `--length-unit` out.")
        positions = found.positions * LENGTHS[unit]
        _check_geometries(molecule, positions[None], [path.name], path.name)
        modes, notes = interpret_modes(molecule, positions, found.frequencies, found.vectors, path.name)
        notes.insert(0, f"Read positions in {unit} and frequencies in cm-1.")
    check_real(modes)
    return modes, notes


def read_conditions(path: Path, given: Mapping[str, Any]) -> tuple[InitialConditions, list[str]]:
    """From PyRAI2MD's format, extended XYZ or our HDF5. `given` are `ConditionsOptions`."""
    options = ConditionsOptions.parse(given)
    if h5py.is_hdf5(path):
        own = _read_own(InitialConditions, path, options, "velocity_unit")
        return own if options.state is None else replace(own, states=np.full(len(own), options.state)), []
    length = unit_named("length", options.length_unit or "Angstrom")
    read = _from_pyrai2md if pyrai2md_conditions.is_pyrai2md(path) else _from_xyz
    starts, note = read(path, options, length)
    if not 1 <= len(starts) <= MAX_TRAJECTORIES:
        raise InputError(f"{path.name} has {len(starts):,} initial conditions: give 1 to {MAX_TRAJECTORIES:,}.")
    lines, molecules, positions, velocities, states = zip(*starts, strict=True)
    places, molecule = [f"the initial condition at line {line} of {path.name}" for line in lines], molecules[0]
    for place, other in zip(places, molecules, strict=True):
        if other != molecule:
            raise InputError(f"The atoms of {place} differ from the first's: give one molecule in one order.")
    _check_geometries(molecule, np.array(positions), places, path.name)
    kinetic = AMU / 2 * np.einsum("a,bax,bax->b", molecule.masses, np.array(velocities), np.array(velocities))
    for row in np.flatnonzero(~(kinetic < MOST_KINETIC_ENERGY * molecule.n_atoms))[:1]:
        raise InputError(
            f"The kinetic energy of {places[row]} is {kinetic[row]:.3g} eV: correct its velocities, or import them "
            "with their `--velocity-unit`."
        )
    zeros = np.zeros(len(starts), int)
    found = InitialConditions(
        molecule, np.array(positions), np.array(velocities), np.array(states), zeros, zeros + _count_modes(positions)
    )
    return found, [note, f"The mean kinetic energy is {kinetic.mean():.3g} eV."]


def _count_modes(positions: Any) -> int:
    mean = np.mean(positions, axis=0)
    spread = np.linalg.svd(mean - mean.mean(axis=0), compute_uv=False)
    return int(mean.size - 6 + (np.linalg.norm(spread[1:]) < NEARLY_LINEAR * np.sqrt(len(mean))))


Start = tuple[int, Molecule, Floats, Floats, int]  # line, molecule, positions, velocities and state


def _state(options: ConditionsOptions, stated: int | None = None) -> int:
    return next(state for state in (options.state, stated, DynamicsSettings().initial_state) if state is not None)


def _from_pyrai2md(path: Path, options: ConditionsOptions, length: str) -> tuple[list[Start], str]:
    unit, state = options.velocity_unit or "atomic", _state(options)
    starts = [
        (line, options.molecule(numbers, masses), positions * LENGTHS[length], velocities * VELOCITIES[unit], state)
        for line, numbers, masses, positions, velocities in pyrai2md_conditions.read_conditions(path)
    ]
    return starts, f"Read positions in {length} and velocities in {unit} units, with the file's masses."


def _from_xyz(path: Path, options: ConditionsOptions, length: str) -> tuple[list[Start], str]:
    unit, starts, read_as = options.velocity_unit or "angstrom/fs", [], ""
    for entry in extxyz.read_entries(path):
        frame = extxyz.read_frame(entry, options, Units(length), path.name)
        molecule = frame.molecule
        with blaming(f"the frame at line {entry.line} of {path.name}"):
            columns = {name: extxyz.number_columns(entry, name) for name in (*VELOCITY_COLUMNS, "momenta")}
            name = next((name for name, values in columns.items() if values is not None), None)
            if name is None:
                raise ValueError("`Properties` names no `velocities` or `momenta`")
            velocities, read_as = shaped(columns[name], name, molecule.n_atoms, 3), f"`{name}` in {unit} units"
            if name == "momenta":
                if options.velocity_unit not in (None, "ase"):
                    raise ValueError("`momenta` are in ASE's units, so leave `--velocity-unit` out")
                stated = extxyz.number_columns(entry, "masses")
                masses = atomic_masses[list(molecule.numbers), None] if stated is None else stated
                velocities, read_as = velocities / masses * VELOCITIES["ase"], "`momenta` in ASE's units"
            else:
                velocities = velocities * VELOCITIES[unit]
            state = _state(options, int(entry.info["state"]) if "state" in entry.info else None)
            if not 0 <= state < MAX_STATES:
                raise ValueError(f"there is no state {state}")
        starts.append((entry.line, molecule, frame.positions[0], velocities, state))
    return starts, f"Read positions in {length} and {read_as}."
