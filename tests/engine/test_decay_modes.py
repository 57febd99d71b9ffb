"""The five steps, on ensembles whose answer is known."""

import h5py
import numpy as np
import pytest
from ase.build import molecule as built
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon, pdist
from scipy.spatial.transform import Rotation

from aiida_msml.engine.analysis.decay.channels import find_channels
from aiida_msml.engine.analysis.decay.hotspots import add_hotspots
from aiida_msml.engine.analysis.decay.motions import Motions, motion_values
from aiida_msml.engine.analysis.decay.protocol import find_decay_modes
from aiida_msml.engine.analysis.decay.sample import sample_channels
from aiida_msml.engine.analysis.decay.sentences import in_brief
from aiida_msml.engine.analysis.decay.significance import standard_error, swapped_frames
from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.errors import TerminatedError
from aiida_msml.engine.geometry import atom_pairs
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.records.decay import Findings
from aiida_msml.engine.records.ensemble import Outcome, open_ensemble
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.decay import DecayModesSettings
from aiida_msml.engine.topology import connected_bonds
from benchmarks.planted import write_planted

QUICK = DecayModesSettings.parse(
    {"frames": 500, "resamples": 1, "principal_components": 0, "imbalance": {"features": 3, "beam": 2}}
)
RUNTIME = Runtime()


def analysed(path, runtime=RUNTIME, **changes):
    with open_ensemble(path) as ensemble:
        return find_decay_modes(ensemble, QUICK.changed(**changes), runtime)


def motions_of(atoms, positions, fold=True, hotspots=()):
    molecule = Molecule(tuple(atoms.numbers))
    bonds = np.transpose(atom_pairs(len(atoms)))[connected_bonds(molecule, atoms.positions)]
    motions = Motions(molecule, bonds, fold).internal(atoms.positions[None], hotspots)
    return dict(zip((motion.name for motion in motions), motion_values(motions, molecule, positions), strict=True))


@pytest.mark.parametrize(
    ("chain", "name"),
    [((1, 2), "C1-O2 stretch"), ((1, 2, 3), "C1-O2-H3 angle"), ((0, 1, 2, 3), "C0-C1-O2-H3 torsion")],
)
def test_a_planted_coordinate_comes_first_and_alone(tmp_path, chain, name):
    path = write_planted(tmp_path / "e.h5", chain, seed=len(chain))
    [channel] = analysed(path, resamples=5, principal_components=30).channels
    found = channel.targets["gap"]
    assert [mode.motion.name for mode in found.significant] == [name]
    first = found.modes[0]
    assert first.dii < 0.7 and first.null > 0.9 and first.first_share == 1
    assert found.direct.sets[0] == [name] and found.principal_components.dii[0] > first.dii


@pytest.mark.parametrize(("seed", "drift"), [(0, 0), (1, 0), (2, 3), (3, 3)])
def test_smooth_noise_gives_no_mode_even_if_everything_drifts_with_time(tmp_path, seed, drift):
    findings = analysed(write_planted(tmp_path / "e.h5", None, seed, drift=drift))
    found = findings.channels[0].targets["gap"]
    assert not found.significant and "No coordinate predicts the gap" in in_brief(findings)[0]
    assert (found.modes[0].dii < 0.9) == bool(drift)  # so a comparison with 1 would have passed it


def test_neighbours_from_a_frame_s_own_trajectory_make_noise_look_informative(tmp_path):
    path, few = write_planted(tmp_path / "e.h5", None, trajectories=12), {"min_trajectories": 4}
    found = [
        analysed(path, **few, imbalance={"exclude_own_trajectory": exclude, "features": 4}).channels[0].targets["gap"]
        for exclude in (False, True)
    ]
    assert found[0].modes[-1].dii < 0.5 < 0.8 < found[1].modes[-1].dii
    assert not found[0].significant  # the null baseline is as smooth as the data


