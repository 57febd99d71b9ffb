"""The units of other programs' files."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ase import units as ase_units

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.settings.importing import DatasetOptions
from aiida_msml.engine.units import BOHR, HARTREE

ATOMIC_TIME: float = ase_units.AUT / ase_units.fs  # fs
ATOMIC_VELOCITY = BOHR / ATOMIC_TIME  # Angstrom / fs
LENGTHS = {"Angstrom": 1.0, "Bohr": BOHR}
ENERGIES = {
    "eV": 1.0,
    "Hartree": HARTREE,
    "kcal/mol": ase_units.kcal / ase_units.mol,
    "kJ/mol": ase_units.kJ / ase_units.mol,
}
FORCES = {f"{energy}/{length}": ENERGIES[energy] / LENGTHS[length] for energy in ENERGIES for length in LENGTHS}
SIZES = {"length": LENGTHS, "energy": ENERGIES, "force": FORCES}
SPELLINGS = {"a": "angstrom", "å": "angstrom", "ang": "angstrom", "angstroms": "angstrom", "ha": "hartree"}


def unit_words(text: str) -> list[str]:
    return [SPELLINGS.get(word.strip(), word.strip()) for word in text.lower().split("/")]


def unit_named(quantity: str, text: str) -> str:
    for name in SIZES[quantity]:
        if unit_words(name) == unit_words(text):
            return name
    raise InputError(f"{text[:30]!r} is not a known unit of {quantity}: use one of {', '.join(SIZES[quantity])}.")


@dataclass(frozen=True)
class Units:
    length: str = "Angstrom"
    energy: str = "eV"
    force: str = "eV/Angstrom"

    def __str__(self) -> str:
        return f"positions in {self.length}, energies in {self.energy}, forces in {self.force}"

    def chosen(self, options: DatasetOptions, stated: Mapping[str, Any] | None = None) -> Self:
        """These units of a format, under those that the file has `stated` or the user has given, by quantity."""
        known: dict[str, str] = {}
        for quantity in SIZES:
            texts = ((stated or {}).get(quantity), getattr(options, f"{quantity}_unit"))
            names = [unit_named(quantity, str(text)) for text in texts if text]
            if len(set(names)) > 1:
                raise InputError(f"The file states its {quantity} unit, {names[0]}: leave `--{quantity}-unit` out.")
            known.update({quantity: names[0]} if names else {})
        length, energy = known.get("length", self.length), known.get("energy", self.energy)
        per = self.force.rpartition("/")[2]
        force = known.get("force", f"{energy}/{length if per == self.length else per}")
        return replace(self, length=length, energy=energy, force=force)

    def convert(self, frames: Frames) -> Frames:
        """From these units to ours. Couplings, as gap times derivative coupling, have the unit of forces."""
        if self == Units():
            return frames
        return replace(
            frames,
            positions=frames.positions * LENGTHS[self.length],
            energies=frames.energies * ENERGIES[self.energy],
            forces=frames.forces * FORCES[self.force],
            couplings=None if frames.couplings is None else frames.couplings * FORCES[self.force],
        )

    @property
    def gap_times_coupling(self) -> float:
        """A unit of energy over a unit of length, in the unit of forces."""
        return ENERGIES[self.energy] / LENGTHS[self.length] / FORCES[self.force]
