"""What OpenMolcas prints, in our units."""

import re
from itertools import combinations

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.units import BOHR, HARTREE

MODULE = re.compile(r"^--- Start Module: (\w+)", re.MULTILINE)
STOP = re.compile(r"^--- Stop Module: (\w+) .*/rc=(\S+)", re.MULTILINE)
GOOD_STOPS = ("_RC_ALL_IS_WELL_", "_RC_INVOKED_OTHER_MODULE_")
ENERGY = re.compile(r"(\S+) [Rr]oot(?: number)? +\d+ +Total energy: +(\S+)")
VECTOR = re.compile(r"^ +[A-Za-z]{1,2}(\d+)((?: +-?\d*\.\d+(?:E[+-]\d+)?){3}) *$", re.MULTILINE)
RULE = re.compile(r"^ +-{20,} *$", re.MULTILINE)
STRENGTH = re.compile(r"^ +(\d+) +(\d+) +(\S+)", re.MULTILINE)
WARNING = re.compile(r"^ ### +(\S.*?) *###$|^ *(.*\berror\b.*)$", re.MULTILINE | re.IGNORECASE)


def _table_rows(text: str) -> str:
    """They stand between the second and the third rule under a heading."""
    return "".join(RULE.split(text, maxsplit=3)[2:3])


class Log:
    """What is missing from it is NaN, or absent from a list."""

    def __init__(self, text: str) -> None:
        self.text = text.replace("\r\n", "\n")
        parts = MODULE.split(self.text)[1:]
        self._last_run = dict(zip(parts[::2], parts[1::2], strict=True))
        self.has_started = bool(parts)

    def trouble(self) -> str:
        """Why it did not end well, or nothing."""
        return self.failed_module() or ("" if "Happy landing!" in self.text else "its output ends early")

    def failed_module(self) -> str:
        for module, code in STOP.findall(self.text):
            if code not in GOOD_STOPS:
                said = [boxed or line for boxed, line in WARNING.findall(self._last_run.get(module, ""))]
                return " ".join(f"{module} stopped with {code.strip('_')} {' '.join(said[:3])}".split())[:200]
        return ""

    def electrons(self) -> tuple[int, int]:
        """The charge and the multiplicity."""
        [charge, *_], [spin, *_] = (
            self._numbers("rasscf", name) or [np.nan] for name in ("Total molecular charge", "Spin quantum number")
        )
        return round(charge), round(2 * spin + 1)

    def energies(self) -> Floats:
        """Of the last method that ran, and of CASPT2 after its states have mixed."""
        found = ENERGY.findall(self._last_run.get("caspt2") or self._last_run.get("rasscf", ""))
        if len(found) > 1 and found[-1][0] == "CASPT2":  # unmixed states cross where they should not
            return np.empty(0)
        return HARTREE * np.array([float(energy) for method, energy in found if method == found[-1][0]])

    def reference_weights(self) -> list[float]:
        return self._numbers("caspt2", "Reference weight:")

    def gradients(self, n_atoms: int) -> Floats:
        """(states, atoms, 3) in eV/Angstrom."""
        numerical = self._tables(r"Numerical gradient, root", n_atoms)
        return numerical if len(numerical) else self._tables("Molecular gradients", n_atoms)

    def couplings(self, n_atoms: int) -> Floats:
        """(pairs, atoms, 3) in eV/Angstrom. The CI term holds the gap, and leaves out what translation would add."""
        return self._tables("CI derivative coupling", n_atoms)

    def oscillator_strengths(self, states: int) -> Floats:
        """(pairs,) in the length gauge. Pairs that are too weak to be printed have none."""
        _, found, rest = self._last_run.get("rassi", "").partition("Dipole transition strengths (spin-free")
        table = {(int(i), int(j)): float(value) for i, j, value in STRENGTH.findall(_table_rows(rest))}
        absent = 0.0 if found else np.nan
        return np.array([table.get(pair, absent) for pair in combinations(range(1, states + 1), 2)])

    def _numbers(self, module: str, name: str) -> list[float]:
        return [float(word) for word in re.findall(rf"{name}\s+(\S+)", self._last_run.get(module, ""))]

    def _tables(self, heading: str, n_atoms: int) -> Floats:
        blocks = re.split(heading, self.text)[1:]
        tables = np.full((len(blocks), n_atoms, 3), np.nan)
        for table, block in zip(tables, blocks, strict=True):
            rows = dict(VECTOR.findall(_table_rows(block)))
            if set(rows) == {str(atom) for atom in range(1, n_atoms + 1)}:
                table[:] = [rows[str(atom)].split() for atom in range(1, n_atoms + 1)]
        return tables * (HARTREE / BOHR)
