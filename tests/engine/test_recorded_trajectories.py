"""Real output of SHARC, Newton-X, PyRAI2MD and MLatom, against what an independent parser found in it."""

import json
import shutil

import numpy as np
import pytest
from ase import units

from aiida_msml.engine.analysis.multiplets import with_multiplets_joined
from aiida_msml.engine.formats.runs import sharc_output, text
from aiida_msml.engine.records.ensemble import Outcome
from tests.engine.foreign_runs import imported
from tests.engine.importing import read_frames

METHANIMINIUM, TRIPLETS = "sharc/traj_I01_v2.0/TRAJ_00002", "sharc/traj_I01_v4.0/TRAJ_00006"
PYRAZINE, PYRAI2MD = "newtonx/test_pyrazene_v2.6/TRAJ3", "pyrai2md/traj_I01/traj3"
FOLDERS = [
    *(METHANIMINIUM, "sharc/traj_I01_v2.0/TRAJ_00006", TRIPLETS, "sharc/traj_butene_v2.1/TRAJ_00002"),
    *("newtonx/test_R02_a_v2.2/TRAJ1", "newtonx/test_R02_a_v2.2/TRAJ2", "newtonx/test_pyrazene_v2.6/TRAJ1", PYRAZINE),
    *("pyrai2md/traj_I01/traj1", PYRAI2MD),
]


@pytest.fixture
def data(reference_data):
    return reference_data / "trajectories"


def hops_in(states, ensemble):
    return [
        {
            "frame": frame,
            "time_fs": pytest.approx(ensemble.start_time + frame * ensemble.time_step, abs=1e-3),
            "from_state": states[frame - 1],
            "to_state": states[frame],
        }
        for frame in np.flatnonzero(np.diff(states)) + 1
    ]


def fields_of(ensemble, folder):
    def near(values, tolerance=2e-6):
        return pytest.approx(values, abs=tolerance) if np.isfinite(values).all() else None

    symbols, first = np.array(ensemble.molecule.symbols), ensemble.positions[0, 0]
    states, energies = ensemble.states[0], ensemble.energies[0] / units.Ha
    distances = np.linalg.norm(first[:, None] - first, axis=2)
    found = {
        "n_atoms": len(symbols),
        "symbols": symbols.tolist(),
        "n_frames": ensemble.steps + 1,
        "dt_fs": near(ensemble.time_step),
        "first_time_fs": near(ensemble.start_time),
        "n_states": ensemble.n_states,
        "initial_state": states[0],
        "final_state": states[-1],
        "hops": hops_in(states, ensemble),
        "first_energies_hartree": near(energies[0], 1e-8),
        "last_energies_hartree": near(energies[-1], 1e-8),
        "first_cn_distance_angstrom": near(distances[symbols == "C"][:, symbols == "N"].min(initial=np.inf)),
        "first_atom0_atom1_distance_angstrom": near(distances[0, 1]),
    }
    if ensemble.oscillator_strengths is not None:
        strengths = ensemble.oscillator_strengths[0, 0, : ensemble.n_states - 1]
        found["first_oscillator_strengths_from_ground"] = near([0, *strengths], 1e-7)
    if ensemble.program == "Newton-X":
        found["hops_by_en_dat_epot"] = hops_in(np.append(states[1:], states[-1]), ensemble)
    if ensemble.program == "SHARC":
        listing, keywords = sharc_output.read_listing(folder / "output.lis"), text.read_keywords(folder / "input")
        names = {name.partition("(")[0] for name in ensemble.state_names}
        counts = [sum(name[0] == letter for name in names) for letter in "SDT"]
        found["n_states_per_multiplicity"] = counts[: len(keywords["nstates"])]
        diagonal_states = text.read_rows(folder / "output.lis")["rest"][:, 1]
        found["n_diagonal_state_changes"] = np.count_nonzero(np.diff(diagonal_states))
        active = listing["potential"] + text.keyword_number(keywords, "ezero")
        found["first_last_active_diagonal_energy_hartree_from_lis"] = near(active[[0, -1]])
        assert energies[np.arange(len(states)), states] == pytest.approx(active, abs=1e-3)
    return found


@pytest.mark.parametrize("name", FOLDERS)
def test_every_field_is_as_expected(data, tmp_path, name):
    expected = json.loads((data / name / "expected.json").read_text())
    with imported(tmp_path, data / name) as ensemble:
        assert fields_of(ensemble, data / name) == expected
        hops = [(hop["frame"], hop["from_state"], hop["to_state"]) for hop in expected["hops"]]
        assert ensemble.hops[["step", "source", "target"]].tolist() == hops
        assert ensemble.endings["outcome"].tolist() == [Outcome.COMPLETED]
        # A hop's frame has the kinetic energy that goes with its state.
        assert abs(np.diff(ensemble.conserved_energies(0))[ensemble.hops["step"] - 1]).max(initial=0) < 0.15


