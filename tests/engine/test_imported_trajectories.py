"""Other programs' layouts, restarts and broken files, on a trajectory whose answers are known."""

import re
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import units
from hypothesis import given, settings
from hypothesis import strategies as st

from aiida_msml.engine.analysis.decay.channels import find_channels
from aiida_msml.engine.analysis.populations import populations
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.extxyz import read_extxyz
from aiida_msml.engine.formats.runs.run import time_grid
from aiida_msml.engine.formats.trajectories import write_hops, write_trajectories
from aiida_msml.engine.records.ensemble import Outcome, write_ensemble
from aiida_msml.engine.settings.decay import DecayModesSettings
from tests.engine import foreign_runs as runs
from tests.engine.foreign_runs import Truth, imported, write_extxyz, write_newtonx, write_pyrai2md, write_sharc
from tests.engine.importing import read_frames
from tests.engine.molecules import morse
from tests.engine.planted import kinetics_of

TRUTH = Truth()


def without(write, *names):
    def write_rest(folder, truth):
        write(folder, truth)
        for name in names:
            (folder / name).unlink()
        return folder

    return write_rest


LAYOUTS = {
    "SHARC 1": partial(write_sharc, version=1),
    "SHARC 2": write_sharc,
    "SHARC NetCDF": runs.write_sharc_netcdf,
    "Newton-X": write_newtonx,
    "Newton-X, dyn.xyz": without(write_newtonx, "RESULTS/dyn.out"),
    "Newton-X NS": runs.write_newtonx_ns,
    "PyRAI2MD 1": partial(write_pyrai2md, version=1),
    "PyRAI2MD 2": write_pyrai2md,
    "extended XYZ": write_extxyz,
}
TEXT_FILES = [
    (write_sharc, "output.dat"),
    (without(write_sharc, "output.dat"), "output.xyz"),
    (write_newtonx, "RESULTS/dyn.out"),
    (LAYOUTS["Newton-X, dyn.xyz"], "RESULTS/en.dat"),
    (LAYOUTS["Newton-X, dyn.xyz"], "RESULTS/dyn.xyz"),
    (write_pyrai2md, "run.md.xyz"),
    (write_pyrai2md, "run.md.energies"),
    (write_extxyz, "run.xyz"),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_trajectory(tmp_path, layout):
    with imported(tmp_path, LAYOUTS[layout](tmp_path / "run", TRUTH)) as ensemble:
        TRUTH.check(ensemble)
        assert ensemble.time_step == pytest.approx(0.5, rel=1e-4)
        assert ensemble.hops[["step", "source", "target"]].tolist() == [(5, 1, 0)]
        assert ensemble.hops["gap"] == pytest.approx(np.diff(TRUTH.energies[5]) * units.Ha, abs=1e-4)
        assert (ensemble.endings["outcome"], ensemble.warnings) == (Outcome.COMPLETED, "")
        if layout.startswith("SHARC"):
            strengths = 2 * np.diff(TRUTH.energies) * runs.DIPOLE**2
            np.testing.assert_allclose(ensemble.oscillator_strengths[0], strengths, rtol=1e-6)
        if layout in ("Newton-X", "Newton-X, dyn.xyz"):
            np.testing.assert_allclose(ensemble.oscillator_strengths[0, :, 0], TRUTH.steps / 100)
        if layout.startswith("SHARC") or layout in ("Newton-X", "Newton-X NS"):
            assert ensemble.molecule.masses == pytest.approx(runs.MASSES)


@pytest.mark.parametrize(("write", "name"), TEXT_FILES)
@settings(max_examples=12)
@given(share=st.floats(0, 1), shift=st.integers(0, 30))
def test_a_file_cut_at_any_byte_gives_the_frames_before_it(write, name, share, shift):
    with tempfile.TemporaryDirectory() as scratch:
        path = write(folder := Path(scratch) / "run", TRUTH) / name
        content = path.read_bytes()
        size = max(0, int(share * len(content)) - shift)
        path.write_bytes(content[:size])
        try:
            with imported(Path(scratch), folder) as ensemble:
                TRUTH.check(ensemble, frames=ensemble.steps + 1, energies=name != "output.xyz" and share > 0.2)
                assert ensemble.steps + 1 >= size / len(content) * TRUTH.frames - 2
        except InputError:
            assert size < 0.25 * len(content)


@pytest.mark.parametrize(("write", "name"), TEXT_FILES)
def test_line_ends_case_and_a_missing_last_line_end_change_nothing(tmp_path, write, name):
    path = write(tmp_path / "run", TRUTH) / name
    path.write_text(path.read_text().upper().rstrip(), encoding="utf-8-sig", newline="\r\n")
    with imported(tmp_path, tmp_path / "run") as ensemble:
        TRUTH.check(ensemble, energies=name != "output.xyz")
        assert not ensemble.warnings or "no frames in output.dat" in ensemble.warnings
        assert ensemble.endings["outcome"] == Outcome.COMPLETED


@pytest.mark.parametrize("write", [write_sharc, without(write_sharc, "output.dat"), write_newtonx, write_pyrai2md])
def test_frames_from_after_a_restart_replace_those_before(tmp_path, write):
    """The first attempt hops at step 3 and dies at step 8. The second goes on from step 2, and hops at step 5."""
    first, start = write(tmp_path / "run", Truth(frames=9, hop=3)), write(tmp_path / "start", Truth(frames=2))
    for path in write(tmp_path / "second", TRUTH).rglob("*.*"):
        own = path.relative_to(tmp_path / "second")
        with (first / own).open("a") as file:
            file.write(path.read_text()[(start / own).stat().st_size :])
    with imported(tmp_path, first) as ensemble:
        TRUTH.check(ensemble, energies=False)
        assert ensemble.hops["step"].tolist() == [5]
        assert "restart" in ensemble.warnings


def test_a_damaged_frame_is_named(tmp_path):
    path = write_sharc(tmp_path / "run", TRUTH) / "output.dat"
    frames = path.read_text().split("! 0 Step")
    frames[8] = frames[8][:500] + "\0" * 100
    path.write_text("! 0 Step".join(frames))
    with imported(tmp_path, tmp_path / "run") as ensemble:
        TRUTH.check(ensemble, energies=False)
        assert "Frame 7 of output.dat is damaged" in ensemble.warnings


@pytest.mark.parametrize(("write", "name"), [(write_sharc, "output.dat"), (write_newtonx, "RESULTS/dyn.out")])
def test_a_half_copied_file_is_told_from_a_run_that_was_killed(tmp_path, write, name):
    for folder, truth in (("copied", TRUTH), ("killed", Truth(frames=7, pace=2))):
        path = write(tmp_path / "all" / folder, truth) / name
        path.write_bytes(path.read_bytes()[: (write(tmp_path / "cut", Truth(frames=7)) / name).stat().st_size - 150])
    with imported(tmp_path, tmp_path / "all") as ensemble:
        assert ensemble.endings[["step", "outcome"]].tolist() == [(5, Outcome.CUT_OFF)] * 2
        assert re.findall("(.*): Its .* only a part was copied", ensemble.warnings) == ["copied"]


@pytest.mark.parametrize("write", [write_sharc, write_newtonx, write_pyrai2md, runs.write_newtonx_ns, write_extxyz])
def test_a_run_whose_atoms_all_become_nan_is_broken(tmp_path, write):
    (truth := Truth()).positions[8:] = np.nan
    with imported(tmp_path, write(tmp_path / "run", truth)) as ensemble:
        assert ensemble.endings[["step", "outcome"]].tolist() == [(7, Outcome.NON_FINITE)]


def test_sharc_at_a_stride_has_its_hop_at_the_right_step(tmp_path):
    with imported(tmp_path, write_sharc(tmp_path / "run", TRUTH, stride=7)) as ensemble:
        TRUTH.check(ensemble, energies=False)
        assert np.flatnonzero(np.isfinite(ensemble.energies[0]).all(axis=1)).tolist() == [0, 7]
        np.testing.assert_allclose(ensemble.conserved_energies(0), runs.TOTAL * units.Ha, atol=1e-4)
        assert ensemble.endings["outcome"] == Outcome.COMPLETED


def test_newton_x_at_a_stride_says_that_its_hops_are_late(tmp_path):
    with imported(tmp_path, write_newtonx(tmp_path / "run", Truth(time_step=0.125), stride=3)) as ensemble:
        assert (ensemble.time_step, ensemble.stride, ensemble.hops["step"].tolist()) == (0.125, 3, [6])
        assert "skips steps" in ensemble.warnings


def test_pyrai2md_at_uneven_strides_takes_its_hop_from_the_hop_files(tmp_path):
    with imported(tmp_path, write_pyrai2md(tmp_path / "run", TRUTH, written=(0, 1, 2, 7, 12))) as ensemble:
        assert ensemble.states[0].tolist() == TRUTH.states.tolist()
        assert list(ensemble.geometries(0)) == [0, 1, 2, 5, 7, 12]
        np.testing.assert_allclose(ensemble.hops["positions"][0], TRUTH.positions[5] * units.Bohr)
        assert np.array_equal(ensemble.held[0], np.isnan(ensemble.energies[0, :, 0]))
        assert np.isfinite(ensemble.positions[0]).all()


def test_extended_xyz_may_mix_the_frames_of_its_trajectories(tmp_path):
    truths = TRUTH, Truth(hop=9, pace=2)
    texts = [(write_extxyz(tmp_path, truth) / "run.xyz").read_text().split("3\ntime")[1:] for truth in truths]
    mixed = (f"3\ntrajectory={n} time{frame}" for pair in zip(*texts, strict=True) for n, frame in enumerate(pair))
    (tmp_path / "run.xyz").write_text("".join(mixed))
    with imported(tmp_path, tmp_path / "run.xyz") as ensemble:
        for row, truth in enumerate(truths):
            truth.check(ensemble, row)


def test_pyrai2mds_input_names_its_triplets(tmp_path):
    (write_pyrai2md(tmp_path / "run", TRUTH) / "input").write_text("&MOLECULE\nci 1 1\nspin 0 1\n")
    with imported(tmp_path, tmp_path / "run") as ensemble:
        assert ensemble.state_names == ["S0", "T1"]


def test_pyrai2mds_unnamed_triplets_are_not_taken_as_labels_of_singlets(tmp_path):
    (truth := Truth()).energies[:, 1] -= 0.3
    write_pyrai2md(folder := tmp_path / "run", truth)
    with pytest.raises(InputError, match="not in order of energy"):
        read_frames(folder, {})
    (folder / "input").write_text("ci 1 1\nspin 0 1\n")
    assert read_frames(folder, {"keep_suspect": True})[0].n_states == 1
    with pytest.raises(InputError, match="`--singlets` applies only"):
        read_frames(folder, {"singlets": 1})


def test_the_components_of_a_multiplet_are_analysed_as_one_state(tmp_path):
    """The trajectory goes from D1(-1/2) over D1(+1/2) to D0(+1/2), and on to a quartet at the very end."""
    names = 'state_names="D0(-1/2) D1(-1/2) D0(+1/2) D1(+1/2) Q1(-3/2)"'
    water = "O 0 0 0\nH 0.76 0.59 0\nH -0.76 0.59 0\n"
    states = [1, 1, 3, 3, 3, 2, 2, 4]
    frames = (f"3\ntime={time} state={state} {names}\n{water}" for time, state in enumerate(states))
    (path := tmp_path / "run.xyz").write_text("".join(frames))
    with imported(tmp_path, path) as ensemble:
        kinetics, channels = kinetics_of(ensemble), find_channels(ensemble, DecayModesSettings()).channels
    [isomer] = kinetics["isomers"]
    assert kinetics["states"] == ["D0", "D1", "Q1"] and isomer["half_life"]["value"] == 5
    assert isomer["populations"][0] == [0, 0, 0, 0, 0, 1, 1, 0]
    assert [(hops["source"], hops["target"]) for hops in isomer["hops"] if hops["map"]] == [(1, 0), (0, 2)]
    assert [channel.name for channel in channels] == ["D1 to D0", "D0 to Q1"]


@given(st.sampled_from([0.05, 0.1, 0.125, 0.25, 0.242, 0.5, 1.0]), st.integers(1, 20), st.integers(30, 3000))
def test_the_time_step_is_found_from_rounded_times(time_step, stride, count):
    steps = np.arange(count) * stride
    found, found_step = time_grid((steps * time_step).round(2), 0.00501, steps)
    assert (found.tolist(), found_step) == (steps.tolist(), time_step)


@pytest.mark.parametrize(
    "write", [partial(write_sharc, keywords="killafter 1.0"), partial(write_newtonx, control="timekill = 1.0,")]
)
def test_a_run_that_was_stopped_in_the_ground_state_has_relaxed_and_others_are_censored(tmp_path, write):
    for number, truth in enumerate([Truth(hop=99), Truth(frames=6, hop=3), Truth(frames=8, hop=99), Truth(7, hop=6)]):
        write(tmp_path / "all" / f"TRAJ{5 * number}", truth)
    with imported(tmp_path, tmp_path / "all") as ensemble:
        assert ensemble.names == ["TRAJ0", "TRAJ5", "TRAJ10", "TRAJ15"]
        assert ensemble.summary()["outcomes"] == {"completed": 1, "relaxed": 1, "cut_off": 2}
        assert (ensemble.summary()["broken"], ensemble.stored_frames(True).tolist()) == (0, [13, 6, 8, 7])
        assert populations(ensemble).populations[1, [0, 3, 6, 12]] == pytest.approx([1, 0.75, 0.5, 0.5])
        assert "TRAJ10 TRAJ15: It ends early" in ensemble.warnings
    with imported(tmp_path, tmp_path / "all", stop_after_ground_state=0, decay_gap=9) as ensemble:
        assert ensemble.summary()["outcomes"] == {"completed": 1, "relaxed": 2, "decayed": 1}


def test_unreadable_folders_are_refused_or_named(tmp_path):
    for number in (1, 2, 3):
        write_sharc(tmp_path / "all" / "Singlet_1" / f"TRAJ_0000{number}", Truth(pace=number / 2))
    (tmp_path / "all/Singlet_1/TRAJ_00002/output.dat").write_text("Segmentation fault\n")
    (tmp_path / "all/Singlet_1/TRAJ_00003/DONT_ANALYZE").touch()
    (tmp_path / "all/Singlet_1/TRAJ_00004").mkdir()
    with pytest.raises(InputError, match=r"TRAJ_00002, as the header.*TRAJ_00004, as it has no.*--skip-unreadable"):
        imported(tmp_path, tmp_path / "all").__enter__()
    paths = tmp_path / "all", tmp_path / "all/Singlet_1/TRAJ_00001/output.xyz"
    with imported(tmp_path, *paths, skip_unreadable=True) as ensemble:
        assert ensemble.names == ["TRAJ_00001"]
        assert sorted(re.findall(r"TRAJ_0000(\d): Left out", ensemble.warnings)) == ["2", "3", "4"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (r"\nO ", "\nS ", "differ in their molecule"),
        (r"time=(\S+)", lambda found: f"time={2 * float(found[1])}", "differ in their time step"),
        (r'energies="', 'energies="-3000 ', "differ in their number of states"),
        (r"time=3.0", "time=3.2", "not constant"),
        (r"time=(\S+)", lambda found: f"time={50 + float(found[1])}", "initial geometry is missing"),
        (r"time=", 'state_names="=1+1 S1" time=', "state_names"),
        (r"state=0", "state=2", "not one of its 2"),
        (r"time=3.0 ", "", "line 31.*needs `time=`"),
        (r" -?\d\.\d{9}", lambda found: f" {float(found[0]) * 0.65:.9f}", "unit of length"),
    ],
)
def test_trajectories_that_do_not_fit_are_refused_with_the_cause(tmp_path, old, new, cause):
    path = write_extxyz(tmp_path, TRUTH) / "run.xyz"
    (tmp_path / "other.xyz").write_text(re.sub(old, new, path.read_text()))
    with pytest.raises(InputError, match=cause):
        imported(tmp_path, path, tmp_path / "other.xyz").__enter__()


