"""Choosing the active orbitals at a geometry that has no guide."""

import numpy as np
from ase.data import covalent_radii
from pyscf import gto, scf
from scipy.linalg import orth

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.failures import ACTIVE_SPACE_LOST, LabelError
from aiida_msml.engine.potentials.quantum_chemistry.mean_field import solve_mean_field
from aiida_msml.engine.records.molecule import BONDED_FRACTION
from aiida_msml.engine.settings.quantum_chemistry import ORBITAL_LABEL, PI_CHARACTER, ActiveSpace

MIN_CHARACTER = 0.05  # the least share of the named atomic orbitals in a chosen orbital
RIVALS = 2  # orbitals on either side of the frontier ones that are tried in place of the outermost


def check_active_space(space: ActiveSpace, mole: gto.Mole) -> None:
    """The checks that need the basis set."""
    room = mole.nao - (mole.nelectron - space.electrons) // 2
    if space.orbitals > room:
        raise InputError(
            f"The basis set leaves {room} orbitals beside the core, not {space.orbitals}: lower "
            "`active_space.orbitals` or choose a larger `basis`."
        )
    if space.indices and max(space.indices) >= mole.nao:
        raise InputError(f"There is no orbital {max(space.indices)}: keep `active_space.indices` below {mole.nao}.")
    for label in set(space.character) - {PI_CHARACTER}:
        if not _named_functions(minimal_basis(mole), label).size:
            raise InputError(
                f"No atom has an occupied shell with the orbital `{label}`: correct `active_space.character`."
            )


def candidate_spaces(space: ActiveSpace, mole: gto.Mole) -> list[Floats]:
    """The starting orbitals to try: one set, unless the space is given by its size alone."""
    field = solve_mean_field(mole)
    if space.character:
        return [_by_character(space, mole, field)]
    if space.indices:
        return [field.mo_coeff[:, list(space.indices)]]
    # The lowest excitation often leaves the HOMO out, as n-pi* and sigma-pi* states do.
    n_core = (mole.nelectron - space.electrons) // 2
    frontier = list(range(n_core, n_core + space.orbitals))
    first, last = frontier[0], frontier[-1]
    choices = [frontier]
    for distance in range(1, RIVALS + 1):
        if first >= distance and field.mo_occ[first] == 2:
            choices.append([first - distance, *frontier[1:]])
        if last + distance < mole.nao and field.mo_occ[last] == 0:
            choices.append([*frontier[:-1], last + distance])
    return [field.mo_coeff[:, choice] for choice in choices]


def _by_character(space: ActiveSpace, mole: gto.Mole, field: scf.hf.SCF) -> Floats:
    # Doubly occupied and empty orbitals are projected separately, which keeps the number of electrons.
    minimal = minimal_basis(mole)
    named = orth(np.hstack([_named_functions(minimal, label) for label in space.character]))
    metric = np.linalg.cholesky(named.T @ minimal.intor("int1e_ovlp") @ named)
    projector = np.linalg.solve(metric, named.T @ gto.intor_cross("int1e_ovlp", minimal, mole))
    n_paired = (space.electrons - mole.spin) // 2
    chosen = [field.mo_coeff[:, field.mo_occ == 1]]
    for occupation, count in ((2, n_paired), (0, space.orbitals - n_paired - mole.spin)):
        candidates = field.mo_coeff[:, field.mo_occ == occupation]
        _, overlaps, mixtures = np.linalg.svd(projector @ candidates, full_matrices=False)
        alike = mixtures[overlaps**2 > MIN_CHARACTER].T
        if alike.shape[1] < count:
            raise LabelError(
                ACTIVE_SPACE_LOST,
                f"only {alike.shape[1]} {'occupied' if occupation else 'empty'} orbitals have the character "
                f"asked for, and {count} are needed",
            )
        # Of more orbitals than needed, take those nearest the gap among the ones that match well.
        alike = alike[:, : max(count, int((overlaps**2 > 0.5).sum()))]
        energies = field.mo_energy[field.mo_occ == occupation]
        towards_gap = np.linalg.eigh(alike.T * (-energies if occupation else energies) @ alike)[1]
        chosen.append(candidates @ alike @ towards_gap[:, :count])
    return np.hstack(chosen)


def minimal_basis(mole: gto.Mole) -> gto.Mole:
    return mole.copy().build(dump_input=False, parse_arg=False, basis="minao")


def _named_functions(minimal: gto.Mole, label: str) -> Floats:
    """(minimal basis functions, atomic orbitals that the label names)."""
    match = ORBITAL_LABEL.fullmatch(label)
    if match is None:
        return pi_functions(minimal)
    index, symbol, shell, direction = match.groups()
    named = [
        (index is None or int(index) == atom) and (symbol, shell) == (element, nl) and direction in ("", m)
        for atom, element, nl, m in minimal.ao_labels(fmt=False)
    ]
    return np.eye(minimal.nao)[:, named]


def pi_functions(minimal: gto.Mole) -> Floats:
    """The valence p orbital normal to the plane of each atom with one to three bonds."""
    positions = minimal.atom_coords(unit="Angstrom")
    radii = covalent_radii[minimal.atom_charges()]
    bonded = np.linalg.norm(positions[:, None] - positions, axis=2) < BONDED_FRACTION * (radii[:, None] + radii)
    functions = [np.zeros((minimal.nao, 0))]
    labels = minimal.ao_labels(fmt=False)
    for atom, group in enumerate(bonded):
        valence = [i for i, (owner, _, shell, _) in enumerate(labels) if owner == atom and "p" in shell][-3:]
        if not valence or not 2 <= group.sum() <= 4:
            continue
        # A terminal atom shares its neighbour's plane.
        plane = positions[bonded[group].any(axis=0) if group.sum() == 2 else group]
        _, extents, axes = np.linalg.svd(plane - plane.mean(axis=0))
        normals = axes[1:] if extents[1] < 0.1 * extents[0] else axes[2:]  # a linear group has two
        functions.append(np.eye(minimal.nao)[:, valence] @ normals.T)
    return np.hstack(functions)
