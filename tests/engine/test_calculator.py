"""A model file as an ASE calculator."""

import subprocess
import sys

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import molecule as g2
from ase.calculators.fd import calculate_numerical_forces
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS

from aiida_msml.calculator import ModelCalculator
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.importing.models import convert_model
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.records.frames import EXTRAS
from aiida_msml.engine.records.model import write_model
from tests.engine.learned_models import ETHANE, random_model


@pytest.fixture
def ethane(tmp_path):
    write_model(tmp_path / "model.safetensors", random_model(extras=EXTRAS))
    atoms = g2("C2H6")
    atoms.calc = ModelCalculator(tmp_path / "model.safetensors", state=1)
    return atoms


def test_ase_optimises_and_propagates_the_published_model(reference_data, tmp_path):
    convert_model(reference_data / "models/fulvene_energy_iteration_19.npz", path := tmp_path / "f.safetensors", 2)
    minimum = ase.io.read(reference_data / "fulvene/fulvene_eq.xyz")
    atoms = minimum.copy()
    atoms.rattle(0.03, seed=0)
    atoms.calc = ModelCalculator(str(path))
    assert BFGS(atoms, logfile=None).run(fmax=0.003, steps=200)
    np.testing.assert_allclose(atoms.get_all_distances(), minimum.get_all_distances(), atol=0.005)
    atoms.calc.set(state=1)
    start = atoms.get_total_energy()
    assert start == atoms.calc.results["state_energies"][1]
    VelocityVerlet(atoms, 0.1 * units.fs).run(50)
    assert atoms.get_kinetic_energy() > 0.3 and atoms.get_total_energy() == pytest.approx(start, abs=0.002)


def test_forces_are_the_slopes_of_the_chosen_state(ethane):
    every = ethane.calc.get_property("state_forces", ethane)
    for state in (2, 0):
        ethane.calc.set(state=state)
        np.testing.assert_allclose(ethane.get_forces(), every[state], atol=1e-6)
        numerical = calculate_numerical_forces(ethane, 0.005)
        np.testing.assert_allclose(every[state], numerical, atol=0.01 * abs(numerical).max())


def test_no_result_outlives_its_geometry(ethane):
    ethane.calc.get_property("state_forces", ethane)
    ethane.rattle(0.05, seed=0)
    forces = ethane.get_properties(["forces"])["forces"]
    np.testing.assert_allclose(ethane.calc.get_property("state_forces", ethane)[1], forces, atol=1e-6)


def test_the_results_have_all_that_the_model_has_learned(ethane):
    potential = load_potential(ethane.calc.path, ETHANE, Runtime())
    potential.include(potential.offers)
    expected = potential.evaluate_states(ethane.positions[None], [])
    assert ethane.get_potential_energy() == expected.energies[0, 1]
    for name in ("couplings", "oscillator_strengths"):
        np.testing.assert_equal(ethane.calc.results[name], getattr(expected, name)[0])


def test_what_a_model_cannot_do_is_refused(ethane):
    with pytest.raises(InputError, match="no state 3"):
        ethane.calc.set(state=3)
    with pytest.raises(InputError):
        ethane.calc.get_potential_energy(g2("H2O"))
    ethane.pbc = True
    with pytest.raises(InputError, match="periodic"):
        ethane.get_potential_energy()


def test_neither_aiida_nor_torch_is_imported(ethane):
    script = """
import sys
from ase.build import molecule
from aiida_msml.calculator import ModelCalculator
print(ModelCalculator(sys.argv[1], state=1).get_potential_energy(molecule("C2H6")))
assert not {"aiida", "plumpy", "torch"} & sys.modules.keys()
"""
    energy = ethane.get_potential_energy()
    done = subprocess.run([sys.executable, "-c", script, ethane.calc.path], capture_output=True, text=True, check=True)
    assert float(done.stdout) == pytest.approx(energy, abs=1e-9)
