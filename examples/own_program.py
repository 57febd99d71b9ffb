"""A reference `command`: restricted Hartree-Fock and CIS from PySCF. Put your own program in `compute`.

Usage: python own_program.py BASIS INPUT OUTPUT
"""

import sys

import numpy as np
from ase import io, units
from pyscf import gto

NOT_CONVERGED = 96


def compute(atoms, basis):
    """All energies in Hartree, and the gradients that are asked for in Hartree/Bohr."""
    geometry = list(zip(atoms.get_chemical_symbols(), atoms.positions, strict=True))
    ground = gto.M(atom=geometry, basis=basis, charge=int(atoms.info["charge"]), verbose=0).RHF().run(conv_tol=1e-11)
    excited = ground.TDA().run(nstates=int(atoms.info["states"]) + 2)
    if not (ground.converged and all(excited.converged)):
        sys.exit(NOT_CONVERGED)
    gradients = [ground.Gradients().kernel()]
    gradients += [excited.Gradients().kernel(state=state) for state in range(1, atoms.info["gradients"])]
    return np.array([ground.e_tot, *excited.e_tot])[: atoms.info["states"]], gradients


if __name__ == "__main__":
    basis, source, target = sys.argv[1:]
    frames = io.read(source, ":")
    for atoms in frames:
        energies, gradients = compute(atoms, basis)
        atoms.info["energies"] = energies * units.Hartree
        for state, gradient in enumerate(gradients):
            atoms.arrays[f"forces_{state}"] = -gradient * units.Hartree / units.Bohr
    io.write(target, frames)
