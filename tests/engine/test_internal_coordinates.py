"""Interpolation and rigid moves, against ASE's measurements and its own rigid moves."""

import numpy as np
import pytest
from ase.build import molecule as build
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from aiida_msml.engine.geometry import measure, pair_distances
from aiida_msml.engine.records.molecule import BONDED_FRACTION, Molecule
from aiida_msml.engine.records.starts import NormalModes
from aiida_msml.engine.sampling.internal_coordinates import interpolate, set_coordinates
from aiida_msml.engine.sampling.reaction_paths import sample_reaction_paths
from aiida_msml.engine.settings.composite_set import CompositeSetSettings
from aiida_msml.engine.settings.dynamics import WignerSettings

TURN = Rotation.from_rotvec([0.4, -1.1, 2.0]).as_matrix()


def molecule_of(atoms):
    return Molecule(tuple(atoms.numbers))


def sane_path(atoms, end, steps=10):
    """The path, once it is known to be smooth, to arrive, to keep the lasting bonds and to keep atoms apart."""
    molecule = molecule_of(atoms)
    path = interpolate(molecule, atoms.positions, end @ TURN + 5, steps)
    distances = pair_distances(path)
    assert len(path) == steps + 1 and distances[-1] == pytest.approx(pair_distances(end))
    moves = np.linalg.norm(np.diff(path, axis=0), axis=(1, 2))
    assert moves.max() < 4 * np.median(moves)
    bonded = distances[[0, -1]] < BONDED_FRACTION * molecule.bond_lengths
    straight = np.linspace(distances[0], distances[-1], steps + 1)
    assert abs(distances - straight)[:, bonded.all(axis=0)].max() < 0.05
    assert (distances / molecule.bond_lengths).min() > 0.8
    assert distances[:, ~bonded.any(axis=0)].min() > 1.3
    return path


@given(st.integers(0, 999))
def test_coordinates_are_measured_as_ase_does(seed):
    atoms = build("H2O2")
    atoms.positions = np.random.default_rng(seed).normal(size=(4, 3))
    distance, angle, dihedral = (measure(atoms.positions[:size]) for size in (2, 3, 4))
    expected = [atoms.get_distance(0, 1), atoms.get_angle(0, 1, 2), atoms.get_dihedral(0, 1, 2, 3)]
    assert [distance, np.degrees(angle), np.degrees(dihedral) % 360] == pytest.approx(expected)


@pytest.mark.parametrize(("first", "last"), [(0, 180), (150, 210), (180, 5)])
def test_a_group_turns_evenly_through_and_by_180_degrees(first, last):
    start, end = build("C2H4"), build("C2H4")
    for seed, (atoms, angle) in enumerate(((start, first), (end, last))):
        atoms.set_dihedral(2, 0, 1, 4, angle, indices=[4, 5])
        atoms.rattle(0.01, seed)
    turns = np.diff(np.degrees(np.unwrap(measure(sane_path(start, end.positions)[:, [2, 0, 1, 4]]))))
    assert abs(turns) == pytest.approx(abs(last - first) / 10, abs=1)


def test_a_hydrogen_shifts_without_colliding():
    ethylene = build("C2H4")
    carbene = [
        [0, 0, 0.74],
        [0, 0, -0.74],
        [0.88, -0.51, -1.1],
        [0, -1.07, 1.05],
        [0, 1.02, -1.1],
        [-0.88, -0.51, -1.1],
    ]
    sane_path(ethylene, np.array(carbene))


def test_a_ring_puckers_and_a_ring_opens():
    benzene = build("C6H6")
    boat = benzene.positions.copy()
    boat[[0, 3, 6, 9], 2] += [0.5, 0.5, 1.3, 1.3]
    sane_path(benzene, boat)

    cyclopropane = build("C3H6_D3h")
    opened = set_coordinates(molecule_of(cyclopropane), cyclopropane.positions, {(0, 2): 2.45})
    assert np.degrees(measure(opened[:3])) == pytest.approx(108, abs=4)
    sane_path(cyclopropane, opened)


def test_ammonia_inverts_through_the_plane():
    ammonia = build("NH3")
    middle = sane_path(ammonia, ammonia.positions * [1, 1, -1])[5]
    assert np.degrees(measure(middle[[1, 0, 2]])) == pytest.approx(120, abs=1)


def test_a_straight_molecule_bends():
    straight, bent = build("C2H2"), build("C2H2")
    bent.positions[2:] += [[0.9, 0, 0.5], [-0.9, 0, -0.5]]
    sane_path(straight, bent.positions)


@settings(max_examples=3)
@given(st.floats(-360, 360), st.floats(1.2, 2.5))
def test_a_rigid_move_is_that_of_a_whole_group(degrees, length):
    ethane = build("C2H6")
    moved = set_coordinates(molecule_of(ethane), ethane.positions, {(2, 0, 1, 5): np.radians(degrees), (1, 0): length})
    ethane.set_dihedral(2, 0, 1, 5, degrees, indices=[5, 6, 7])
    ethane.set_distance(0, 1, length, fix=0, indices=[1, 5, 6, 7])
    assert pair_distances(moved) == pytest.approx(pair_distances(ethane.positions), abs=1e-4)


def test_two_dihedrals_about_one_bond_are_set_apart():
    ethylene, wanted = build("C2H4"), {(2, 0, 1, 4): np.radians(40), (3, 0, 1, 5): np.radians(90)}
    moved = set_coordinates(molecule_of(ethylene), ethylene.positions, wanted)
    assert measure(moved[np.array(list(wanted))]) == pytest.approx(list(wanted.values()), abs=1e-4)
    assert measure(moved[[0, 1]]) == pytest.approx(ethylene.get_distance(0, 1), abs=1e-4)


def test_samples_along_a_twist_keep_their_bonds():
    """Ethylene's wagging modes, added as they lie, would stretch the bonds of the turned group."""
    planar, twisted = build("C2H4"), build("C2H4")
    twisted.set_dihedral(2, 0, 1, 4, 90, indices=[4, 5])
    wag = np.zeros((1, 6, 3))
    wag[0, 4:, 0] = [0.5**0.5, -(0.5**0.5)]
    modes = NormalModes(molecule_of(planar), planar.positions, np.array([1000.0]), wag)
    composite = CompositeSetSettings(path_steps=2, displacements=4, trajectories=0)
    points, samples = sample_reaction_paths([modes, modes], [twisted.positions], composite, WignerSettings())

    assert len(points) + len(samples) + 2 * composite.wigner_points == composite.labels(minima=2)
    assert np.degrees(measure(points.positions[:, [2, 0, 1, 4]])) == pytest.approx([45, 90, 45, 0], abs=0.1)
    at_crossing = samples.positions[samples.origins["step"] == 1]
    assert measure(at_crossing[:, [1, 4]]) == pytest.approx(planar.get_distance(1, 4), abs=0.03)
    assert np.degrees(measure(at_crossing[:, [2, 0, 1, 4]])).std() > 1
