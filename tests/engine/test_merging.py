"""Merging, on labels whose right treatment is known by construction."""

from dataclasses import replace

import ase.io
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.extxyz import read_extxyz, write_extxyz
from aiida_msml.engine.merging import merge_frames
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.potentials.morse import MorsePotential
from aiida_msml.engine.records.frames import Frames, join_frames, make_origins
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.merging import MergeSettings
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.checks import check_trainable
from tests.engine.molecules import WATER, WATER_POSITIONS

GEOMETRIES = WATER_POSITIONS + np.random.default_rng(0).normal(0, 0.04, (30, 3, 3))
AMIDE = Molecule((7, 1, 1), charge=-1)


def labelled(rows, level="A", states=2, molecule=WATER, coupling=0.1, shift=0):
    rows = np.array(rows, dtype=int)
    frames = Frames.unlabelled(molecule, GEOMETRIES[rows], make_origins(len(rows), "wigner", 0, rows))
    frames = label(MorsePotential(molecule, 3, coupling), frames, states, level)[0]
    return replace(frames, energies=frames.energies + shift)


def merged(*dataset, **choices):
    blocks, report = merge_frames(dataset, MergeSettings.parse(choices))
    return join_frames(blocks), report


@given(st.lists(st.tuples(st.lists(st.integers(0, 11), min_size=1), st.integers(1, 3)), min_size=1, max_size=5))
def test_each_geometry_is_kept_once_with_its_most_states_and_a_second_merge_changes_nothing(parts):
    dataset, report = merged(*(labelled(rows, states=states) for rows, states in parts))
    most = {row: max(states for rows, states in parts if row in rows) for rows, _ in parts for row in rows}
    kept = [(row, block.n_states) for block in dataset for row in block.origins["trajectory"]]
    assert sorted(kept) == sorted(most.items())
    assert report["duplicates"] == sum(len(rows) for rows, _ in parts) - len(most)
    for block in dataset:
        assert (block.keys() == labelled(block.origins["trajectory"]).keys()).all()
    assert merge_frames(dataset, MergeSettings())[0] == dataset


def test_molecules_levels_and_state_counts_mix_and_unlabelled_frames_stay_out():
    water, amide = labelled(range(6)), labelled(range(6), "B", 3, AMIDE)
    gaps = labelled(range(6, 9))
    gaps.energies[0], gaps.forces[0] = np.nan, np.nan
    waiting = Frames.unlabelled(replace(WATER, charge=1), GEOMETRIES[:4], make_origins(4, "wigner"))
    blocks, report = merge_frames([water, amide, gaps, waiting], MergeSettings())
    assert blocks[:2] == [water, amide] and [len(block) for block in blocks[2:]] == [2, 0]
    assert (report["frames"], report["unlabelled"], report["duplicates"]) == (14, 5, 0)
    assert [(row["formula"], row["level"], row["frames"]) for row in report["systems"]] == [
        ("H2N", "B", 6),
        ("H2O", "A", 8),
    ]
    check_trainable(blocks, TrainingSettings(), None)
    with pytest.raises(InputError, match="label their frames first"):
        merged(waiting)


def test_frames_that_went_through_files_are_duplicates_but_near_neighbours_are_not(tmp_path):
    original = replace(labelled(range(8)), orbitals=np.ones((8, 2, 2)))
    write_extxyz(tmp_path / "ours.xyz", [original])
    ase.io.write(tmp_path / "ase.xyz", ase.io.read(tmp_path / "ours.xyz", ":"))
    [exact], [rounded] = read_extxyz(tmp_path / "ours.xyz"), read_extxyz(tmp_path / "ase.xyz")
    assert not set(rounded.keys()) & set(original.keys())
    coarse = replace(exact, positions=exact.positions.round(4), energies=exact.energies.round(2))
    neighbours = replace(exact, positions=exact.positions + np.eye(3) * 0.001)
    blocks, report = merge_frames([rounded, exact, coarse, original, neighbours], MergeSettings())
    assert blocks[3:] == [original, neighbours] and report["duplicates"] == 24


def test_the_copy_with_forces_wins_and_other_atoms_in_the_same_places_are_no_copy():
    whole = labelled(range(4))
    reordered = labelled(range(4), molecule=Molecule((1, 8, 1)))
    blocks, _ = merge_frames([replace(whole, forces=whole.forces * np.nan), whole, reordered], MergeSettings())
    assert not len(blocks[0]) and blocks[1:] == [whole, reordered]


