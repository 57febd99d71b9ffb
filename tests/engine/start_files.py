"""A force field's normal modes by plain linear algebra, and the files that other programs would make of them."""

from itertools import combinations

import numpy as np
from ase import units
from ase.build import molecule as g2
from ase.data import atomic_masses_common, covalent_radii

ATOMIC_VELOCITY = 21.876912636  # Angstrom/fs


class Springs:
    """Stiff bonds, softer springs between all other atoms, and a weak bend for a linear molecule."""

    def __init__(self, name, masses=None):
        self.atoms = atoms = g2(name)
        atoms.rotate(37, (1, 2, 3))
        self.masses = atomic_masses_common[atoms.numbers]
        self.masses[list(masses or {})] = list((masses or {}).values())
        size, self.bonds = 3 * len(atoms), []
        self.hessian = np.zeros((size, size))
        for i, j in combinations(range(len(atoms)), 2):
            length = atoms.get_distance(i, j)
            bonded = length < 1.2 * covalent_radii[atoms.numbers[[i, j]]].sum()
            self.bonds += [(i, j)] * int(bonded)
            direction = atoms.get_distance(i, j, vector=True) / length
            self._add(32 if bonded else 60 / length**3, {i: -direction, j: direction})
        if name in ("CO2", "HCN"):
            _, _, axes = np.linalg.svd(atoms.positions - atoms.positions.mean(axis=0))
            weights = np.cross(atoms.positions @ axes[0], np.ones(3))
            for normal in axes[1:]:
                self._add(1.5, dict(enumerate(weights[:, None] * normal)))
        roots = np.sqrt(np.repeat(self.masses, 3))
        squares, vectors = np.linalg.eigh(self.hessian / np.outer(roots, roots))
        self.quanta = units._hbar * units.J * units.s * np.sqrt(squares.clip(min=0))  # eV
        self.rigid = int((self.quanta < 1e-5).sum())
        self.weighted, self.cartesian = vectors.T, vectors.T / roots

    def _add(self, stiffness, slopes):
        row = np.zeros((len(self.atoms), 3))
        row[list(slopes)] = list(slopes.values())
        self.hessian += stiffness * np.outer(row, row)

    def bond_variance(self, i, j):
        """In the harmonic ground state, along the bond."""
        moves = self.cartesian[self.rigid :].reshape(-1, len(self.atoms), 3)
        stretches = (moves[:, j] - moves[:, i]) @ self.atoms.get_distance(i, j, vector=True)
        variances = (units._hbar * units.J * units.s) ** 2 / (2 * self.quanta[self.rigid :])
        return (stretches / self.atoms.get_distance(i, j)) ** 2 @ variances

    def molden(self, style="cartesian", decimals=2, zero_modes=False):
        vectors = self.weighted if style == "weighted" else self.cartesian
        if style == "cartesian":
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        first = 0 if zero_modes else self.rigid
        if zero_modes == "blank":
            vectors = vectors * (self.quanta > 1e-5)[:, None]
        lines = ["[Molden Format]", "[FREQ]", *(f"{value:.2f}" for value in self.quanta[first:] / units.invcm)]
        lines += [
            "[FR-COORD]",
            *(f"{a.symbol} {' '.join(f'{x:.6f}' for x in a.position / units.Bohr)}" for a in self.atoms),
        ]
        lines.append("[FR-NORM-COORD]")
        for number, vector in enumerate(vectors[first:], 1):
            lines += [
                f"vibration {number}",
                *(" ".join(f"{x:.{decimals}f}" for x in row) for row in vector.reshape(-1, 3)),
            ]
        return "\n".join(lines) + "\n"


def pyrai2md_conditions(symbols, positions, velocities, masses):
    lines = []
    for number, (places, speeds) in enumerate(zip(positions, velocities, strict=True), 1):
        lines.append(f"Init {number:5} {len(symbols):5}  X(A) Y(A) Z(A) VX(au) VY(au) VZ(au) g/mol e")
        for symbol, place, speed, mass in zip(symbols, places, speeds / ATOMIC_VELOCITY, masses, strict=True):
            lines.append(" ".join(map(str, [symbol, *place, *speed, mass, 1])))
    return "\n".join(lines) + "\n"
