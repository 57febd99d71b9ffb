"""Other programs' datasets and structures."""

import json

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.build import molecule as g2

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.importing.datasets import read_checked, read_geometry
from aiida_msml.engine.records.molecule import Molecule
from tests.engine.importing import read_frames
from tests.engine.learned_models import water
from tests.engine.molecules import WATER

HA, BOHR = units.Hartree, units.Bohr
# Three atoms, three states and three pairs: no shape tells the order of the axes.
FRAMES = water(12)
LOWER, UPPER = np.triu_indices(3, 1)
GAPS = FRAMES.energies[:, UPPER] - FRAMES.energies[:, LOWER]
DERIVATIVE_COUPLINGS = FRAMES.couplings / GAPS[..., None, None]


def assert_same(found, expected, *names):
    for name in ("positions", "energies", "forces", *names):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-7, atol=1e-7, err_msg=name)


def saved(folder, content):
    (path := folder / "no suffix").write_text(json.dumps(content, default=np.ndarray.tolist))
    return path


def test_three_database_layouts_give_one_dataset_without_the_mis_scaled_rows(reference_data):
    first, *others = (read_checked(path, {"charge": 1}) for path in (reference_data / "formats/ase_db").glob("*.db"))
    assert len(others) == 2
    for other in (first, *others):
        assert [row["where"] for row in other.report["suspect_frames"]] == [f"row {n}" for n in range(1, 11)]
        assert len(other.suspect[0]) == 10 and other.report["force_check"].startswith("passed")
        np.testing.assert_equal(other.dataset[0].arrays(), first.dataset[0].arrays())
    [frames] = first.dataset
    assert len(frames) == 89 and frames.level.startswith("MR-CISD")
    row = ase.db.connect(reference_data / "formats/ase_db/spainn_ch2nh2+.db", use_lock_file=False).get(11)
    np.testing.assert_allclose(frames.couplings[0], -row.data["smooth_nacs"].swapaxes(0, 1) * HA / BOHR, atol=1e-9)
    # Near the planar minimum S1 (sigma-pi*) is dark, and S2 (pi-pi*) bright.
    assert frames.oscillator_strengths[0, 0] < 0.03 and 0.25 < frames.oscillator_strengths[0, 1] < 0.4


@pytest.mark.parametrize("layout", ["schnarc", "spainn", "spainn in eV"])
def test_a_database_of_known_labels(tmp_path, layout):
    length, energy = (1, 1) if "eV" in layout else (BOHR, HA)
    with ase.db.connect(path := tmp_path / "water #1.db") as database:
        for row in range(len(FRAMES)):
            dipoles = np.ones((6, 3))
            dipoles[[1, 2, 4]] = np.sqrt(FRAMES.oscillator_strengths[row] / (2 * GAPS[row] / HA))[:, None]
            data = {"energy": FRAMES.energies[row] / energy, "forces": FRAMES.forces[row] * length / energy}
            if layout == "schnarc":
                data["nacs"] = DERIVATIVE_COUPLINGS[row] * length
            else:
                smooth = -FRAMES.couplings[row] * length / energy
                data = {"energy": data["energy"][None], "forces": data["forces"].swapaxes(0, 1).copy()}
                data["smooth_nacs"] = smooth.swapaxes(0, 1).copy()
            database.write(Atoms(WATER.numbers, FRAMES.positions[row] / length), data={**data, "dipoles": dipoles})
    if "eV" in layout:
        database.metadata = {"_distance_unit": "Ang", "_property_unit_dict": {"energy": "eV", "forces": "eV/Ang"}}
        with pytest.raises(InputError, match="states its energy unit, eV"):
            read_frames(path, {"energy_unit": "hartree"})
    assert_same(*read_frames(path, {}), FRAMES, "couplings", "oscillator_strengths")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        read_frames(path, {})


def pyrai2md(frames=FRAMES):
    return {
        "natom": 3,
        "nstate": frames.n_states,
        "nsoc": 0,
        "xyz": [[[s, *map(str, xyz)] for s, xyz in zip(("O_", "H", "h"), p, strict=True)] for p in frames.positions],
        "energy": frames.energies / HA,
        "grad": -frames.forces * BOHR / HA,
        "nac": frames.couplings * BOHR / HA,
    }


def test_both_layouts_of_pyrai2md(tmp_path):
    content = pyrai2md()
    as_list = [content.get(key, []) for key in ("natom", "nstate", "xyz", "invr", "energy", "grad", "nac", "ci", "mo")]
    for layout in (content, as_list):
        assert_same(*read_frames(saved(tmp_path, layout), {}), FRAMES, "couplings")
    for none in (0 * content["nac"], content["nac"][:, :1], [[]] * len(FRAMES)):
        assert read_frames(saved(tmp_path, {**content, "nac": none}), {})[0].couplings is None


def test_one_spin_of_pyrai2md_is_kept(reference_data, tmp_path):
    path = reference_data / "formats/pyrai2md/egs.json"
    stored = json.loads(path.read_text())
    for multiplicity, states in ((None, slice(2)), (3, slice(2, 4))):
        checked = read_checked(path, {"multiplicity": multiplicity})
        [frames] = checked.dataset
        assert frames.molecule.multiplicity == (multiplicity or 1) and "Kept the 2 states" in checked.report["notes"][0]
        np.testing.assert_allclose(frames.energies, np.array(stored["energy"])[:, states] * HA)
        np.testing.assert_allclose(frames.forces, -np.array(stored["grad"])[:, states] * HA / BOHR)
    ordered = saved(tmp_path, {**pyrai2md(), "nsoc": 2})
    with pytest.raises(InputError, match="give `--singlets`"):
        read_frames(ordered, {})
    [frames] = read_frames(ordered, {"singlets": 2})
    np.testing.assert_allclose(frames.couplings, FRAMES.couplings[:, :1], atol=1e-9)