def test_the_dipole_part_of_the_oscillator_strength_is_freed_of_the_gap(tmp_path):
    path = write_planted(tmp_path / "e.h5", (1, 2), bright=(2, 3))
    findings = analysed(path)
    leaders = {target: found.significant[0].motion.name for target, found in findings.channels[0].targets.items()}
    assert leaders == {"gap": "C1-O2 stretch", "oscillator_strength": "C1-O2 stretch", "dipole": "O2-H3 stretch"}
    assert Findings.decode(findings.encode()) == findings


def test_the_five_steps_alone_find_it_too_and_neither_threads_nor_a_restart_change_them(tmp_path):
    path = write_planted(tmp_path / "e.h5", (1, 2))
    paper = {"direct_search": False, "fold_equivalent": False, "resamples": 3, "principal_components": 5}
    findings = analysed(path, **paper)
    found = findings.channels[0].targets["gap"]
    assert found.pairs.motions[0].members == [[1, 2]] and found.five_steps.sets[0] == ["C1-O2 stretch"]
    assert found.direct is None and all(mode.from_five_steps for mode in found.modes)
    stopping = Checkpoints(tmp_path / "saved")
    with pytest.raises(TerminatedError):
        analysed(path, Runtime(progress=lambda *_: stopping.terminate(), checkpoints=stopping), **paper)
    steps = []
    again = Runtime(2, progress=lambda *done: steps.append(done), checkpoints=Checkpoints(tmp_path / "saved"))
    assert analysed(path, again, **paper) == findings and len(steps) == 2


def test_too_little_data_is_said_and_not_ranked(tmp_path):
    few = analysed(write_planted(tmp_path / "few.h5", (1, 2), trajectories=6))
    assert in_brief(few) == ["S1 to S0: Too little data: a ranking needs 20 trajectories that hop, not 6."]
    with h5py.File(write_planted(tmp_path / "e.h5", (1, 2)), "r+") as file:
        file["energies"][:] = np.nan  # as SHARC leaves them without output.dat
    [channel] = analysed(tmp_path / "e.h5").channels
    assert "0 frames in S1 have both a geometry and a gap" in channel.problem and not channel.targets


def test_trajectories_that_end_at_a_small_gap_count_as_hopping(tmp_path):
    with h5py.File(write_planted(tmp_path / "e.h5", (1, 2)), "r+") as file:
        endings, hops = file["endings"][:], file.pop("hops")[:]
        endings["step"], endings["outcome"] = hops["step"] - 1, Outcome.DECAYED
        file["endings"][:], file["hops"] = endings, hops[:0]
    [channel] = analysed(tmp_path / "e.h5").channels
    assert channel.frames[1] == 0 and channel.hotspots.threshold is None
    assert channel.targets["gap"].five_steps.sets[0] == ["C1-O2 stretch"]


@pytest.mark.parametrize("shift", [0.0, 0.25])
def test_hotspots_are_the_pairs_that_differ_between_the_states(tmp_path, shift):
    """All frames come from one distribution, but that H3 is moved in the ground state."""
    with h5py.File(write_planted(tmp_path / "e.h5", None, trajectories=64), "r+") as file:
        states, positions = file["states"][:], file["positions"][:]
        positions[:, 30:] = np.roll(positions[:, :30], 1, axis=0)
        positions[states == 0, 3] += shift * np.array([1, 1, 0])
        file["positions"][:] = positions
    settings = QUICK.changed(fold_equivalent=False)
    with open_ensemble(tmp_path / "e.h5") as ensemble:
        samples = sample_channels(ensemble, findings := find_channels(ensemble, settings), settings)
        charges = np.prod(np.array(ensemble.molecule.numbers)[np.array(atom_pairs(9))], axis=0)
    add_hotspots(findings, samples, settings)
    hotspots = findings.channels[0].hotspots
    assert bool(hotspots.kept) == bool(shift) and all(3 in hotspots.pairs[index][0] for index in hotspots.kept)
    terms = [charges / np.array([pdist(frame) for frame in positions[states == state]]) for state in (1, 0)]
    for divergence, one, other in zip(hotspots.divergences, terms[0].T, terms[1].T, strict=True):
        edges = np.histogram_bin_edges(np.append(one, other), 100)
        expected = jensenshannon(np.histogram(one, edges)[0], np.histogram(other, edges)[0]) ** 2
        assert divergence == pytest.approx(expected, abs=1e-3)


