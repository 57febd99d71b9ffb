"""Gap-driven dynamics, the sampling criteria, and what is picked from their frames."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from aiida_msml.engine.analysis.accuracy import errors, match
from aiida_msml.engine.analysis.trust import has_false_cone, hop_probability_errors, judge_trust, misshapes_crossings
from aiida_msml.engine.geometry import pair_distances
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.records.ensemble import Outcome
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.sampling import failed_labels, selection, statistics
from aiida_msml.engine.sampling.wigner import sample_geometries, sample_initial_conditions
from aiida_msml.engine.settings.dynamics import EnsembleSettings, WignerSettings
from aiida_msml.engine.settings.learning import TrustSettings
from tests.engine.molecules import WATER, WATER_POSITIONS, Altered, LinearCrossing, collision, morse, water_modes
from tests.engine.test_hopping import total_energy


def with_auxiliary(potential, shift):
    return Altered(potential, lambda x, found: {"auxiliary_energies": found.energies + shift(x)})


def stretched(positions):
    return np.linalg.norm(positions[:, 1] - positions[:, 0], axis=1, keepdims=True) > 1.2


def hot_starts(count, states):
    starts = sample_initial_conditions([water_modes()], EnsembleSettings(trajectories=count), morse(states))
    return replace(starts, velocities=5 * starts.velocities, states=0 * starts.states)


@pytest.mark.parametrize(("states", "lower"), [(2, 0), (3, 1)])
def test_gap_driven_dynamics_reaches_small_gaps_sooner(run, states, lower):
    starts, settings = hot_starts(60, states), {"time_step": 0.05, "duration": 20}
    driven = run(morse(states), starts, gap_driven={"lower_state": lower, "keep_total_energy": False}, **settings)
    surfaces = driven.states[:, 0]
    assert np.bincount(surfaces)[lower:].tolist() == [30, 30] and (driven.states[()].max(axis=1) == surfaces).all()
    plain = run(morse(states), replace(starts, states=surfaces), hopping="none", **settings)

    def arrival(ensemble):
        # This model's upper surface runs straight down to the crossing, so the lower one is the test.
        small = np.diff(ensemble.energies[()], axis=2)[surfaces == lower, :, lower] < 0.82
        return np.where(small.any(axis=1), small.argmax(axis=1), ensemble.steps)

    assert arrival(driven).mean() < 0.8 * arrival(plain).mean()
    assert stats.wilcoxon(arrival(driven), arrival(plain), alternative="less").pvalue < 0.01


def test_gap_driven_dynamics_keeps_its_energy_or_falls_back_to_the_surface(run):
    """On the lower surface the crossing lies 0.5 eV uphill, which these trajectories cannot afford."""
    settings = {"time_step": 0.05, "duration": 30, "gap_driven": {"threshold": 0.1}}
    ensemble = run(LinearCrossing(1.0, 0.01), collision(4, 0.02, 0), **settings)
    assert (ensemble.states[:, 0] == 0).all()  # nor can they afford the upper surface
    excess = total_energy(ensemble)[0] - total_energy(ensemble)[0, 0]
    reached = ensemble.energies[0, :, 0] - ensemble.energies[0, 0, 0]
    assert np.median(abs(excess)) < 1e-6 and abs(excess).max() < 0.01
    assert reached.max() == pytest.approx(ensemble.kinetic_energies[0, 0], abs=0.005)


def test_gap_driven_pairs_are_drawn_from_all_adjacent_states(run):
    ensemble = run(morse(4), hot_starts(200, 4), duration=0.25, gap_driven={"keep_total_energy": False})
    assert stats.chisquare(np.bincount(ensemble.states[:, 0]), np.array([1, 2, 2, 1]) * 200 / 6).pvalue > 0.001


@pytest.mark.parametrize(
    ("wrong_state", "outcome"),
    [
        (1, Outcome.UNCERTAIN_CURRENT),
        (0, Outcome.UNCERTAIN_ADJACENT),
        (2, Outcome.UNCERTAIN_ADJACENT),
        (3, Outcome.COMPLETED),
    ],
)
def test_uncertainty_of_the_current_and_adjacent_states_stops_a_trajectory(run, wrong_state, outcome):
    potential = with_auxiliary(morse(4), lambda x: 0.2 * stretched(x) * (np.arange(4) == wrong_state))
    settings = {"trajectories": 8, "duration": 15, "hopping": "none", "iteration": 3}
    ensemble = run(potential, thresholds=[0.1] * 4, stop_factor=1, **settings)
    assert (ensemble.endings["outcome"] == outcome).all()
    if outcome != Outcome.COMPLETED:
        origins = run.candidates.origins
        assert stretched(run.candidates.positions).all() and set(origins["reason"]) == {outcome.name.lower().encode()}
        assert (origins["iteration"] == 3).all() and (origins["step"] == ensemble.endings["step"]).all()
        flagged = run(potential, thresholds=[0.1] * 4, **settings)
        assert (flagged.endings["uncertain_step"] == ensemble.endings["step"]).all()
        assert (flagged.endings["outcome"] == Outcome.COMPLETED).all() and not flagged.certain.any()


def test_a_trajectory_that_may_overshoot_offers_its_most_uncertain_frame(run):
    def bump(height):
        return with_auxiliary(
            LinearCrossing(0.01, 1), lambda x: height * np.exp(-(((x[:, 1:, 0] - x[:, :1, 0] - 2) / 0.2) ** 2))
        )

    for height, outcome, distance in ((0.3, Outcome.COMPLETED, 2), (0.4 * np.e, Outcome.UNCERTAIN_CURRENT, 1.8)):
        ensemble = run(bump(height), collision(1, 0.1, 1), [0.1, 0.1], time_step=0.05, duration=10, stop_factor=4)
        assert ensemble.endings["outcome"] == outcome and not ensemble.certain
        assert np.diff(run.candidates.positions[:, :, 0]).ravel() == pytest.approx([distance], abs=0.006)
        assert 0 < ensemble.endings["uncertain_step"] < run.candidates.origins["step"]


def test_a_certain_trajectory_offers_the_frame_where_the_models_agree_least(run):
    potential = with_auxiliary(morse(), lambda x: 0.01 * pair_distances(x)[:, :1])
    settings = {"thresholds": [1, 1], "trajectories": 4, "duration": 10, "geometry_interval": 0.25, "stop_factor": 1}
    run(potential, **settings)
    assert not len(run.candidates)
    ensemble = run(potential, offer_least_certain=True, **settings)
    assert ensemble.certain.all() and run.candidates.origins["reason"].tolist() == [b"least_certain"] * 4
    longest = pair_distances(ensemble.positions[:])[..., 0].argmax(axis=1)
    assert run.candidates.origins["step"].tolist() == longest.tolist()
    run(potential, offer_least_certain=True, **{**settings, "thresholds": [1e-3, 1e-3]})
    assert set(run.candidates.origins["reason"]) == {b"uncertain_current"}


def test_each_state_has_its_own_threshold(run):
    potential = with_auxiliary(morse(), lambda x: np.array([0.2, 0.05]))
    for thresholds, certain in (([0.3, 0.1], True), ([0.1, 0.3], False)):
        assert run(potential, thresholds=thresholds, trajectories=1, duration=1).certain[0] == certain


def test_a_negative_gap_stops_a_trajectory(run):
    crossed = Altered(LinearCrossing(1.0, 0.01), lambda x, found: {"energies": found.energies + np.array([0.1, 0])})
    potential = with_auxiliary(crossed, lambda x: 0)
    ensemble = run(potential, collision(1, 0.1, 1), [1, 1], time_step=0.05, duration=8, stop_factor=1)
    [ending] = ensemble.endings
    gaps = np.diff(ensemble.energies[0], axis=1)[:, 0]
    assert ending["outcome"] == Outcome.NEGATIVE_GAP and gaps[ending["step"]] < 0 < gaps[ending["step"] - 1]
    assert run.candidates.origins["reason"].tolist() == [b"negative_gap"]


@pytest.mark.parametrize(("wider_by", "offered"), [(0.002, 0), (0.08, 1)])
def test_an_uncertain_hop_probability_offers_its_frame_without_stopping(run, wider_by, offered):
    potential = with_auxiliary(LinearCrossing(1.0, 0.08), lambda x: np.array([0, wider_by]))
    settings = {"time_step": 0.05, "duration": 8, "hop_probability_tolerance": 0.1, "stop_factor": 1}
    ensemble = run(potential, collision(1, 0.1, 1), [1, 1], **settings)
    assert ensemble.certain.all() and run.candidates.origins["reason"].tolist() == [b"hop_probability"] * offered
    assert (abs(np.diff(run.candidates.positions[:, :, 0]) - 2) < 0.01).all()


def test_gap_driven_starts_come_from_certain_frames(run):
    potential = with_auxiliary(morse(), lambda x: 0.2 * stretched(x))
    ensemble = run(potential, thresholds=[0.1, 0.1], trajectories=20, duration=20, geometry_interval=0.25)
    starts = selection.spawn(ensemble, 300, np.random.default_rng(0))
    assert len(starts) == 300 and not stretched(starts.positions).any() and np.isfinite(starts.velocities).all()
    lost = run(with_auxiliary(morse(), lambda x: 1.0), thresholds=[0.1, 0.1], trajectories=3, duration=1)
    assert len(selection.spawn(lost, 5, np.random.default_rng(0))) == 0


def test_trust_frames_are_frames_of_the_trajectories_with_hops_among_them(run):
    ensemble = run(morse(), trajectories=50, duration=40, stop_after_ground_state=5)
    random, at_hops = selection.draw_trust_frames(ensemble, 100, 0.2, np.random.default_rng(0))
    assert (len(random), len(at_hops), len(set(at_hops.origins["trajectory"]))) == (80, 20, 20)
    for frames in (random, at_hops):
        stored = ensemble.gather(ensemble.energies, frames.origins["trajectory"], frames.origins["step"])
        np.testing.assert_allclose(morse().evaluate_states(frames.positions, []).energies, stored, atol=1e-4)
    assert np.median(np.diff(stored)) < 0.3


def wigner_frames(count, seed, reason="uncertain_current", stretch=0.0):
    positions = sample_geometries([water_modes()], WignerSettings(seed=seed), np.arange(count)).positions
    positions = WATER_POSITIONS + 0.3 * (positions - WATER_POSITIONS)
    positions[:, 0, 0] -= stretch
    return Frames.unlabelled(WATER, positions, make_origins(count, reason))


def pooled(*blocks):
    positions, origins = (np.concatenate([getattr(b, name) for b in blocks]) for name in ("positions", "origins"))
    return Frames.unlabelled(WATER, positions, origins)


def test_selection_takes_both_kinds_of_frame_in_turn_and_never_repeats_a_geometry():
    known, fresh = wigner_frames(10, 0), wigner_frames(40, 1)
    candidates = pooled(known, fresh, fresh, wigner_frames(30, 2, "hop_probability"))
    for most, cap, expected, for_hops in ((100, 15, 55, 15), (20, 15, 20, 10), (60, 99, 60, 30), (20, 0, 20, 0)):
        chosen, skipped = selection.select(candidates, [known], [], most, cap, np.random.default_rng(0))
        assert (len(set(chosen.keys()) - set(known.keys())), len(chosen), skipped) == (expected, expected, 0)
        assert (chosen.origins["reason"] == b"hop_probability").sum() == for_hops


def test_least_certain_frames_fill_only_the_turns_that_uncertain_ones_leave():
    kinds = {"least_certain": 30, "uncertain_current": 6, "hop_probability": 30}
    candidates = pooled(*(wigner_frames(count, seed, name) for seed, (name, count) in enumerate(kinds.items())))
    for most, expected in ((10, [0, 5, 5]), (20, [4, 6, 10])):
        chosen, _ = selection.select(candidates, [], [], most, 99, np.random.default_rng(0))
        assert [(chosen.origins["reason"] == name.encode()).sum() for name in kinds] == expected


def test_a_region_that_keeps_failing_is_skipped_and_described():
    failed = replace(wigner_frames(4, 1, stretch=1.5), failures=np.array([b"wrong spin: S2 = 2"] * 4))
    candidates = pooled(wigner_frames(7, 2), wigner_frames(9, 3, stretch=1.5))
    for failures, expected in ((failed[:2], (16, 0)), (failed, (7, 9))):
        chosen, skipped = selection.select(
            candidates, [wigner_frames(30, 0)], [failures], 99, 0, np.random.default_rng(0)
        )
        assert (len(chosen), skipped) == expected
    regions = failed_labels.describe_failures([failed], WATER_POSITIONS)
    assert sum(region["count"] for region in regions) == 4 and regions[0]["reason"] == "wrong spin"
    assert regions[0]["atoms"].startswith("O0-H") and regions[0]["distances"][0] > 2.3


def test_thresholds_are_three_sigma_of_normal_data_despite_outliers():
    samples = np.random.default_rng(0).normal([1, 2], [0.1, 0.3], (20_000, 2))
    samples[:100] = 1e3
    np.testing.assert_allclose(statistics.uncertainty_thresholds(samples, 3), [1.3, 2.9], rtol=0.02)


def test_a_square_root_learning_curve_stops_at_the_papers_250_points():
    sizes = np.arange(50, 301, 50)
    gains = [statistics.projected_gain(sizes[:n], 3 / np.sqrt(sizes[:n]), 50) for n in range(2, 7)]
    assert sizes[1:][np.array(gains) < 0.1][0] == 250


def test_errors_match_frames_by_geometry_and_skip_missing_labels():
    truth, _ = label(morse(), wigner_frames(10, 0), 2)
    guess = replace(truth, energies=truth.energies + np.array([0.1, -0.3]), forces=truth.forces + 0.5)[::-1]
    truth.energies[0, 1], truth.forces[3] = np.nan, np.nan
    found = errors(match([truth[:9]], [guess]))
    assert found["frames"] == 9
    assert found["mae"] == pytest.approx({"energy": (0.9 + 2.4) / 17, "gap": 0.4, "force": 0.5})
    assert errors([])["mae"]["energy"] is None


def test_the_trust_check_fails_for_each_kind_of_fault():
    truth, _ = label(morse(), pooled(wigner_frames(80, 0, "trust_random"), wigner_frames(20, 1, "trust_hop")), 2)

    def failed_checks(shift, failed=0.0, broken=0.0, hop_errors=(), stuck=False):
        pairs = [(truth, replace(truth, energies=truth.energies + shift))]
        verdict = judge_trust(pairs, np.array(hop_errors), failed, broken, TrustSettings(energy_mae=0.05))
        assert misshapes_crossings(verdict) == stuck
        assert verdict["passed"] == all(check["passed"] for check in verdict["checks"])
        return [check["name"] for check in verdict["checks"] if not check["passed"]]

    rows = np.arange(100)[:, None]
    assert failed_checks(0.04) == []
    assert failed_checks(0.06) == ["energy MAE"]
    assert failed_checks(1.5 * (rows < 3)) == ["energy MAE"]  # an MAE of 0.045 that is too unsure
    assert failed_checks(np.array([0.06, -0.06])) == ["energy MAE", "gap MAE"]
    assert failed_checks(np.array([0, 0.22]) * (rows >= 80)) == ["gap MAE at hops"]
    assert failed_checks(0, failed=0.2, broken=0.2) == ["share of failed labels", "share of broken trajectories"]
    assert failed_checks(0, hop_errors=[0.2, -0.2] * 15) == []  # they cancel in the populations
    assert failed_checks(0, hop_errors=[0.26, -0.14] * 15) == ["hop probability bias"]
    assert failed_checks(0, hop_errors=[-0.12] * 30, stuck=True) == ["hop probability bias"]
    assert not judge_trust([], np.empty(0), 0, 0, TrustSettings())["passed"]


def test_only_a_sure_excess_of_hops_means_a_false_cone_until_a_sure_lack_of_them():
    many, few, stray, right = (
        judge_trust([], np.array(found), 0, 0, TrustSettings())
        for found in ([0.1, 0.3] * 15, [-0.1, -0.3] * 15, [0.9] * 4 + [0] * 26, [0.0] * 30)
    )
    assert has_false_cone([many]) and has_false_cone([few, many, right])
    assert misshapes_crossings(stray) and not any(map(has_false_cone, ([], [stray], [many, few], [right])))


def test_true_gaps_at_a_models_hops_give_the_true_hop_probability(run):
    model, truth = LinearCrossing(1.0, 0.1), LinearCrossing(1.0, 0.25)
    learned, true = (run(one, collision(20, 0.5, 1), time_step=0.01, duration=2) for one in (model, truth))
    drawn = selection.draw_trust_frames(learned, 20, 0.5, np.random.default_rng(0))
    found = hop_probability_errors(learned.hops, [label(truth, frames, 2)[0] for frames in drawn])
    expected = learned.hops["probability"][0] - true.hops["probability"][0]
    assert expected > 0.3 and found == pytest.approx([expected] * 10, abs=0.01)