def test_frames_that_look_wrong_are_named(tmp_path):
    truths = {name: Truth(pace=1 + index / 9) for index, name in enumerate(("jump", "leap", "overlap", "nan"))}
    truths["jump"].energies[7:] += 0.05
    truths["leap"].positions[3, 1] += 2
    truths["overlap"].positions[9:, 1] = truths["overlap"].positions[9:, 0] + 0.1
    truths["nan"].positions[4:, 2] = np.nan
    for name, truth in truths.items():
        write_sharc(tmp_path / "all" / name, truth)
    with imported(tmp_path, tmp_path / "all") as ensemble:
        assert "jump: Its total energy jumps by up to 1.36 eV, at step 7 (3.5 fs)." in ensemble.warnings
        assert "leap: An atom leaps to its place at step 3" in ensemble.warnings
        assert "overlap: O0-H1 is only 0.09 Angstrom at step 9" in ensemble.warnings
        assert ensemble.summary()["outcomes"] == {"completed": 2, "overlap": 1, "non_finite": 1}
    with imported(tmp_path, tmp_path / "all" / "jump", max_energy_drift=0.5) as ensemble:
        assert ensemble.endings[["step", "outcome"]].tolist() == [(7, Outcome.ENERGY_DRIFT)]


def test_labelled_frames_mask_zero_gradients_and_keep_their_couplings_sign(tmp_path):
    [frames] = read_frames(write_sharc(tmp_path / "run", TRUTH), {"keep_suspect": True})
    assert np.array_equal(np.isfinite(frames.forces).all(axis=(2, 3)), np.eye(2)[TRUTH.states])
    assert np.nanmax(frames.forces) == pytest.approx(-0.01 * units.Ha / units.Bohr)
    np.testing.assert_allclose(frames.couplings[:, 0, 0, :1], np.diff(TRUTH.energies) * units.Ha / units.Bohr)
    assert frames.origins["step"].tolist() == TRUTH.steps.tolist()


