"""A user's template of the wavefunction, and the OpenMolcas input that is made from it."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.base import suggest

PLACEHOLDERS = ("atoms", "coordinates", "charge", "multiplicity", "states", "electrons", "orbitals", "inactive")
PLACEHOLDER = re.compile(r"\{\s*(\w*)\s*\}")
COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*|^[ \t]*[*!][^\n]*", re.DOTALL | re.MULTILINE)
MODULES = re.compile(r"(GATEWAY )?SEWARD (SCF )?RASSCF (CASPT2 )?")
OWN_START = "each point starts from the orbitals of a neighbour, or from `orbitals`"
OWN_GEOMETRY = "{atoms} or {coordinates} places the molecule, alone and without symmetry"
# OpenMolcas reads the first four letters of a keyword.
REFUSED = {
    "RASSCF": dict.fromkeys(("FILE", "LUMO", "JOBI", "CIRE", "ALTE", "CION"), OWN_START),
    **{module: dict.fromkeys(("SYMM", "GROU", "COOR", "XFIE"), OWN_GEOMETRY) for module in ("GATEWAY", "SEWARD")},
}
START = "$CurrDir/start.orb"
RESPONSE_THRESHOLD = "Threshold = 1.0e-7"  # the default leaves errors of 1e-5 Ha/Bohr


class Template:
    def __init__(self, text: str, name: str) -> None:
        self.sections: dict[str, list[str]] = {}
        modules = ""
        bare = PLACEHOLDER.sub(lambda match: f"{{{match[1].lower()}}}", COMMENT.sub("", text))
        for line in filter(None, (" ".join(line.split()) for line in re.split(r"[;\n]", bare))):
            if header := re.fullmatch(r"& ?(\w+)(?: ?&END)? ?(.*)", line, re.IGNORECASE):
                modules += (module := header[1].upper()) + " "
                self.sections[module], line = [], header[2]
            if line.startswith(">") or "$" in line or not modules:
                raise InputError(f"{name} may hold only modules, without `>>>` or `$`: remove `{line:.40}`.")
            if why := REFUSED.get(module, {}).get(line[:4].upper()):
                raise InputError(f"Remove `{line:.40}` from {name}: {why}.")
            if line and line.lower() != "end of input":
                self.sections[module].append(line)
        if not MODULES.fullmatch(modules):
            raise InputError(
                f"{name} has the modules {modules.strip()[:100] or 'none'}: give GATEWAY, SEWARD, RASSCF and perhaps "
                "CASPT2, once each and in this order (gradients and couplings are added for you)."
            )
        self.placeholders = set(PLACEHOLDER.findall(self.text()))
        for unknown in self.placeholders - set(PLACEHOLDERS):
            raise InputError(f"{name} has the unknown placeholder `{unknown:.40}`: {suggest(unknown, PLACEHOLDERS)}")
        if len(self.placeholders & {"atoms", "coordinates"}) != 1:
            raise InputError(f"{name} must take the geometry from either {{atoms}} or {{coordinates}}: add one.")

    @property
    def is_caspt2(self) -> bool:
        return "CASPT2" in self.sections

    @property
    def has_analytic_gradients(self) -> bool:
        return not self.is_caspt2 or any(line.upper().startswith("GRDT") for line in self.sections["CASPT2"])

    def text(self) -> str:
        """Without comments and spare blanks."""
        return "\n".join(line for module, lines in self.sections.items() for line in (f"&{module}", *lines))

    def wavefunction(self, molecule: Molecule, swaps: Sequence[tuple[int, int]]) -> list[str]:
        """Without a start, Hartree-Fock gives one, in which the pairs of orbitals in `swaps` change places."""
        open_shell = molecule.multiplicity > 1
        first = ["&SCF", f"Charge = {molecule.charge}", *(["UHF", f"Spin = {molecule.multiplicity}"] * open_shell)]
        first.append(f">>> COPY $Project.{'UnaOrb' if open_shell else 'ScfOrb'} {START}")
        rasscf = ["&RASSCF", f"FileOrb = {START}", *self.sections["RASSCF"]]
        if swaps:  # in a run of its own, since a numerical gradient repeats the last
            first += [*rasscf, "Alter", str(len(swaps)), *(f"1 {one + 1} {other + 1}" for one, other in swaps)]
            first.append(f">>> COPY $Project.RasOrb {START}")
        lines = []
        for module, section in self.sections.items():
            if module == "RASSCF":
                lines += [f">>> IF ( -FILE {START} ) GOTO started", *first, ">>> LABEL started", *rasscf]
            else:
                lines += [f"&{module}", *section]
        return [*lines, ">>> COPY $Project.RasOrb $CurrDir/orbitals"]

    def properties(self, states: int, gradients: int, extras: Sequence[str]) -> list[str]:
        lines, roots = [], range(1, states + 1)
        if "oscillator_strengths" in extras and states > 1:
            lines += [f">>> COPY $Project.{'JobMix' if self.is_caspt2 else 'JobIph'} JOB001", "&RASSI"]
            lines += [f"NrOfJobIphs = 1 {states}", " ".join(map(str, roots)), "EJob", "DIPR = 0"]
        if not self.has_analytic_gradients:
            return [*lines, "&ALASKA", "Numerical", "Root = 1", "Delta = 0.003"]  # gives those of all states
        responses = [(f"SALA = {root}", f"Root = {root}") for root in roots[:gradients]]
        if "couplings" in extras:
            responses += [(f"NAC = {lower} {upper}",) * 2 for lower, upper in combinations(roots, 2)]
        for response, derivative in responses:
            lines += ["&MCLR", response, RESPONSE_THRESHOLD] if states > 1 and not self.is_caspt2 else []
            lines += ["&ALASKA", derivative]
        return lines


def fill(text: str, values: Mapping[str, Any]) -> str:
    """Placeholders without a value stay."""
    return PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), text)


def geometry_values(molecule: Molecule, positions: Floats, basis: str) -> dict[str, str]:
    """An atom's number in its label tells which row of a gradient is whose."""
    places = [" ".join(f"{value:.10f}" for value in position) for position in positions]
    atoms, rows = [], []
    for number, (symbol, place) in enumerate(zip(molecule.symbols, places, strict=True), 1):
        # The d functions of some basis sets would be Cartesian.
        atoms += ["Basis set", f"{symbol}.{basis}", "Spherical all", f"{symbol}{number} {place} Angstrom"]
        atoms.append("End of basis")
        rows.append(f"{symbol} {place}")
    coordinates = ["Coord", str(molecule.n_atoms), "Angstrom", *rows, "Group = C1", "NoMove"]
    return {"atoms": "\n".join(atoms), "coordinates": "\n".join(coordinates)}
