"""Extended XYZ and our HDF5 files."""

import tempfile
from pathlib import Path

import ase.io
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.extxyz import read_extxyz, write_extxyz
from aiida_msml.engine.formats.trajectories import write_trajectories
from aiida_msml.engine.records.frames import Frames, make_origins, read_dataset, write_dataset
from aiida_msml.engine.records.molecule import Molecule
from tests.engine.importing import read_frames
from tests.engine.molecules import morse

FRAME = """2
Properties=species:S:1:pos:R:3:forces_0:R:3:forces_1:R:3 energies="-1.5 2.25" charge=0
H 0 0 0 0.1 0 0 0.3 0 0
Cl 1.3 0 0 -0.1 0 0 -0.3 0 0
"""


def read_text(folder, text, **defaults):
    path = folder / "frames.xyz"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_frames(path, defaults)


@given(
    numbers=st.lists(st.integers(1, 18), min_size=2, max_size=6),
    states=st.integers(0, 4),
    level=st.text('ab "\\=(),*/<', max_size=12).map(lambda text: " ".join(text.split())),
    heavy=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_dataset_survives_both_formats_exactly(numbers, states, level, heavy, seed):
    rng, atoms = np.random.default_rng(seed), len(numbers)
    molecule = Molecule(tuple(numbers), 1, 2, tuple(rng.uniform(1, 40, atoms)) if heavy else ())
    energies = np.where(rng.random((3, states)) < 0.2, np.nan, rng.normal(-2e4, 5, (3, states)))
    frames = Frames(
        molecule,
        3 * np.arange(atoms)[:, None] + rng.random((3, atoms, 3)),
        energies,
        rng.normal(size=(3, states, atoms, 3)),
        make_origins(3, "wigner", 2, [4, 5, -1], 7),
        level,
        heavy,
        rng.normal(size=(3, states * (states - 1) // 2, atoms, 3)) if states > 1 else None,
        oscillator_strengths=rng.random((3, states * (states - 1) // 2)) if states > 1 else None,
    )
    with tempfile.TemporaryDirectory() as folder:
        for write, read in ((write_extxyz, read_extxyz), (write_dataset, read_dataset)):
            write(path := Path(folder) / "file", [frames])
            [copy] = read(path)
            assert (copy.molecule, copy.level, copy.single_reference) == (molecule, level, heavy)
            np.testing.assert_equal(copy.arrays(), frames.arrays())


def test_oscillator_strengths_of_the_ground_state_suffice(tmp_path):
    text = FRAME.replace('2.25"', '2.25 3" Oscillator_Strengths="{}"')
    [frames] = read_text(tmp_path, text.format("0.5, 0"))
    np.testing.assert_equal(frames.oscillator_strengths, [[0.5, 0, np.nan]])
    for wrong, cause in (("0.5", "do not fit its 3 `energies`"), ("0.5 -0.1", "negative")):
        with pytest.raises(InputError, match=cause):
            read_text(tmp_path, text.format(wrong))


@pytest.mark.parametrize(
    "text",
    [
        FRAME.replace("\n", "\r\n") * 2,
        FRAME.replace("\n", "\r") * 2,
        "\ufeff" + FRAME * 2,
        "My training set\n\n" + FRAME + "\n\n" + FRAME.rstrip(),
        (FRAME * 2).upper(),
        (FRAME * 2).lower().replace(" ", "\t"),
        (FRAME * 2).replace("Cl", "17").replace("0.1", "1.0D-01"),
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(tmp_path, text):
    [frames] = read_text(tmp_path, text)
    assert frames.molecule == Molecule((1, 17)) and frames.energies.tolist() == [[-1.5, 2.25]] * 2
    assert frames.forces[:, :, 0, 0].tolist() == [[0.1, 0.3]] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no geometry"),
        (FRAME + FRAME[:-30], "1 of its 2 atoms"),
        (FRAME + "H 5 5 5\n", "Line 5 .* number of atoms"),
        ("2\nH 0 0 0\nH 0 0 1\n", "comment line"),
        (FRAME.replace("Cl", "Qq"), "'Qq' is not an element"),
        (FRAME.replace("1.3", "1,3"), "'1,3' is not a number"),
        (FRAME.replace("-1.5 2.25", "-1,5 2,25"), "'-1,5' is not a number"),
        (FRAME.replace("1.3", "0.1"), "H0-Cl1 .* overlap"),
        (FRAME.replace("1.3", "2.46"), "not Bohr"),
        (FRAME.replace("1.3", "nan"), "not a finite number"),
        (FRAME.replace(" 2.25", ""), "`forces_1` does not fit"),
        (FRAME.replace("forces_", "gradient_"), "`gradient_.` does not fit"),
        (FRAME.replace(" -0.3", ""), "atom 1 has 9 columns"),
        (FRAME.replace("charge=0", "energy_unit=Hartree"), "must be in eV"),
        (FRAME.replace("charge=0", 'Lattice="9 0 0 0 9 0 0 0 9"'), "periodic"),
        (FRAME.replace("charge=0", "charge=1"), "17 electrons"),
        (FRAME.encode("utf-16"), "not UTF-8"),
        ("99999999999\n\n", "give 2 to 500"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path, text)


def test_an_option_may_not_contradict_the_file(tmp_path):
    assert read_text(tmp_path, FRAME, level="X")[0].level == "X"
    with pytest.raises(InputError, match="charge=0, but you asked for 2"):
        read_text(tmp_path, FRAME, charge=2)


def test_the_reference_data_read_as_ase_reads_them(reference_data):
    path = reference_data / "hexafluorobutene" / "test.extxyz"
    [frames], images = read_extxyz(path), ase.io.read(path, ":")
    np.testing.assert_array_equal(frames.positions, [atoms.positions for atoms in images])
    np.testing.assert_array_equal(frames.forces[:, 1], [atoms.arrays["forces_1"] for atoms in images])
    np.testing.assert_array_equal(frames.couplings[:, 0], [atoms.arrays["coupling_0_1"] for atoms in images])
    assert frames.energies[0].tolist() == [-20386.859375, -20383.140625]


def test_ase_reads_exported_trajectories(run, tmp_path):
    ensemble = run(morse(), trajectories=5, duration=30, stop_after_ground_state=2)
    write_trajectories(path := tmp_path / "trajectories.xyz", ensemble)
    images = ase.io.read(path, ":")
    assert {atoms.info["state"] for atoms in images} == {0, 1}
    assert sum(atoms.info["time"] == 0 for atoms in images) == 5
    [frames] = read_extxyz(path)
    np.testing.assert_allclose(morse().evaluate_states(frames.positions, []).energies, frames.energies, atol=1e-4)


def test_a_newer_format_is_refused(tmp_path):
    write_dataset(path := tmp_path / "data.h5", [])
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match="upgrade"):
        read_dataset(path)
