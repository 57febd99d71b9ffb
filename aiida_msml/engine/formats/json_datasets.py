"""The JSON training sets of MLatom and PyRAI2MD."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.file_units import Units
from aiida_msml.engine.formats.reading import (
    Reading,
    Spin,
    blaming,
    check_size,
    falling_states,
    gaps,
    one_frame,
    shaped,
)
from aiida_msml.engine.formats.text import head, open_text, read_element, read_numbers
from aiida_msml.engine.phases import count_pairs
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.settings.importing import DatasetOptions

MAX_BYTES = 2**30
MLATOM_UNITS = Units("Angstrom", "Hartree", "Hartree/Angstrom")
PYRAI2MD_UNITS = Units("Angstrom", "Hartree", "Hartree/Bohr")
PYRAI2MD_LIST = ("natom", "nstate", "xyz", "invr", "energy", "grad", "nac", "ci", "mo")
PYRAI2MD_JSON = "PyRAI2MD JSON"


def is_json(path: Path) -> bool:
    """But not ASE's JSON, whose first key is a row's number."""
    return re.match(r"""\s*(\{\s*(\}|"\D)|\[\s*("?\d+"?\s*,|[{\[\]]))""", head(path)) is not None


def read_json(path: Path, options: DatasetOptions) -> Reading:
    check_size(path, MAX_BYTES)
    with blaming(path.name), open_text(path) as text:
        content = json.loads(text.read())
    if isinstance(content, list) and len(content) == len(PYRAI2MD_LIST):
        content = dict(zip(PYRAI2MD_LIST, content, strict=True))
    keys = content.keys() if isinstance(content, dict) else ()
    with blaming(path.name):
        if "xyz" in keys:
            return _read_pyrai2md(content, options, path.name)
        if "molecules" in keys or "atoms" in keys:
            return _read_mlatom(content.get("molecules", [content]), options, path.name)
    raise InputError(f"{path.name} has neither MLatom's `molecules` nor PyRAI2MD's `xyz`: give a training set.")


def _read_mlatom(molecules: Sequence[Mapping[str, Any]], options: DatasetOptions, name: str) -> Reading:
    units, blocks, notes = MLATOM_UNITS.chosen(options), [], {}
    for index, entry in enumerate(molecules):
        with blaming(f"molecule {index} of {name}"):
            frame, remarks = _mlatom_frame(entry, options, units)
        blocks.append(units.convert(frame))
        notes.update(dict.fromkeys(remarks))
    return Reading(blocks, "MLatom JSON", units, [f"molecule {index}" for index in range(len(blocks))], list(notes))


def _mlatom_frame(entry: Mapping[str, Any], options: DatasetOptions, units: Units) -> tuple[Frames, list[str]]:
    if np.any(entry.get("_pbc") or entry.get("pbc")):
        raise ValueError("it is periodic, but only isolated molecules are supported")
    atoms = entry["atoms"]
    listed = entry.get("electronic_states") or ([entry] if "energy" in entry else [])
    spins = [int(state.get("multiplicity", 1)) for state in listed or [entry]]
    # MLatom writes a neutral singlet unless it is told otherwise, so the options may correct that.
    if set(spins) == {1}:
        spins = [options.multiplicity or 1] * len(spins)
    spin = Spin.among({each: spins.count(each) for each in sorted(spins)}, options.multiplicity)
    kept = [index for index in range(len(listed)) if spins[index] == spin.multiplicity]
    numbers = [read_element(str(atom.get("element_symbol") or int(atom["atomic_number"])))[0] for atom in atoms]
    molecule = options.molecule(numbers, (), int(entry.get("charge") or 0) or None, spin.multiplicity)

    def vectors(rows: Any, what: str) -> Floats:
        missing = rows is None or all(row is None for row in rows)
        return np.full((len(atoms), 3), np.nan) if missing else shaped(rows, what, len(atoms), 3)

    energies = np.array([listed[index].get("energy") for index in kept], dtype=float)
    gradients = [
        vectors([atom.get("energy_gradients") for atom in listed[index].get("atoms", ())], "energy_gradients")
        for index in kept
    ]
    notes, couplings, strengths = spin.notes(), None, None
    if entry.get("nacv") and len(kept) > 1:
        couplings = np.array([vectors(entry["nacv"][i][j], "nacv") for i, j in combinations(kept, 2)])
        couplings *= gaps(energies)[:, None, None] * units.gap_times_coupling
        notes.append(f"Multiplied `nacv`, in 1/{units.length}, by the gaps.")
    if entry.get("oscillator_strengths") and len(kept) > 1 and kept[0] == 0:
        from_ground = shaped(entry["oscillator_strengths"][: len(listed) - 1], "oscillator_strengths", len(listed) - 1)
        strengths = np.full(count_pairs(len(kept)), np.nan)
        strengths[: len(kept) - 1] = abs(from_ground[np.array(kept[1:]) - 1])
    positions = [atom["xyz_coordinates"] for atom in atoms]
    forces = -np.array(gradients) if kept else None
    return one_frame(molecule, positions, energies, forces, couplings, strengths, options.level or ""), notes


def _read_pyrai2md(content: Mapping[str, Any], options: DatasetOptions, name: str) -> Reading:
    units, count, states = PYRAI2MD_UNITS.chosen(options), len(content["xyz"]), int(content["nstate"])
    if any(map(np.any, content.get("pbc") or ())) or any(map(np.any, content.get("charge") or ())):
        raise ValueError("it has a periodic cell or embedding charges, but only isolated molecules are supported")
    energies = shaped(content["energy"], "energy", count, states)
    spin = _pyrai2md_spin(energies, int(content.get("nsoc", 0)), options, name)
    gradients, vectors = (content.get(key) or [[]] * count for key in ("grad", "nac"))
    if len(gradients) != count:
        raise ValueError(f"it has {count} geometries, but {len(gradients)} entries in `grad`")
    blocks, unfit = [], False
    for index, rows in enumerate(content["xyz"]):
        with blaming(f"frame {index} of {name}"):
            # A label such as `C_` picks a basis set.
            numbers, masses = zip(*(read_element(str(row[0]).strip()) for row in rows), strict=True)
            molecule = options.molecule(numbers, masses, multiplicity=spin.multiplicity)
            forces = -shaped(gradients[index], "grad", states, len(rows), 3)[spin.states] if gradients[index] else None
            given = np.asarray(vectors[index] if len(vectors) == count else [], dtype=float)
            couplings = spin.pairs(given) if given.shape[1:] == (len(rows), 3) else None
            unfit |= couplings is None and bool(given.any())
            positions = [read_numbers([str(word) for word in row[1:]]) for row in rows]
            own = energies[index, spin.states]
            blocks.append(
                units.convert(one_frame(molecule, positions, own, forces, couplings, None, options.level or ""))
            )
    notes = spin.notes()
    if unfit:
        notes.append("Left out `nac`, which has no entry for each pair of the states that are kept.")
    if any(block.couplings is not None for block in blocks):
        notes.append(f"Read `nac` as gap times derivative coupling, in {units.force}.")
    return Reading(blocks, PYRAI2MD_JSON, units, notes=notes)


def _pyrai2md_spin(energies: Floats, spin_orbit_pairs: int, options: DatasetOptions, name: str) -> Spin:
    """The file does not store its spins, but the energies start to rise anew where the triplets begin."""
    states, singlets = energies.shape[1], options.singlets
    if singlets is None:
        falling = falling_states(energies)
        if not spin_orbit_pairs and not len(falling):
            return Spin.among({options.multiplicity or 1: states}, None)
        if not spin_orbit_pairs or not (len(falling) == 1 or states == 2):
            raise InputError(
                f"The {states} states in {name} seem to be of two spins, and it does not say where the triplets "
                f"begin: give `--singlets` (`--singlets {states}` if there are no triplets)."
            )
        singlets = 1 if states == 2 else int(falling[0]) + 1
    if singlets > states:
        raise InputError(f"{name} has only {states} states: lower `--singlets`.")
    counts = {options.multiplicity or 1: states} if singlets == states else {1: singlets, 3: states - singlets}
    return Spin.among(counts, options.multiplicity)
