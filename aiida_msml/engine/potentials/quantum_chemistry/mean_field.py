"""Restricted Hartree-Fock and Kohn-Sham solutions."""

from typing import Any

from pyscf import dft, gto, scf

from aiida_msml.engine.potentials.failures import NOT_CONVERGED, LabelError


def solve_mean_field(mole: gto.Mole, functional: str | None = None) -> Any:
    """DIIS first, then Newton steps from where it stopped."""
    field = dft.RKS(mole, xc=functional) if functional else scf.RHF(mole)
    field.run(chkfile=None, conv_tol=1e-10, conv_tol_grad=1e-6)
    if not field.converged:
        field = field.newton().run(field.mo_coeff, field.mo_occ).undo_soscf()
    if not field.converged:
        raise LabelError(NOT_CONVERGED, "the self-consistent field")
    return field