SWAPS = {"C2H4": [1, 0, 4, 5, 3, 2], "C2H6": [0, 1, 3, 2, 4, 5, 6, 7], "C6H6": [1, 2, 3, 4, 5, 0, 7, 8, 9, 10, 11, 6]}


@given(st.sampled_from(sorted(SWAPS)), st.integers(0, 10**6))
def test_folded_coordinates_do_not_tell_equivalent_atoms_apart(name, seed):
    atoms, random = built(name), np.random.default_rng(seed)
    moved = atoms.positions + random.normal(0, 0.1, atoms.positions.shape)
    renumbered = Rotation.random(random_state=seed).apply(moved[SWAPS[name]]) + 1
    hotspots = [(6, 9), (7, 10), (8, 11)] if name == "C6H6" else []
    for one, other in motions_of(atoms, np.array([moved, renumbered]), hotspots=hotspots).values():
        assert one == pytest.approx(other, abs=1e-7)


def test_the_four_dihedrals_of_ethylene_are_one_torsion():
    atoms = built("C2H4")
    twisted = atoms.copy()
    twisted.rotate_dihedral(2, 0, 1, 4, 70, indices=[4, 5])
    folded, separate = (motions_of(atoms, twisted.positions[None], fold) for fold in (True, False))
    assert [values[0] for name, values in folded.items() if "torsion" in name] == [pytest.approx(70)]
    assert sum("torsion" in name for name in separate) == 4


def test_pyramids_puckering_and_proton_transfer_have_their_textbook_values():
    ammonia = built("NH3")
    angle = np.radians(ammonia.get_angle(1, 0, 2))
    expected = np.degrees(np.arcsin(np.sqrt((1 + 2 * np.cos(angle)) / 3)))
    assert motions_of(ammonia, ammonia.positions[None])["N0 pyramidalisation"] == pytest.approx(expected, abs=1e-3)
    chair = (benzene := built("C6H6")).positions.copy()
    chair[:6, 2] += 0.2 * (-1) ** np.arange(6)
    [puckering] = [values for name, values in motions_of(benzene, chair[None]).items() if "puckering" in name]
    assert puckering == pytest.approx(0.2 * np.sqrt(6))
    acid = built("HCOOH")  # O0 has H3, which is 2.3 Angstrom from O2
    transfer = motions_of(acid, acid.positions[None])["O0-H3-O2 proton transfer"]
    assert transfer == pytest.approx(acid.get_distance(0, 3) - acid.get_distance(3, 2))


@given(st.lists(st.integers(1, 12), min_size=2, max_size=10), st.integers(0, 10**6))
def test_a_swap_keeps_each_frame_s_time_and_changes_its_trajectory(lengths, seed):
    trajectories, times = np.repeat(range(len(lengths)), lengths), np.concatenate([range(n) for n in lengths])
    donors = swapped_frames(trajectories, times, np.random.default_rng(seed))
    assert sorted(donors) == list(range(len(times))) and (times[donors] == times).all()
    assert ((trajectories[donors] != trajectories) == (np.bincount(times)[times] > 1)).all()


def test_standard_errors_count_trajectories_and_not_frames():
    own = np.random.default_rng(0).normal(size=30)
    assert standard_error(np.repeat(own, 50), np.repeat(range(30), 50)) == pytest.approx(own.std(ddof=1) / 30**0.5)
