"""OpenMolcas's orbital files (INPORB 2), without symmetry."""

import re
from dataclasses import dataclass

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError

KINDS = "fi123sd"  # frozen, inactive, RAS1 to RAS3, secondary and deleted
HEADING = re.compile(r"^[ \t]*#(\w+)(.*)$", re.MULTILINE)
REMARK = re.compile(r"^[ \t]*\*.*$", re.MULTILINE)
BARE_EXPONENT = re.compile(r"(?<=\d)(?=[+-]\d{3}\b)")  # Fortran drops the E before three digits


@dataclass(frozen=True)
class Orbitals:
    coefficients: Floats  # (basis functions, orbitals): the inactive ones, the active ones, and the rest
    active: range  # empty if the file marks none


def read_orbitals(text: str, name: str) -> Orbitals:
    parts = HEADING.split(text)[1:]
    sections = {key.upper(): REMARK.sub("", body) for key, body in zip(parts[::3], parts[2::3], strict=True)}
    if not parts or parts[0].upper() != "INPORB" or not parts[1].strip().startswith("2"):
        raise InputError(f"{name} does not begin with `#INPORB 2`: give a RasOrb or ScfOrb file of OpenMolcas.")
    try:
        unrestricted, irreps, _, size = map(int, sections["INFO"].split()[:4])
        if unrestricted or irreps != 1:
            raise ValueError("they are unrestricted or use symmetry")
        numbers = np.array(BARE_EXPONENT.sub("E", sections["ORB"]).split(), dtype=float)
        kinds = "".join(re.findall(r"[a-z1-3]+", " ".join(sections.get("INDEX", "").lower().split()[1::2])))
        if size < 1 or numbers.size != size**2 or not np.isfinite(numbers).all():
            raise ValueError(f"{size} basis functions need {size**2} finite coefficients")
        if "INDEX" in sections and (len(kinds) != size or set(kinds) - set(KINDS)):
            raise ValueError(f"#INDEX must mark each of the {size} orbitals with one of {KINDS}")
    except (KeyError, ValueError) as error:
        cause = f"there is no #{error.args[0]}" if isinstance(error, KeyError) else str(error)[:100]
        raise InputError(f"The orbitals in {name} cannot be used ({cause}): give a whole file in C1.") from None
    order = np.argsort([KINDS.index(kind) for kind in kinds or "s" * size], kind="stable")
    inactive, active = (sum(map(kinds.count, group)) for group in ("fi", "123"))
    return Orbitals(numbers.reshape(size, size).T[:, order], range(inactive, inactive + active))


def write_orbitals(coefficients: Floats) -> str:
    """All the orbitals, as columns. OpenMolcas makes them orthonormal in this order."""
    size = len(coefficients)
    column = "\n".join(" %21.14E" * min(5, size - first) for first in range(0, size, 5))
    lines = ["#INPORB 2.2", "#INFO", "* starting orbitals", f"{0:8}{1:8}{0:8}", f"{size:8}", f"{size:8}", "#ORB"]
    for number, orbital in enumerate(np.where(abs(coefficients) < 1e-30, 0.0, coefficients).T.tolist(), 1):
        lines += [f"* ORBITAL{1:5}{number:5}", column % tuple(orbital)]
    return "\n".join([*lines, "#OCC", "* OCCUPATION NUMBERS", column % ((0,) * size), ""])