@pytest.mark.parametrize(("name", "write"), [("out.xyz", write_trajectories), ("out.h5", write_ensemble)])
def test_exports_read_back(tmp_path, name, write):
    write_pyrai2md(tmp_path / "all" / "a", TRUTH, written=(0, 4, 8, 12))
    write_pyrai2md(tmp_path / "all" / "b", Truth(frames=11, hop=7, pace=2), written=(0, 4, 8, 10))

    def content(ensemble):
        series = ensemble.states, ensemble.positions, ensemble.energies, ensemble.kinetic_energies
        hops = [ensemble.hops[column] for column in ("trajectory", "step", "target", "gap", "positions")]
        return [*map(np.array, series), *hops, ensemble.endings["outcome"], ensemble.start_time, ensemble.time_step]

    with imported(tmp_path, tmp_path / "all") as ensemble:
        before, summary = content(ensemble), ensemble.summary()
        write(tmp_path / name, ensemble)
    with imported(tmp_path, tmp_path / name) as ensemble:
        assert (ensemble.summary(), ensemble.stride, ensemble.names) == (summary, 4, [f"{name}: a", f"{name}: b"])
        for found, expected in zip(content(ensemble), before, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(("name", "write"), [("out.xyz", write_trajectories), ("out.h5", write_ensemble)])
def test_our_own_ensemble_reads_back(run, tmp_path, name, write):
    ours = run(morse(), trajectories=8, duration=40, stop_after_ground_state=5, energy_interval=1, geometry_interval=2)
    write(tmp_path / name, ours)
    hops = ours.hops if name.endswith("h5") else ours.hops[~ours.hops["frustrated"]]
    columns = ["trajectory", "step", "source", "target", "frustrated"]
    with imported(tmp_path, tmp_path / name) as ensemble:
        assert (ensemble.time_step, ensemble.stride, ensemble.warnings) == (ours.time_step, ours.stride, "")
        assert len(hops) and sorted(ensemble.hops[columns].tolist()) == sorted(hops[columns].tolist())
        assert ensemble.summary()["outcomes"] == ours.summary()["outcomes"]
        np.testing.assert_array_equal(populations(ensemble).populations, populations(ours).populations)
        np.testing.assert_array_equal(ensemble.positions[:], ours.positions[:])
        every = ours.stride // ensemble.energy_stride
        np.testing.assert_array_equal(ensemble.energies[:, ::every], ours.energies[:, ::2])


@pytest.mark.parametrize(("write", "name"), TEXT_FILES)
@settings(max_examples=10)
@given(st.floats(0, 1), st.integers(0, 200), st.sampled_from(["", "\n", "\0", "9", "-", "nan", " 1e999 ", "*" * 12]))
def test_a_spoilt_file_is_read_or_refused(write, name, share, length, filling):
    with tempfile.TemporaryDirectory() as scratch, suppress(InputError):
        path = write(folder := Path(scratch) / "run", TRUTH) / name
        content = path.read_text()
        start = int(share * len(content))
        path.write_text(content[:start] + filling + content[start + length :])
        with imported(Path(scratch), folder) as ensemble:
            assert np.isfinite(ensemble.positions[0, : ensemble.stored_frames(False)[0]]).all()
            assert 0 <= ensemble.states[0].min() <= ensemble.states[0].max() < ensemble.n_states


def test_hop_geometries_load_in_ase_and_as_geometries_to_label(tmp_path):
    with imported(tmp_path, write_newtonx(tmp_path / "run", TRUTH)) as ensemble:
        write_hops(tmp_path / "hops.xyz", ensemble)
    [atoms], [frames] = ase.io.read(tmp_path / "hops.xyz", ":"), read_extxyz(tmp_path / "hops.xyz")
    assert [atoms.info[key] for key in ("trajectory", "time", "source", "target")] == [0, 2.5, 1, 0]
    assert atoms.info["gap"] == pytest.approx(np.diff(frames.energies)[0, 0])
    np.testing.assert_allclose(atoms.positions, TRUTH.positions[5] * units.Bohr, atol=1e-7)
    assert frames.origins[["reason", "step"]].tolist() == [(b"hop", 5)]
