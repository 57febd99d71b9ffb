"""The ASE databases of SchNarc and SPaiNN. They are opened read-only, and hold nothing but JSON and arrays."""

import base64
import json
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.file_units import ENERGIES, Units
from aiida_msml.engine.formats.reading import Reading, Spin, blaming, check_size, gaps, one_frame, vectors_by_state
from aiida_msml.engine.formats.text import head
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.settings.importing import DatasetOptions
from aiida_msml.engine.units import HARTREE

MAX_BYTES = 4 * 2**30
ATOMIC_UNITS = Units("Bohr", "Hartree", "Hartree/Bohr")
SPIN_COUNTS = {"n_singlets": 1, "n_doublets": 2, "n_duplets": 2, "n_triplets": 3, "n_quartets": 4}
ATOMIC_DIPOLES = ("1", "au", "a.u.", "e*bohr")


def is_database(path: Path) -> bool:
    return head(path).startswith("SQLite format 3\0")


def read_database(path: Path, options: DatasetOptions) -> Reading:
    check_size(path, MAX_BYTES)
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            if not {"systems", "information"} <= tables:
                raise InputError(f"{path.name} is not an ASE database: give one of SchNarc or SPaiNN.")
            with blaming(f"the metadata of {path.name}"):
                information = dict(database.execute("SELECT name, value FROM information"))
                layout = _Layout(json.loads(information.get("metadata", "{}")), options)
            blocks, places = [], []
            for number, *row in database.execute("SELECT id, numbers, positions, pbc, data FROM systems ORDER BY id"):
                places.append(f"row {number}")
                with blaming(f"row {number} of {path.name}"):
                    blocks.append(layout.units.convert(layout.frame(*row)))
    except sqlite3.Error as error:
        raise InputError(f"{path.name} is a damaged database ({error}): copy it again.") from None
    return Reading(blocks, "ASE database of SchNarc or SPaiNN", layout.units, places, list(layout.notes))


def _arrays(stored: bytes | str | None) -> dict[str, Any]:
    from ase.db.core import bytes_to_object  # slow to import, and every command imports this module
    from ase.io.jsonio import decode

    data = bytes_to_object(stored) if isinstance(stored, bytes) else decode(stored or "{}")
    for name in [name for name in data if f"_shape_{name}" in data]:
        flat = np.frombuffer(base64.b64decode(data[name]), data[f"_dtype_{name}"])
        data[name] = flat.reshape(data[f"_shape_{name}"])
    return dict(data)


class _Layout:
    """How the metadata says to read the rows."""

    def __init__(self, metadata: Mapping[str, Any], options: DatasetOptions) -> None:
        stated = metadata.get("_property_unit_dict") or {}
        self.units = ATOMIC_UNITS.chosen(
            options,
            {"length": metadata.get("_distance_unit"), "energy": stated.get("energy"), "force": stated.get("forces")},
        )
        self._options, self._dipole_unit = options, str(stated.get("dipoles", "1"))
        self._counts = {spin: int(metadata[key]) for key, spin in SPIN_COUNTS.items() if int(metadata.get(key) or 0)}
        # A free text, so the user's name for the level comes first.
        method = " ".join(str(metadata.get("ReferenceMethod") or "").split())
        self._level = options.level or ("" if method.lower() == "unknown" else method)
        self.notes: dict[str, None] = {}  # an ordered set

    def frame(self, numbers: bytes, positions: bytes, periodic: int, stored: bytes | str | None) -> Frames:
        data, elements = _arrays(stored), np.frombuffer(numbers, "<i4")
        if periodic:
            raise ValueError("it is periodic, but only isolated molecules are supported")
        if "energy" not in data:
            raise ValueError("its `data` has no `energy`, as SchNarc and SPaiNN write one")
        listed = np.ravel(data["energy"]).astype(float)
        spin = self._spin(len(listed))
        energies = listed[spin.states]

        def vectors(name: str) -> Floats:
            # Only SPaiNN has its energies in a row, and its atoms first.
            return vectors_by_state(data[name], name, len(elements), atoms_first=np.ndim(data["energy"]) == 2)

        forces = couplings = None
        if np.all(data.get("has_forces", True)) and ("forces" in data or "gradients" in data):
            forces = (vectors("forces") if "forces" in data else -vectors("gradients"))[spin.states]
        if "nacs" in data and (couplings := self._pairs(spin, "nacs", vectors("nacs"))) is not None:
            couplings = couplings * gaps(energies)[:, None, None] * self.units.gap_times_coupling
            self._note(f"Multiplied `nacs`, in 1/{self.units.length}, by the gaps.")
        elif "smooth_nacs" in data:
            couplings = self._pairs(spin, "smooth_nacs", -vectors("smooth_nacs"))
            self._note("Reversed the sign of `smooth_nacs`, which carry a negative gap.")
        molecule = self._options.molecule(elements.tolist(), multiplicity=spin.multiplicity)
        strengths = self._strengths(spin, data["dipoles"], energies) if "dipoles" in data else None
        coordinates = np.frombuffer(positions, "<f8").reshape(-1, 3)
        return one_frame(molecule, coordinates, energies, forces, couplings, strengths, self._level)

    def _note(self, text: str) -> None:
        self.notes[text] = None

    def _spin(self, states: int) -> Spin:
        wanted = self._options.multiplicity
        spin = Spin.among(self._counts or {wanted or 1: states}, wanted)
        # Where every component of a multiplet is listed, the first of each stand together.
        if states not in (sum(spin.counts.values()), sum(m * count for m, count in spin.counts.items())):
            raise ValueError(f"it has {states} energies, but the metadata counts {sum(spin.counts.values())} states")
        if states > sum(spin.counts.values()) and any(1 < other < spin.multiplicity for other in spin.counts):
            raise ValueError("it lists every component of its multiplets, so only the lowest spins can be read")
        self.notes.update(dict.fromkeys(spin.notes()))
        return spin

    def _pairs(self, spin: Spin, name: str, values: Floats, diagonal: bool = False) -> Floats | None:
        if (own := spin.pairs(values, diagonal)) is None:
            self._note(f"Left out `{name}`, which has no entry for each pair of the states that are kept.")
        return own

    def _strengths(self, spin: Spin, dipoles: Any, energies: Floats) -> Floats | None:
        """The dipoles are the matrix's upper triangle, row by row, with the permanent ones on its diagonal."""
        if self._dipole_unit.lower() not in ATOMIC_DIPOLES:
            self._note(f"Left out `dipoles`, which are in {self._dipole_unit[:20]}, not in atomic units.")
            return None
        own = self._pairs(spin, "dipoles", np.asarray(dipoles, dtype=float).reshape(-1, 3), diagonal=True)
        if own is None or not own.any():
            return None
        self._note("Made oscillator strengths of `dipoles`, in atomic units and in the order 0-0, 0-1, ..., 1-1, ...")
        return np.asarray(2 / 3 * abs(gaps(energies)) * ENERGIES[self.units.energy] / HARTREE * (own**2).sum(axis=1))
