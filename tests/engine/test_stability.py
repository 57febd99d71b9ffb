"""The stability check, on crossings whose Landau-Zener probabilities are known."""

from itertools import product

import numpy as np
import pytest

from aiida_msml.engine.analysis.kinetics import analyse_kinetics
from aiida_msml.engine.analysis.stability import judge_stability
from aiida_msml.engine.settings.kinetics import KineticsSettings
from aiida_msml.engine.settings.learning import LearningSettings
from aiida_msml.engine.units import HBAR
from tests.engine.molecules import Altered, LinearCrossing, collision

RESULTS = (None, False, True)
SPEED = 0.5  # Angstrom/fs: so fast that the force hardly changes it


def judge(run, potentials, count=1000, seeds=(0, 0), **kinetics):
    starts = collision(count, SPEED, 1)
    ensembles = [
        run(potential, starts, time_step=0.02, duration=2, geometry_interval=0.5, seed=seed)
        for potential, seed in zip(potentials, seeds, strict=True)
    ]
    settings = KineticsSettings.parse({"resamples": 100, "settling_time": 0, **kinetics})
    return judge_stability(ensembles, [analyse_kinetics(ensemble, settings) for ensemble in ensembles], 0.02)


def hopping(probability):
    return LinearCrossing(1.0, np.sqrt(-np.log(probability) * HBAR * SPEED / np.pi))


@pytest.mark.parametrize(("later", "passed"), [(0.5, True), (0.49, True), (0.46, False)])
def test_a_change_of_the_hop_probability_is_seen_through_the_noise_of_either_ensemble(run, later, passed):
    """Ensembles of this size with random numbers of their own differ by 0.04 now and then."""
    verdict = judge(run, [hopping(0.5), hopping(later)])
    check = verdict["checks"][0]
    assert verdict["passed"] == passed and check["name"].startswith("population of S1")
    assert check["change"] == pytest.approx(0.5 - later, abs=0.015)


def test_noise_alone_passes_and_widens_the_bound(run):
    verdict = judge(run, [hopping(0.5)] * 2, count=200, seeds=(0, 1))
    assert verdict["passed"] and verdict["checks"][0]["bound"] == pytest.approx(3 * np.sqrt(0.5 / 200), rel=0.15)


def test_a_decay_that_comes_later_fails_though_it_ends_alike(run):
    crossing, delayed = hopping(0.5), hopping(0.5)
    delayed.evaluate = lambda x, states: crossing.evaluate(x - np.array([[0, 0, 0], [0.1, 0, 0]]), states)
    verdict = judge(run, [crossing, delayed], count=100)
    assert not verdict["passed"] and verdict["checks"][0]["change"] > 0.3


def test_another_product_fails_though_the_populations_are_alike(run):
    crossing = hopping(0.5)
    apart = np.array([[1.0, 0, 0], [-1, 0, 0]])

    def held_back(x, found):
        beyond = np.maximum(x[:, 1, 0] - x[:, 0, 0] - 2.1, 0)
        pull = -2000 * beyond[:, None, None, None] * apart
        return {"energies": found.energies + 1000 * beyond[:, None] ** 2, "gradients": found.gradients + pull}

    products = {"far": {"atoms": [0, 1], "above": 2.45}}
    populations, yields = judge(run, [crossing, Altered(crossing, held_back)], count=100, products=products)["checks"]
    assert populations["passed"] and not yields["passed"] and abs(yields["change"]) > 0.3


def test_a_model_whose_trajectories_all_break_is_not_stable(run):
    broken = Altered(hopping(0.5), lambda x, found: {"energies": np.where(x[:, 1, :1] > 1.6, np.nan, found.energies)})
    assert not judge(run, [broken, broken], count=20)["passed"]


@pytest.mark.parametrize(
    ("settings", "converging"),
    [
        ({}, {(True, True)}),
        ({"trust": {"required": False}}, {(True, True), (False, True)}),
        ({"stability": None}, {(True, True)}),  # a heading with nothing under it
        ({"stability": {"enabled": False}}, set(product([True], RESULTS))),
    ],
)
def test_a_check_that_failed_or_never_ran_gives_no_convergence(settings, converging):
    learning = LearningSettings().changed(**settings)
    assert {results for results in product(RESULTS, repeat=2) if learning.has_converged(*results)} == converging
