"""The checks of imported datasets find planted faults, and none in sound data."""

from dataclasses import replace

import numpy as np
import pytest
from ase import units
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from aiida_msml.engine.checking.dataset import check_reading
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.extxyz import write_extxyz
from aiida_msml.engine.formats.file_units import Units
from aiida_msml.engine.formats.reading import Reading
from aiida_msml.engine.importing.datasets import read_checked
from aiida_msml.engine.settings.importing import DatasetOptions
from tests.engine.importing import read_frames
from tests.engine.learned_models import ethane, labelled, water
from tests.engine.molecules import CARBON_MONOXIDE, WATER, WATER_POSITIONS, morse


def check(*blocks, **options):
    return check_reading(Reading(blocks, "test", Units()), DatasetOptions(**options), "file")


def suspects(*blocks):
    return {row["frame"]: row["problem"].partition(":")[0] for row in check(*blocks).report["suspect_frames"]}


def tumbled(frames):
    turns = Rotation.random(len(frames), 0).as_matrix()
    return replace(frames, positions=frames.positions @ turns + 5, forces=frames.forces @ turns[:, None])


def changed(frames, name, rows, factor=1, shift=0):
    values = getattr(frames, name).copy()
    values[rows] = values[rows] * factor + shift
    return replace(frames, **{name: values})


@pytest.mark.parametrize(("part", "size"), [("train", 2100), ("test", 300)])
def test_the_reference_data_import_whole(reference_data, part, size):
    checked = read_checked(reference_data / f"hexafluorobutene/{part}.extxyz", {})
    assert len(checked.dataset[0]) == size and checked.report["force_check"].startswith("passed")
    with pytest.raises(InputError, match="wrong sign"):
        check(changed(checked.dataset[0], "forces", slice(None), -1))


@given(
    points=st.integers(2, 60),
    start=st.floats(0.55, 1),
    stop=st.floats(1.1, 6),
    kind=st.sampled_from(["diatomic", "one bond", "all bonds"]),
    states=st.integers(1, 3),
)
def test_scans_from_the_wall_to_dissociation_are_sound(points, start, stop, kind, states):
    scales = np.linspace(start, stop, points)[:, None, None]
    if kind == "diatomic":
        frames = labelled(CARBON_MONOXIDE, scales * [[0, 0, 0], [1.42, 0, 0]], states, ())
    else:
        moved = np.array([0, 0, 1])[:, None] if kind == "one bond" else 1
        frames = labelled(WATER, WATER_POSITIONS * (1 + (scales - 1) * moved), states, ())
    assert suspects(frames) == {}


def test_hot_trajectories_are_sound(run):
    ensemble = run(morse(3), trajectories=20, duration=40, initial_state=2, temperature=3000, time_step=0.1)
    positions = ensemble.positions[:].reshape(-1, 3, 3).astype(float)
    frames = labelled(WATER, positions[np.isfinite(positions).all(axis=(1, 2))])
    for sample in (frames, frames[::7], replace(frames, forces=frames.forces * np.nan)):
        assert suspects(sample) == {}


@pytest.mark.parametrize(
    ("factor", "advice", "options"),
    [
        (-1, "wrong sign.*`--flip-forces`", {"flip_forces": True}),
        (units.Bohr, "another unit.*`--force-unit eV/Bohr`", {"force_unit": "ev/bohr"}),
        (
            -units.Bohr / units.Hartree,
            "`--flip-forces --force-unit Hartree/Bohr`",
            {"flip_forces": True, "force_unit": "Ha/Bohr"},
        ),
    ],
)
def test_wrong_forces_are_refused_with_the_options_that_mend_them(tmp_path, factor, advice, options):
    frames = tumbled(ethane(20, extras=()))
    write_extxyz(path := tmp_path / "wrong.xyz", [changed(frames, "forces", slice(None), factor)])
    with pytest.raises(InputError, match=advice):
        read_frames(path, {})
    np.testing.assert_allclose(read_frames(path, options)[0].forces, frames.forces)
    assert "Kept all the same" in read_checked(path, {"keep_suspect": True}).report["notes"][0]


def test_forces_that_are_wrong_in_part_of_a_file():
    frames = tumbled(water(200))
    with pytest.raises(InputError, match=r"forces of state 1 .* wrong sign"):
        check(changed(frames, "forces", (slice(None), 1), -1))
    with pytest.raises(InputError, match=r"From about frame 150 to frame 199, .* by -(1|0.99)"):
        check(changed(frames, "forces", slice(150, None), -1))
    with pytest.raises(InputError, match="do not follow"):
        check(replace(frames, forces=water(200).forces))


def test_single_frames_are_named_and_set_aside():
    frames = changed(tumbled(water(200)), "forces", 10, 51.4)
    frames = changed(changed(frames, "energies", 30, shift=4), "energies", (40, 2), shift=-1000)
    other = changed(changed(ethane(10), "positions", 3, 1 / units.Bohr), "positions", 4, units.Bohr)
    # The numbers are the file's, though another molecule stands between.
    blocks = (frames[:15], other, frames[15:])
    expected = {10: "force outlier", 18: "bond lengths", 19: "bond lengths", 40: "energy outlier", 50: "energy outlier"}
    assert suspects(*blocks) == expected
    apart, kept = check(*blocks), check(*blocks, keep_suspect=True)
    np.testing.assert_equal(apart.suspect[0].positions, frames.positions[[10, 30, 40]])
    assert [len(apart.dataset[0]), len(kept.dataset[0]), kept.suspect, kept.report["suspect"]] == [197, 200, [], 5]


def test_most_single_frames_with_reversed_forces_are_found():
    found = suspects(changed(tumbled(water(200)), "forces", slice(5, None, 10), -1))
    reversed_ = set(range(5, 200, 10))
    assert len(found.keys() & reversed_) >= 10 and len(found.keys() - reversed_) <= 1


def test_zero_filled_gradients_become_missing():
    checked = check(changed(frames := water(30), "forces", (slice(10), 0), 0))
    [found] = checked.dataset
    assert np.isnan(found.forces[:10, 0]).all() and checked.report["masked"] == 10
    np.testing.assert_equal(found.forces[:, 1:], frames.forces[:, 1:])


def test_units_that_are_wrong_throughout(tmp_path):
    frames = changed(water(20, extras=()), "energies", slice(None), shift=-76.2 * units.Hartree)
    atomic = replace(
        frames,
        positions=frames.positions / units.Bohr,
        energies=frames.energies / units.Hartree,
        forces=frames.forces * units.Bohr / units.Hartree,
    )
    write_extxyz(path := tmp_path / "atomic.xyz", [atomic])
    for options, advice in (({}, "--length-unit bohr"), ({"length_unit": "bohr"}, "--energy-unit hartree")):
        with pytest.raises(InputError, match=advice):
            read_frames(path, options)
    np.testing.assert_allclose(read_frames(path, {**options, "energy_unit": "Hartree"})[0].forces, frames.forces)
    with pytest.raises(InputError, match="--length-unit angstrom"):
        check(changed(ethane(5), "positions", slice(None), units.Bohr))


def test_it_is_said_when_no_frames_are_near():
    far = labelled(CARBON_MONOXIDE, np.array([1.2, 2.2, 3.2, 4.2])[:, None, None] * [[0, 0, 0], [1, 0, 0]])
    for frames in (far, far[:1], far[[0, 0, 0]]):
        assert check(frames).report["force_check"].startswith("not tested")
