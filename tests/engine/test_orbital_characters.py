"""Orbitals that every textbook names."""

import pytest
from ase.build import molecule
from pyscf import gto
from pyscf.tools import molden
from scipy.spatial.transform import Rotation

from aiida_msml.engine.potentials.quantum_chemistry.characters import describe_orbitals


@pytest.mark.parametrize(
    ("name", "expected"),
    [("H2CO", ["pi", "lone pair (sigma)", "pi*", "sigma*"]), ("C6H6", ["pi", "pi", "pi*", "pi*"])],
)
def test_the_frontier_orbitals_in_any_orientation(tmp_path, name, expected):
    atoms = molecule(name)
    turned = Rotation.random(random_state=0).apply(atoms.positions)
    field = gto.M(atom=list(zip(atoms.symbols, turned, strict=True)), basis="sto-3g", verbose=0).RHF().run()
    molden.from_scf(field, str(tmp_path / "orbitals.molden"))
    assert [row["character"] for row in describe_orbitals(tmp_path / "orbitals.molden")] == expected
