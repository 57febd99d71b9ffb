"""Minima, normal modes and Wigner sampling."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.vibrations import VibrationsData
from scipy import constants

from aiida_msml.engine.errors import CalculationError, InputError
from aiida_msml.engine.geometry import pair_distances
from aiida_msml.engine.potentials.morse import DEPTH, STIFFNESS, MorsePotential
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.sampling.minimum import find_minimum
from aiida_msml.engine.sampling.normal_modes import hessian, normal_modes
from aiida_msml.engine.sampling.wigner import broaden, sample_geometries, sample_initial_conditions, sample_wigner
from aiida_msml.engine.settings.dynamics import EnsembleSettings, WignerSettings
from aiida_msml.engine.settings.jobs import BroadenSettings, MinimumSettings
from tests.engine.molecules import WATER, WATER_POSITIONS, morse, water_modes

KEYS = np.arange(20_000)


def diatomic_modes(masses):
    molecule = Molecule((1, 9), masses=masses)
    start = np.array([[0.1, 0.2, 0.3], [0.7, 0.8, 0.9]])
    return find_minimum(MorsePotential(molecule, 1, 0.1), molecule, start, MinimumSettings())[0]


@pytest.mark.parametrize("hydrogen", [1.008, 2.014])
@pytest.mark.parametrize("temperature", [0, 3000])
def test_a_diatomic_has_the_variances_of_the_quantum_oscillator(hydrogen, temperature):
    modes = diatomic_modes((hydrogen, 19.0))
    reduced = constants.atomic_mass * hydrogen * 19 / (hydrogen + 19)
    omega = np.sqrt(2 * DEPTH * STIFFNESS**2 * constants.e * 1e20 / reduced)
    assert modes.frequencies == pytest.approx([omega / (200 * np.pi * constants.c)], rel=1e-3)

    positions, velocities = sample_wigner(modes, WignerSettings(temperature=temperature), KEYS)
    thermal = 1 / np.tanh(constants.hbar * omega / (2 * constants.k * temperature)) if temperature else 1
    variance = thermal * constants.hbar / (2 * reduced * omega)
    lengths = pair_distances(positions)[:, 0]
    assert lengths.mean() == pytest.approx(modes.molecule.bond_lengths[0], abs=0.003)
    assert lengths.var() * 1e-20 == pytest.approx(variance, rel=0.03)
    speeds = np.linalg.norm(velocities[:, 1] - velocities[:, 0], axis=1) * 1e5
    assert (speeds**2).mean() == pytest.approx(variance * omega**2, rel=0.03)


def test_frequencies_agree_with_ase():
    second = hessian(morse(), modes := find_minimum(morse(), WATER, WATER_POSITIONS, MinimumSettings())[0].positions)
    atoms = Atoms(WATER.symbols, modes, masses=WATER.masses)
    expected = VibrationsData.from_2d(atoms, second).get_frequencies()[-3:].real
    np.testing.assert_allclose(normal_modes(WATER, modes, second).frequencies, expected, rtol=1e-4)


def test_frequencies_of_fulvene_agree_with_mlatom(reference_data):
    stored = np.load(reference_data / "fulvene" / "fulvene_eq.npz")
    molecule = Molecule(tuple(stored["numbers"]), masses=tuple(stored["masses"]))
    second = stored["hessian"].astype(float) * constants.value("Hartree energy in eV")
    found = normal_modes(molecule, stored["positions"], (second + second.T) / 2)
    np.testing.assert_allclose(found.frequencies, stored["frequencies"], atol=0.5)


def test_samples_hold_the_zero_point_energy_and_neither_drift_nor_spin():
    modes, masses = water_modes(), np.array(WATER.masses)[:, None]
    positions, velocities = sample_wigner(modes, WignerSettings(), KEYS)
    kinetic = (masses * velocities**2).sum(axis=(1, 2)).mean() / 2 * constants.atomic_mass * 1e10
    assert kinetic == pytest.approx(constants.h * constants.c * 100 * modes.frequencies.sum() / 4, rel=0.02)
    np.testing.assert_allclose((masses * velocities).sum(axis=1), 0, atol=1e-12)
    np.testing.assert_allclose(np.cross(modes.positions, masses * velocities).sum(axis=1), 0, atol=1e-12)
    assert abs(np.corrcoef(positions[:, 1, 0], velocities[:, 1, 0])[0, 1]) < 0.03


def test_soft_modes_are_raised_to_the_floor_and_imaginary_ones_refused():
    def sample(lowest):
        return sample_wigner(
            replace(water_modes(), frequencies=np.array([lowest, 900, 1000.0])), WignerSettings(), KEYS[:5]
        )

    np.testing.assert_array_equal(sample(12), sample(100))
    assert not np.allclose(sample(100), sample(120))
    with pytest.raises(InputError, match="300i"):
        sample(-300)


def test_a_linear_saddle_point_is_reported_and_left():
    linear = np.array([[0, 0, 0], [0.8, 0, 0], [-0.8, 0, 0.0]])
    assert len(normal_modes(WATER, linear, hessian(morse(), linear)).frequencies) == 4
    modes, saddles = find_minimum(morse(), WATER, linear, MinimumSettings())
    assert len(saddles) == 1 and saddles[0] > 100
    np.testing.assert_allclose(modes.frequencies, water_modes().frequencies, rtol=0.02)


def test_an_unconverged_minimum_is_an_error():
    with pytest.raises(CalculationError, match="No minimum"):
        find_minimum(morse(), WATER, 1.4 * WATER_POSITIONS, MinimumSettings(max_steps=1))


@pytest.mark.parametrize("centre", [None, 3.0])
def test_the_excitation_window_filters_the_starts(centre):
    settings = EnsembleSettings(trajectories=100, excitation_window={"centre": centre, "half_width": 0.2})
    starts = sample_initial_conditions([water_modes()], settings, morse())
    gaps = np.diff(morse().evaluate_states(np.array([WATER_POSITIONS, *starts.positions]), []).energies)[:, 0]
    assert abs(gaps[1:] - (centre or gaps[0])).max() <= 0.2 and len(set(gaps)) == 101


def test_a_window_that_nothing_reaches_is_an_error():
    with pytest.raises(CalculationError, match="absorbs at 3"):
        sample_initial_conditions([water_modes()], EnsembleSettings(excitation_window={"centre": 90}), morse())


def test_isomers_take_turns():
    minima = [water_modes(), replace(water_modes(), positions=WATER_POSITIONS + 10)]
    starts = sample_initial_conditions(minima, EnsembleSettings(trajectories=6), morse())
    assert starts.isomers.tolist() == (starts.positions[:, 0, 0] > 5).tolist() == [0, 1] * 3


def test_broadening_gives_one_nearby_geometry_per_frame():
    frames = sample_geometries([water_modes()], WignerSettings(), np.arange(1))
    frames = frames[np.zeros(300, dtype=int)]
    frames.positions[:] = WATER_POSITIONS
    broadened, imaginary = broaden(frames, morse(), BroadenSettings(iteration=2))
    expected = sample_geometries([water_modes()], WignerSettings(seed=1), KEYS[:3000])
    assert imaginary == 0 and len(broadened) > 290 and set(broadened.origins["reason"]) == {b"broadening"}
    np.testing.assert_allclose(*(pair_distances(f.positions).std(axis=0) for f in (broadened, expected)), rtol=0.15)
    frames.positions[:] = [[0, 0, 0], [0.8, 0, 0], [-0.8, 0, 0]]
    assert broaden(frames[:2], morse(), BroadenSettings())[1] >= 2


def test_the_signs_of_modes_do_not_depend_on_the_eigensolver(monkeypatch):
    expected, solve = water_modes().modes, np.linalg.eigh

    def flipped(matrix):
        values, vectors = solve(matrix)
        return values, -vectors

    monkeypatch.setattr(np.linalg, "eigh", flipped)
    np.testing.assert_allclose(water_modes().modes, expected, atol=1e-9)
