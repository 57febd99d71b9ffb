"""What keeps the labels of one molecule on one CASSCF solution, whichever program computes them."""

from collections.abc import Iterable
from dataclasses import replace

from aiida_msml.engine.potentials.failures import ACTIVE_SPACE_LOST, LabelError
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.records.molecule import Molecule

MIN_OVERLAP = 0.8  # the least singular value between a neighbour's active space and the result's
MIN_FIRST_OVERLAP = 0.3  # the same for the orbitals that the user chose; empty Hartree-Fock ones change much more


def electronic_system(molecule: Molecule) -> Molecule:
    """Equal for isotopologues, which share their electronic states."""
    return replace(molecule, masses=())


def guides_for(molecule: Molecule, level: str, labelled: Iterable[Frames]) -> list[Frames]:
    """The blocks whose orbitals can start its calculations."""
    wanted = electronic_system(molecule), level
    return [
        block
        for block in labelled
        if block.orbitals is not None and (electronic_system(block.molecule), block.level) == wanted
    ]


def check_active_overlap(overlap: float, least: float) -> None:
    if overlap < least:
        raise LabelError(ACTIVE_SPACE_LOST, f"its overlap with the starting orbitals is {overlap:.2f}")
