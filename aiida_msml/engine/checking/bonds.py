"""Geometries whose bond lengths no calculation can have had."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.geometry import pair_distances
from aiida_msml.engine.records.molecule import BONDED_FRACTION, OVERLAP_FRACTION, Molecule

CHUNK_NUMBERS = 2**20
# Lengths are in covalent bond lengths. Triple bonds reach 0.77, and Angstrom taken for Bohr gives 0.53.
SHRUNK, USUAL = 0.62, (0.75, 1.3)
WRONG_SCALE = 1.65  # of a frame against the others; a Bohr is 1/1.89 Angstrom
# A molecule that really is squeezed or torn apart as a whole lies at least this high, in eV per atom.
SQUEEZING_COST, TEARING_COST = 2.0, 1.5
FEW_ATOMS, TEARING_COST_OF_FEW = 4, 0.4  # these have few bonds, and are often scanned as a whole


@dataclass(frozen=True)
class Bonds:
    """By frame, from each atom's distance to its nearest neighbour in covalent bond lengths."""

    shortest: Floats
    typical: Floats
    longest: Floats

    @classmethod
    def of(cls, molecule: Molecule, positions: Floats) -> Self:
        atoms, lengths = molecule.n_atoms, molecule.bond_lengths
        table = np.zeros((atoms, atoms), int)
        table[np.triu_indices(atoms, 1)] = np.arange(len(lengths))
        pairs_of_atom: Ints = (table + table.T)[~np.eye(atoms, dtype=bool)].reshape(atoms, -1)
        chunks = np.array_split(positions, min(len(positions), 1 + len(positions) * len(lengths) // CHUNK_NUMBERS))
        nearest = np.concatenate([(pair_distances(chunk) / lengths)[:, pairs_of_atom].min(axis=2) for chunk in chunks])
        return cls(nearest.min(axis=1), np.median(nearest, axis=1), nearest.max(axis=1))

    def __getitem__(self, rows: Ints | Bools) -> Bonds:
        return Bonds(self.shortest[rows], self.typical[rows], self.longest[rows])


def check_scale(molecule: Molecule, bonds: Bonds, name: str) -> None:
    """Refuse geometries that are in another unit of length as a whole."""
    if bonds.shortest.min() > BONDED_FRACTION:
        raise InputError(
            f"No two atoms in {name} are bonded: give positions in Angstrom, not Bohr, or import it with "
            "`--length-unit bohr`."
        )
    if molecule.n_atoms > 2 and np.quantile(bonds.typical, 0.9) < SHRUNK:
        raise InputError(
            f"The bonds in {name} have {np.median(bonds.typical):.2f} times their usual lengths, as Angstrom has "
            "when it is read as Bohr: correct the positions, or import it with `--length-unit angstrom`."
        )


def wrong_geometries(molecule: Molecule, positions: Floats, energies: Floats, bonds: Bonds) -> dict[int, str]:
    """Frames whose atoms overlap, or whose bonds are all too short or too long for the `energies` (frames,)."""
    found: dict[int, str] = {}
    usual = (bonds.typical > USUAL[0]) & (bonds.typical < USUAL[1])
    # The one bond of two atoms is scanned to any length.
    if molecule.n_atoms > 2 and usual.sum() > 2:
        scales = bonds.typical / np.median(bonds.typical[usual])
        costs = abs(energies - np.fmin.reduce(energies[usual])) / molecule.n_atoms
        tearing = TEARING_COST if molecule.n_atoms > FEW_ATOMS else TEARING_COST_OF_FEW
        shrunk = (scales < 1 / WRONG_SCALE) & (bonds.longest < USUAL[0]) & (costs < SQUEEZING_COST)
        swollen = (scales > WRONG_SCALE) & (bonds.shortest > BONDED_FRACTION) & (costs < tearing)
        for row in np.flatnonzero(shrunk | swollen).tolist():
            found[row] = f"bond lengths: {scales[row]:.2f} times those of the other frames, at a like energy"
    for row in np.flatnonzero(bonds.shortest < OVERLAP_FRACTION).tolist():
        pair, distance = molecule.closest_pair(positions[row])
        found[row] = f"bond lengths: atoms {pair} overlap, {distance:.2f} Angstrom apart"
    return found