def test_mlatom(reference_data, tmp_path):
    path = reference_data / "formats/mlatom/mlatom_db.json"
    stored, [frames] = json.loads(path.read_text()), read_frames(path, {})
    entry = stored["molecules"][3]
    assert (len(frames), frames.molecule.formula) == (5, "C6H6")
    np.testing.assert_allclose(frames.energies[3], np.array([entry["energy_state0"], entry["energy_state1"]]) * HA)
    np.testing.assert_allclose(frames.forces[3, 1] / -HA, [atom["energy_gradients_state1"] for atom in entry["atoms"]])
    vectors = np.arange(36.0).reshape(12, 3)
    entry.update(nacv=[[None, vectors], [-vectors, None]], oscillator_strengths=[0.25])
    [frames] = read_frames(saved(tmp_path, entry), {})
    np.testing.assert_allclose(frames.couplings[0, 0], vectors * np.diff(frames.energies[0]))
    assert frames.oscillator_strengths.tolist() == [[0.25]]


@pytest.mark.parametrize("key", ["REF_nacs", "smooth_nacs"])
def test_x_mace_as_ase_writes_it(tmp_path, key):
    couplings = DERIVATIVE_COUPLINGS if key == "REF_nacs" else FRAMES.couplings
    images = [
        Atoms(WATER.numbers, p, info={"REF_energy": e[None], "REF_forces": f.swapaxes(0, 1), key: c.swapaxes(0, 1)})
        for p, e, f, c in zip(FRAMES.positions, FRAMES.energies, FRAMES.forces, couplings, strict=True)
    ]
    images.append(Atoms(images[0].numbers, images[0].positions * 0.28, info=images[0].info))
    ase.io.write(path := tmp_path / "x.xyz", images)
    checked = read_checked(path, {})
    assert_same(*checked.dataset, FRAMES, "couplings")
    assert checked.report["format"] == "X-MACE XYZ" and checked.report["suspect_frames"][0]["where"] == "line 61"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"steps": []}, "neither MLatom's"),
        ({"molecules": []}, "no geometry"),
        ({"molecules": [{"atoms": [{"atomic_number": 1}] * 2}]}, "molecule 0 .* no `xyz_coordinates`"),
        ({**pyrai2md(), "nstate": 2}, r"`energy` has the shape \(12, 3\)"),
        ({**pyrai2md(), "grad": pyrai2md()["grad"][:, :, :2]}, "frame 0 .* `grad` has the shape"),
        ({**pyrai2md(), "pbc": [[1, 1, 1]]}, "periodic"),
        ({**pyrai2md(), "energy": np.full((12, 3), [0, 1, np.inf])}, "frame 0 .* not finite"),
    ],
)
def test_bad_json_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_frames(saved(tmp_path, content), {})


@pytest.mark.parametrize("text", ['{"xyz": [1, 2', '{"xyz": ' + "[" * 100_000], ids=["cut off", "nested"])
def test_broken_json_is_refused(tmp_path, text):
    (path := tmp_path / "broken.json").write_text(text)
    with pytest.raises(InputError, match=r"Correct broken\.json"):
        read_frames(path, {})


@pytest.mark.parametrize("name", ["a@1.pdb", "a.com", "a.traj", "POSCAR", "a.cif", "a.json", "a.gen"])
def test_a_structure_in_a_format_of_ase(tmp_path, name):
    atoms = g2("CH3CHO")
    if name in ("POSCAR", "a.cif"):
        atoms.center(vacuum=4)
        atoms.pbc = True
    ase.io.write(path := tmp_path / name, atoms)
    for frames in (read_geometry(path), *read_frames(path, {})):
        assert frames.molecule == Molecule(tuple(atoms.numbers)) and frames.n_states == 0
        np.testing.assert_allclose(frames.positions[0], atoms.positions, atol=1e-3)


def test_xyz_is_read_strictly_under_any_name(tmp_path):
    (path := tmp_path / "water.log").write_text("3\ncharge=2\nO 0 0 0\nD 0.76 0.59 0\nH -0.76 0.59 0\n")
    molecule = read_geometry(path).molecule
    assert molecule.charge == 2 and round(molecule.masses[1], 3) == 2.014


def test_crystals_pickles_and_damaged_structures_are_refused(tmp_path):
    ase.io.write(tmp_path / "diamond.cif", bulk("C", cubic=True))
    (tmp_path / "cut.mol").write_text("water\n\n\n  3  2  0\n\n")
    # This pickle would create a folder.
    (tmp_path / "old.traj").write_bytes(b"PickleTrajectory" + f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    for name, cause in (
        ("diamond.cif", "is periodic"),
        ("cut.mol", "cannot read|2 to 500 atoms"),
        ("old.traj", "no geometry"),
    ):
        with pytest.raises(InputError, match=cause):
            read_geometry(tmp_path / name)
    assert not (tmp_path / "ran").exists()
