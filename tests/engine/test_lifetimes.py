"""Populations, lifetimes and comparisons, on decays whose law is known."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from aiida_msml.engine.analysis.comparison import compare_kinetics, compare_populations
from aiida_msml.engine.analysis.findings import comparison_findings, findings
from aiida_msml.engine.analysis.histories import LOST, Histories, changes
from aiida_msml.engine.analysis.lifetimes import find_lifetimes, fit_rise
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.ensemble import Outcome
from aiida_msml.engine.settings.kinetics import KineticsSettings
from tests.engine.planted import BY_TORSION, isomerising, kinetics_of, planted

TIME = np.arange(101.0)


def decaying(decays, losses=np.inf):
    labels = np.where(np.reshape(losses, (-1, 1)) < TIME, LOST, decays[:, None] > TIME)
    return Histories(len(decays), 2, changes(labels, 1.0))


def lifetimes(decays, losses=np.inf, seed=0):
    histories = decaying(decays, losses)
    return find_lifetimes(histories, histories.estimate(TIME), 1.0, 200, np.random.default_rng(seed)).record


def covers(found, truth):
    return found["lower"] <= truth <= found["upper"]


@given(st.integers(0, 10_000), st.integers(1, 30), st.integers(1, 5))
def test_without_losses_shares_are_plain_counts(seed, size, n_labels):
    random = np.random.default_rng(seed)
    labels, weights = random.integers(n_labels, size=(size, 12)), random.integers(1, 4, (size, 2)).astype(float)
    histories, has = Histories(size, n_labels, changes(labels, 1.0)), labels == np.arange(n_labels)[:, None, None]
    np.testing.assert_allclose(histories.estimate(TIME[:12]).populations, has.mean(axis=1), atol=1e-12)
    weighted = np.einsum("lrt,rw->ltw", has, weights) / weights.sum(axis=0)
    np.testing.assert_allclose(histories.weighted(TIME[:12], weights), weighted, atol=1e-12)
    np.testing.assert_array_equal(histories.latest(np.arange(size), TIME[:12])["target"], labels)


def test_with_losses_a_decay_is_scipys_kaplan_meier_estimate():
    random = np.random.default_rng(0)
    decays, losses = np.ceil(random.exponential(30, 300)), np.ceil(random.exponential(50, 300)) + 0.5
    censored = stats.CensoredData.right_censored(np.minimum(decays, losses), losses < decays)
    found = decaying(decays, losses).estimate(TIME[:60])
    np.testing.assert_allclose(found.populations[1], stats.ecdf(censored).sf.evaluate(TIME[:60]), atol=1e-12)


def test_bands_cover_where_few_survivors_decide_the_fate_of_many():
    """Half decay at once. Nine in ten of the others break, and the rest decay or not."""
    random, covered = np.random.default_rng(0), []
    for _ in range(150):
        decays = random.choice([5, 5, 50, np.inf], 400)
        found = decaying(decays, np.where((decays > 5) & (random.random(400) < 0.9), 20, np.inf)).estimate(TIME)
        covered.append(found.lower[1, -1] <= 0.25 <= found.upper[1, -1])
    assert np.mean(covered) > 0.9


@pytest.mark.parametrize("delay", [0, 15])
def test_the_fit_is_scipys_least_squares(delay):
    def model(time, amplitude, lifetime, start=0):
        return amplitude * (1 - np.exp(-np.maximum(time - start, 0) / lifetime))

    curve = 0.8 * (delay + np.random.default_rng(1).exponential(25, (200, 1)) <= TIME).mean(axis=0)
    expected, _ = optimize.curve_fit(model, TIME, curve, [1, 20, 14.5][: 2 + bool(delay)])
    np.testing.assert_allclose(fit_rise(TIME, curve[:, None], bool(delay))[: len(expected), 0], expected, rtol=2e-3)


def test_intervals_cover_the_lifetime_though_only_excited_trajectories_break():
    random, fits, halves, dropped = np.random.default_rng(0), [], [], []
    for seed in range(40):
        decays, losses = random.exponential(20, 200), random.exponential(30, 200)
        found = lifetimes(decays, np.where(losses < decays, losses, np.inf), seed)
        fits.append(found["lifetime"] | {"latency": found["delayed_lifetime"] is not None})
        halves.append(found["half_life"])
        dropped.append(decays[decays < losses].mean())
    assert np.mean(dropped) < 13  # what leaving them out would give
    assert np.mean([fit["value"] for fit in fits]) == pytest.approx(20, rel=0.06)
    assert np.mean([fit["error"] for fit in fits]) == pytest.approx(np.std([fit["value"] for fit in fits]), rel=0.3)
    assert sum(covers(fit, 20) for fit in fits) >= 35 and sum(covers(half, 14) for half in halves) >= 35
    assert sum(fit["quality"] == "good" and not fit["latency"] for fit in fits) >= 35
    assert all(half["least"] <= half["value"] <= half["most"] for half in halves)


def test_a_latency_makes_the_plain_fit_poor_and_is_found():
    found = lifetimes(25 + np.random.default_rng(0).exponential(10, 1000))
    assert found["lifetime"]["quality"] == "poor" and found["delayed_lifetime"]["quality"] == "good"
    assert covers(found["delayed_lifetime"], 10) and covers(found["delayed_lifetime"]["delay"], 25)


def test_the_mean_decay_time_is_the_mean_of_the_decays_whatever_their_form():
    decays = np.ceil(np.random.default_rng(0).uniform(20, 40, 400))
    found = lifetimes(decays)["mean_decay_time"]
    assert found["value"] == pytest.approx(decays.mean()) and found["error"] == pytest.approx(
        decays.std() / 20, rel=0.3
    )
    assert lifetimes(100 * decays)["mean_decay_time"] is None


def test_a_run_that_is_too_short_or_too_small_gives_no_lifetime():
    random = np.random.default_rng(0)
    slow = lifetimes(random.exponential(1000, 2000))
    assert slow["lifetime"]["quality"] == "too_short" and np.isnan(slow["lifetime"]["value"])
    assert np.isinf(slow["half_life"]["value"]) and lifetimes(random.exponential(10, 9))["lifetime"] is None


def test_nothing_is_fitted_beyond_the_loss_of_the_last_excited_trajectory():
    decays = np.random.default_rng(0).exponential(40, 1000)
    losses = np.where(decays > 30, 30, np.inf)
    found, populations = lifetimes(decays, losses), decaying(decays, losses).estimate(TIME)
    assert found["followed_until"] == 30 and populations.lower[1, -1] < 1e-9 and populations.upper[0, -1] > 0.999
    early = lifetimes(decays, np.where(decays > 10, 10, np.inf))["half_life"]
    assert (early["least"], early["value"], early["most"]) == (11, np.inf, np.inf)


def test_a_jump_has_no_lifetime_after_its_delay():
    assert lifetimes(np.full(50, 20.0))["delayed_lifetime"] is None
    assert lifetimes(np.full(50, 0.5))["lifetime"]["quality"] == "too_quick"


def test_uncertain_trajectories_are_counted_and_their_effect_is_shown():
    decays = np.tile([20.0, 20, 60, 60, 60], 4)
    ensemble = planted(decays, isomerising(decays, decays < 0), uncertain_step=np.tile([-1, -1, -1, 5, 5], 4))
    kinetics = kinetics_of(ensemble)
    [isomer] = kinetics["isomers"]
    assert (isomer["uncertain"], isomer["half_life"]["value"], isomer["half_life"]["while_certain"]) == (8, 60, 20)
    assert "uncertain somewhere along 8 of 20" in findings(kinetics, isomer)["decay"][-1]


@pytest.mark.parametrize("loss_time", [np.inf, 15])
def test_equal_decays_are_seldom_told_apart_even_if_one_ensemble_loses_most(loss_time):
    random, rejected = np.random.default_rng(0), 0
    for _ in range(60):
        first = decaying(random.exponential(20, 150))
        second = decaying(random.exponential(20, 60), loss_time * random.exponential(1, 60))
        rejected += compare_populations(first, second, TIME[:25], 100, random)["differ"]
    assert rejected <= 6


def test_the_test_of_a_plain_decay_is_kolmogorov_and_smirnovs():
    random = np.random.default_rng(3)
    samples = random.exponential(20, 80), random.exponential(28, 80)
    sides = (Histories(80, 2, changes(1 * (one[:, None] > np.arange(4000) / 20), 0.05)) for one in samples)
    found = compare_populations(*sides, np.arange(4000) / 20, 2000, random)
    expected = stats.ks_2samp(*samples)
    assert abs(found["largest_difference"]["value"]) == pytest.approx(expected.statistic)
    assert found["p_value"] == pytest.approx(expected.pvalue, abs=0.03)


def test_planted_differences_are_found_with_their_sizes():
    random, sides = np.random.default_rng(0), []
    for lifetime, turning, outcome in ((20, 0.3, Outcome.CUT_OFF), (35, 0.6, Outcome.OVERLAP)):
        decays, ends = 10 + random.exponential(lifetime, 300), np.where(np.arange(300) < 10, 14, np.inf)
        positions = isomerising(decays, random.random(300) < turning, 300)
        sides.append(planted(decays, positions, ends=ends, outcome=outcome))
    comparison = compare_kinetics(*sides, KineticsSettings.parse({"products": BY_TORSION, "resamples": 200}))
    [pair] = comparison["isomers"]
    differences = {row["name"]: row["difference"] for row in (*pair["lifetimes"], *pair["yields"])}
    assert pair["differ"] and pair["lost"] == [10, 10] and covers(differences["delayed_lifetime"], 15)
    assert covers(differences["trans"], 0.3) and covers(differences["trans F2-C0=C1-F4"], 0.3)
    assert sum("which is significant" in line for line in comparison_findings(comparison["states"], pair)) == 8


@given(st.integers(0, 10_000), st.integers(1, 14), st.integers(2, 30), st.sampled_from(list(Outcome)[1:]))
def test_any_small_or_badly_broken_ensemble_gives_sound_numbers_and_sentences(seed, size, frames, outcome):
    random = np.random.default_rng(seed)
    decays, ends = 2 + random.exponential(10, size), random.choice([0, 6, 30, np.inf][: 1 + seed % 4], size)
    ensemble = planted(decays, isomerising(decays, decays > 8, 2 * frames - 2), ends=ends, outcome=outcome)
    kinetics = kinetics_of(ensemble, products=BY_TORSION, hop_classes=BY_TORSION, settling_time=4)
    [isomer] = kinetics["isomers"]
    for product in isomer["products"]["rules"]["products"]:
        if found := product["yield"]:
            assert found["least"] - 1e-6 <= found["value"] <= found["most"] + 1e-6 <= 1.00001
    comparison = compare_kinetics(ensemble, ensemble, KineticsSettings(resamples=100))
    said = [*findings(kinetics, isomer).values(), comparison_findings(comparison["states"], comparison["isomers"][0])]
    assert not comparison["isomers"][0]["differ"] and not re.search(r"\b(None|nan|inf)\b", str(said))


def test_a_longer_run_of_the_same_trajectories_does_not_differ():
    decays = 10 + np.random.default_rng(0).exponential(15, 40)
    positions = isomerising(decays, decays > 0, 300)
    positions[:, 100:] = positions[:, :1]  # all turn back
    sides = planted(decays, positions[:, :60]), planted(decays, positions)
    [pair] = compare_kinetics(*sides, KineticsSettings(resamples=100))["isomers"]
    assert [row["difference"]["value"] for row in (*pair["lifetimes"], *pair["yields"])] == [0] * 5


def test_products_are_paired_though_the_samples_disagree_about_a_borderline_double_bond():
    decays = np.full(12, 10.0)
    sides = [planted(decays, isomerising(decays, decays > 0, 80) * [stretch, 1, 1]) for stretch in (1.05, 1.07)]
    [pair] = compare_kinetics(*sides, KineticsSettings(resamples=100))["isomers"]
    assert [(row["name"], row["difference"]["value"]) for row in pair["yields"]] == [("trans F2-C0=C1-F4", 0)]


def test_two_trajectories_a_side_are_too_few_to_compare():
    sides = [planted(decays := np.full(2, time), isomerising(decays, decays > 0, 80)) for time in (10, 60)]
    comparison = compare_kinetics(*sides, KineticsSettings(resamples=100))
    [pair] = comparison["isomers"]
    assert pair["differ"] is None and "too few to test" in comparison_findings(comparison["states"], pair)[0]


def test_isomers_that_cannot_be_paired_are_refused():
    decays = np.full(6, 20.0)
    two, three = (planted(decays, isomerising(decays, decays > 0), isomer=np.arange(6) % n) for n in (2, 3))
    with pytest.raises(InputError, match="from 2 isomers and the other from 3"):
        compare_kinetics(two, three, KineticsSettings())
