"""X-MACE's labels: arrays on the comment line of an extended XYZ frame."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from aiida_msml.engine.formats.file_units import Units
from aiida_msml.engine.formats.reading import gaps, one_frame, shaped, vectors_by_state
from aiida_msml.engine.formats.text import read_numbers
from aiida_msml.engine.records.frames import Frames


def has_labels(info: Mapping[str, str]) -> bool:
    """Our `energies` and ASE's single `energy` come first."""
    if "energies" in info:
        return False
    return info["energy"].upper().startswith("_JSON") if "energy" in info else "ref_energy" in info


def _array(info: Mapping[str, str], name: str) -> Any:
    text = info.get(f"ref_{name}", info.get(name))
    if text is None:
        return None
    if text.upper().startswith("_JSON"):
        return json.loads(text[5:])
    return read_numbers(text.split())


def labelled(frame: Frames, info: Mapping[str, str], force_columns: Any, units: Units) -> Frames:
    """The frame with its labels, in the file's units. Forces may also be columns, three for each state."""
    atoms, energies = frame.molecule.n_atoms, np.ravel(np.asarray(_array(info, "energy"), dtype=float))

    def vectors(name: str) -> Any:
        values = _array(info, name)
        return None if values is None else vectors_by_state(values, name, atoms, atoms_first=True)

    forces, couplings = vectors("forces"), vectors("nacs")
    if forces is None and force_columns is not None:
        forces = shaped(force_columns, "REF_forces", atoms, 3 * len(energies)).reshape(atoms, -1, 3).swapaxes(0, 1)
    if couplings is None:
        couplings = vectors("smooth_nacs")
    else:
        factors = gaps(energies)[:, None, None] * units.gap_times_coupling
        couplings = shaped(couplings, "REF_nacs", len(factors), atoms, 3) * factors
    found = one_frame(frame.molecule, frame.positions[0], energies, forces, couplings)
    return replace(frame, energies=found.energies, forces=found.forces, couplings=found.couplings)


def notes(info: Mapping[str, str], units: Units) -> list[str]:
    names = {key.removeprefix("ref_") for key in info}
    found = [f"Left out `{name}`, whose order and unit X-MACE leaves open." for name in {"dipoles"} & names]
    if "nacs" in names:
        found.append(f"Multiplied `REF_nacs`, in 1/{units.length}, by the gaps.")
    elif "smooth_nacs" in names:
        found.append(f"Read `smooth_nacs` as gap times derivative coupling, in {units.force}.")
    if "socs" in names:
        found.append("Took all states to be of one spin, though the file has spin-orbit couplings.")
    return found