@pytest.mark.parametrize("name", ["energies", "forces"])
def test_copies_that_disagree_are_refused_dropped_or_kept_once(name):
    first, second = labelled(range(5)), labelled(range(3, 7))
    getattr(second, name)[1, 1] += 0.3
    with pytest.raises(InputError, match=f"1 geometries of H2O at `A` differ in their {name}, by up to 0.3 eV"):
        merged(first, second)
    [dropped], report = merged(first, second, disagreeing="drop")
    assert dropped.origins["trajectory"].tolist() == [0, 1, 2, 3, 5, 6] and report["disagreeing"] == 1
    [kept], _ = merged(first, second, disagreeing="keep")
    np.testing.assert_array_equal(getattr(kept, name), getattr(labelled(range(7)), name))


def test_two_levels_need_a_choice():
    dataset = labelled(range(5)), labelled(range(3, 9), ""), labelled(range(4), "C", molecule=AMIDE)
    with pytest.raises(InputError, match="H2O comes at the levels `A`, `unknown`"):
        merged(*dataset)
    kept, report = merged(*dataset, keep_levels=["unknown"])
    assert [(block.level, len(block)) for block in kept] == [("", 6), ("C", 4)]
    assert [(row["level"], row["frames"]) for row in report["left_out"]] == [("A", 5)]
    renamed, _ = merged(*dataset, rename_levels={"unknown": "A"})
    assert [(block.level, len(block)) for block in renamed] == [("A", 9), ("C", 4)]
    for choices, reason in [
        ({"keep_levels": ["a"]}, "No frame has the level `a`: name one of `A`, `C`, `unknown`"),
        ({"keep_levels": ["A"], "shift_to": ["unknown"]}, "give only one of them"),
        ({"shift_to": ["A"]}, "has 2 geometries with energies at both"),
    ]:
        with pytest.raises(InputError, match=reason):
            merged(*dataset, **choices)


def test_a_shift_recovers_each_offset_and_reports_what_is_left():
    target, far = labelled(range(10)), labelled(range(6, 20), "B", 3, shift=-2000.5)
    other = labelled([0, 1, 2, 19, 20], "C", coupling=0.3, shift=7)
    dataset, report = merged(far, target, other, shift_to=["A"])
    assert {block.level for block in dataset} == {"A + shifted B + shifted C"}
    check_trainable(dataset, TrainingSettings(), None)
    assert dataset[0].origins["trajectory"].tolist() == list(range(10, 20)) and report["duplicates"] == 8
    np.testing.assert_allclose(dataset[0].energies, labelled(range(10, 20), states=3).energies, atol=1e-9)
    np.testing.assert_array_equal(dataset[1].energies[:10], target.energies)

    exact, rough = report["shifts"]
    assert (exact["offset"], exact["residual"], exact["shared"]) == pytest.approx((2000.5, 0, 4), abs=1e-9)
    differences = target.energies[:3] - other.energies[:3]
    assert (rough["offset"], rough["residual"]) == pytest.approx((differences.mean(), differences.std()))
    assert rough["force_residual"] > 0
    with pytest.raises(InputError, match="at `C` still differs from `A`"):
        merged(target, other, shift_to=["A"], max_residual=0.9 * rough["residual"])
    again, _ = merged(target, *dataset, shift_to=["A"])
    assert {block.level for block in again} == {dataset[0].level} and sum(map(len, again)) == 21


@pytest.mark.parametrize(
    ("change", "choice"),
    [({"charge": 2}, {"keep_charges": [5, 2]}), ({"multiplicity": 3}, {"keep_multiplicities": [3]})],
)
def test_two_charges_or_multiplicities_need_a_choice(change, choice):
    molecule = replace(WATER, **change)
    dataset = labelled(range(5)), labelled(range(5), "B", molecule=molecule), labelled(range(4), molecule=AMIDE)
    [name] = change
    with pytest.raises(InputError, match=f"which a model cannot tell apart: choose one with `--keep-{name}`"):
        merged(*dataset)
    assert [block.molecule for block in merged(*dataset, **choice)[0]] == [molecule, AMIDE]
