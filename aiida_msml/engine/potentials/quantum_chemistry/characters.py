"""What the orbitals of a Molden file are like, in a chemist's words."""

from pathlib import Path
from typing import Any

import numpy as np
from pyscf import gto
from pyscf.tools import molden
from scipy.linalg import sqrtm

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.potentials.quantum_chemistry.active_space import minimal_basis, pi_functions

FRONTIER = 2  # orbitals on either side of the gap, where none is partly filled
MOSTLY, LONE, PARTNER, NOTABLE = 0.5, 0.62, 0.15, 0.1  # shares of an orbital


def describe_orbitals(path: Path) -> list[dict[str, Any]]:
    """The active orbitals, which are those that are partly filled, or else the frontier ones."""
    mole, _, orbitals, occupations, *_ = molden.load(str(path))
    shown = np.flatnonzero((occupations > 0) & (occupations < 2))
    if not len(shown):
        filled = int((occupations > 0).sum())
        shown = np.arange(max(filled - FRONTIER, 0), min(filled + FRONTIER, len(occupations)))
    orbitals, overlap = orbitals[:, shown], mole.intor("int1e_ovlp")
    spans = [slice(*span) for span in mole.aoslice_by_atom()[:, 2:]]
    squares = (sqrtm(overlap).real @ orbitals) ** 2  # Loewdin's populations
    on_atoms = np.array([squares[span].sum(axis=0) for span in spans])
    # What is not on single atoms is the overlap population, which a node between the atoms makes negative.
    alone = [np.einsum("io,ij,jo->o", orbitals[span], overlap[span, span], orbitals[span]) for span in spans]
    between = 1 - np.sum(alone, axis=0)
    minimal = minimal_basis(mole)
    valence, pi = (_share(mole, minimal, named, orbitals) for named in (np.eye(minimal.nao), pi_functions(minimal)))
    rows = []
    for column, index in enumerate(shown.tolist()):
        shares = on_atoms[:, column]
        is_lone = shares.max() > LONE and np.sort(shares)[-2] < PARTNER and mole.atom_charge(shares.argmax()) > 6
        kind = "pi" if pi[column] > MOSTLY else "sigma"
        if valence[column] < MOSTLY:
            kind = "beyond the valence shell"
        elif is_lone and occupations[index] > 1:
            kind = f"lone pair ({kind})"
        elif between[column] < 0 and occupations[index] < 1:
            kind += "*"
        atoms = [atom for atom in np.argsort(-shares)[:4].tolist() if shares[atom] > NOTABLE or atom == shares.argmax()]
        where = ", ".join(f"{mole.atom_pure_symbol(atom)}{atom} {shares[atom]:.0%}" for atom in atoms)
        rows.append({"orbital": index, "occupation": float(occupations[index]), "character": kind, "on": where})
    return rows


def _share(mole: gto.Mole, minimal: gto.Mole, named: Floats, orbitals: Floats) -> Floats:
    """Of each orbital, in the span of some combinations of the minimal basis."""
    overlaps = named.T @ gto.intor_cross("int1e_ovlp", minimal, mole) @ orbitals
    return np.asarray((overlaps * np.linalg.solve(named.T @ minimal.intor("int1e_ovlp") @ named, overlaps)).sum(axis=0))