def test_no_recorded_trajectory_is_left_untested(data):
    assert {str(path.parent.relative_to(data)) for path in data.rglob("expected.json")} == set(FOLDERS)


def test_triplet_components_are_named_and_joined_and_the_stated_charge_is_taken(data, tmp_path):
    with imported(tmp_path, data / TRIPLETS) as ensemble:
        assert ensemble.state_names[3:9] == ["S3", "T1(-1)", "T2(-1)", "T3(-1)", "T1(0)", "T2(0)"]
        assert ensemble.molecule.charge == 1
        masses, velocities = np.array(ensemble.molecule.masses), ensemble.velocities[0] / units.fs
        np.testing.assert_allclose((velocities**2).sum(axis=2) @ masses / 2, ensemble.kinetic_energies[0], rtol=1e-4)
        joined = with_multiplets_joined(ensemble)
        assert joined.state_names == ["S0", "S1", "S2", "S3", "T1", "T2", "T3"]
        assert np.array_equal(joined.energies[0][:, 4:], ensemble.energies[0, :, -3:])
        # The pairs of S1 begin after those of S0, of which there were 12 and are 6.
        assert np.array_equal(joined.oscillator_strengths[0][:, 6:8], ensemble.oscillator_strengths[0, :, 12:14])


@pytest.mark.parametrize(
    ("name", "file", "marker"),
    [
        (METHANIMINIUM, "output.dat", "! 0 Step"),
        (PYRAZINE, "RESULTS/dyn.out", "STEP"),
        (PYRAI2MD, "mai.md.xyz", "6\nmai"),
    ],
)
def test_a_run_that_was_cut_off_and_then_restarted(data, tmp_path, name, file, marker):
    with imported(tmp_path, data / name) as ensemble:
        states, positions, energies = ensemble.states[0], ensemble.positions[0], ensemble.energies[0]
    folder = shutil.copytree(data / name, tmp_path / "run", copy_function=shutil.copyfile)
    header, *frames = (folder / file).read_text().split(marker)
    cut = marker.join([header, *frames[:60], frames[60][: len(frames[60]) // 2]])
    for content, count, outcome in [
        (cut, 60, Outcome.CUT_OFF),
        (marker.join([cut, *frames[50:]]), len(frames), Outcome.COMPLETED),
    ]:
        (folder / file).write_text(content)
        with imported(tmp_path, folder) as ensemble:
            assert ensemble.endings[["step", "outcome"]].tolist() == [(count - 1, outcome)]
            assert np.array_equal(ensemble.states[0], states[:count])
            assert np.array_equal(ensemble.positions[0], positions[:count])
            assert np.array_equal(ensemble.energies[0], energies[:count])


def test_newton_xs_energies_alone_give_the_states_of_its_log(data, tmp_path):
    with imported(tmp_path, data / PYRAZINE) as ensemble:
        states, symbols, positions = ensemble.states[0], ensemble.molecule.symbols, ensemble.positions[0]
    (results := tmp_path / "TRAJ1" / "RESULTS").mkdir(parents=True)
    shutil.copyfile(data / PYRAZINE / "RESULTS" / "en.dat", results / "en.dat")
    atoms = [
        "".join(f"{s} {x:f} {y:f} {z:f}\n" for s, (x, y, z) in zip(symbols, each, strict=True)) for each in positions
    ]
    (results / "dyn.xyz").write_text("".join(f"10\n\n{frame}" for frame in atoms))
    with imported(tmp_path, tmp_path / "TRAJ1") as ensemble:
        assert np.array_equal(ensemble.states[0], states)


def test_mlatom(reference_data, tmp_path):
    with imported(tmp_path, reference_data / "formats" / "mlatom") as ensemble:
        assert (ensemble.program, ensemble.molecule.formula, ensemble.time_step) == ("MLatom", "C6H6", 0.1)
        assert ensemble.states[0].tolist() == [1] * 10 + [0] * 11
        assert ensemble.hops[["gap", "probability"]][0].tolist() == pytest.approx((0.137, 0.901), abs=1e-3)
        assert np.ptp(ensemble.conserved_energies(0)) < 0.005
        assert not ensemble.warnings


@pytest.mark.parametrize(("name", "charge"), [(f"trajectories/{METHANIMINIUM}", 1), ("formats/mlatom", 0)])
def test_the_forces_of_labelled_frames_do_the_work_that_their_energies_say(reference_data, name, charge):
    [frames] = read_frames(reference_data / name, {"charge": charge})
    moves = np.diff(frames.positions, axis=0)[:, None]
    work = ((frames.forces[1:] + frames.forces[:-1]) / 2 * moves).sum(axis=(2, 3))
    known, changes = np.isfinite(work), np.diff(frames.energies, axis=0)
    assert known.sum() > len(frames) * 0.9
    assert np.median(abs(work + changes)[known]) < 0.02 * np.median(abs(changes[known]))
