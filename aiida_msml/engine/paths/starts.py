"""The structures that a path starts from, and whether they suit its settings."""

from collections.abc import Sequence

import numpy as np

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.geometry import has_dihedral
from aiida_msml.engine.potentials.continuity import electronic_system
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.paths import MAX_PATH_ATOMS, MAX_POINTS, PathSettings


def path_starts(structures: Sequence[Sequence[Frames]], settings: PathSettings) -> Frames:
    """One frame from each dataset, in their order."""
    if settings.kind == "interpolation" and len(structures) < 2:
        raise InputError("An interpolation goes from one structure to another: give two or more.")
    if settings.kind != "interpolation" and len(structures) != 1:
        raise InputError(f"A {settings.kind} starts from one structure, not {len(structures)}: give one.")
    if (len(structures) - 1) * settings.interpolation_steps > MAX_POINTS:
        raise InputError(f"The interpolation has over {MAX_POINTS:,} steps: lower `interpolation_steps`.")
    frames = [one_frame(dataset, settings.frame) for dataset in structures]
    molecule = frames[0].molecule
    if len({electronic_system(frame.molecule) for frame in frames}) > 1:
        raise InputError("The structures must have the same atoms in the same order, and the same charge and spin.")
    check_path_size(molecule)
    positions = np.concatenate([frame.positions for frame in frames])
    for geometry in positions:
        molecule.check_start(geometry, "the structure")
    for coordinate in settings.scan.coordinates:
        if max(coordinate.atoms) >= molecule.n_atoms:
            raise InputError(f"There is no atom {max(coordinate.atoms)}: scan atoms 0 to {molecule.n_atoms - 1}.")
        if len(coordinate.atoms) == 4 and not has_dihedral(positions, coordinate.atoms):
            raise InputError(
                f"Three atoms of {coordinate.title(molecule)} are nearly in line: choose another dihedral."
            )
    return Frames.unlabelled(molecule, positions, make_origins(len(positions), "structure"))


def check_path_size(molecule: Molecule) -> None:
    if molecule.n_atoms > MAX_PATH_ATOMS:
        raise InputError(f"Paths are limited to {MAX_PATH_ATOMS} atoms, but this has {molecule.n_atoms}: use fewer.")


def one_frame(dataset: Sequence[Frames], index: int | None = None) -> Frames:
    size = sum(map(len, dataset))
    if size == 1:
        return dataset[0]
    if index is None or len(dataset) != 1 or not -size <= index < size:
        choice = f", or set `frame` to a number from {-size} to {size - 1}" if len(dataset) == 1 else ""
        raise InputError(f"A dataset of {size} frames is no structure: give a single geometry{choice}.")
    return dataset[0][np.array([index])]
