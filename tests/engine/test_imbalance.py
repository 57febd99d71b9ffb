"""The DII's kernel against its definition, and the greedy search against all subsets."""

import sys
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import rankdata

from aiida_msml.engine.analysis.decay.imbalance import Features, Neighbourhoods
from aiida_msml.engine.analysis.decay.search import GreedySearch
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.decay import ImbalanceSettings


def by_definition(features, target, weights, groups, k):
    """The DII and the plain imbalance, in double precision."""
    soft, plain = [], []
    for frame, group in enumerate(groups):
        others = groups != group
        separations = abs(features.values[:, others] - features.values[:, [frame]])
        periods = np.where(features.periods > 0, features.periods, np.inf)[:, None]
        squares = ((weights[:, None] * np.minimum(separations, periods - separations)) ** 2).sum(axis=0)
        ranks = rankdata(np.linalg.norm(target[:, others] - target[:, [frame]], axis=0)) * 2 / (others.sum() + 1)
        soft.append(softmax(-squares / (0.1 * np.sort(squares)[k - 1])) @ ranks)
        plain.append(ranks[np.argsort(squares)[:k]].mean())
    return np.mean(soft), np.mean(plain)


def toy(seed, frames, features=3):
    random = np.random.default_rng(seed)
    values = np.vstack([random.uniform(-np.pi, np.pi, frames), random.normal(size=(features - 1, frames))])
    target = 1.5 * np.sin(values[0]) + 0.6 * values[1] + 0.1 * random.normal(size=frames)
    return Features(values, np.array([2 * np.pi] + [0] * (features - 1))), target[None], random


@given(st.integers(0, 10**6), st.integers(40, 130), st.integers(2, 5), st.integers(1, 8), st.integers(1, 2))
def test_value_and_gradient_are_those_of_the_definition(seed, frames, count, group_size, dimensions):
    features, target, random = toy(seed, frames, count)
    target = np.vstack([target, random.normal(size=frames)])[:dimensions]
    groups, weights = random.permutation(frames) // group_size, random.uniform(0.03, 0.2, count)
    space, gradient = Neighbourhoods(target, groups, 7), np.empty(count)

    def exact(weights):
        return by_definition(features, target, weights, groups, space.k)

    assert space.by_row(features, weights, gradient=gradient).mean() == pytest.approx(exact(weights)[0], abs=2e-5)
    assert space.imbalance(features, weights) == pytest.approx(exact(weights)[1], abs=1e-5)
    step = 1e-8 * random.normal(size=count)
    assert gradient @ step == pytest.approx((exact(weights + step)[0] - exact(weights - step)[0]) / 2, abs=1e-10)


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_features_with_few_distinct_values_are_no_better_than_they_are(seed, levels):
    random = np.random.default_rng(seed)
    features = Features.standardised(random.integers(levels, size=(2, 300)).astype(float), np.zeros(2))
    space = Neighbourhoods(random.normal(size=(1, 300)), None, 20)
    weights = space.trained(features, np.full(2, 0.1), None, 3, 0.01)
    assert np.isfinite(weights).all() and space.dii(features, weights) == pytest.approx(1, abs=0.05)


def test_a_periodic_feature_is_standardised_about_its_own_centre():
    angles = (180 + np.random.default_rng(0).normal(0, 10, (1, 4000)) + 180) % 360 - 180
    features = Features.standardised(angles, np.array([360.0]))
    assert features.periods[0] == pytest.approx(36, rel=0.05) and abs(features.values).max() < 5


def test_the_quick_search_finds_the_best_of_all_subsets():
    features, target, _ = toy(1, 500, 7)
    features = Features.standardised(features.values, features.periods)
    space, settings = Neighbourhoods(target, None, 20), ImbalanceSettings(features=2)

    def trained_dii(columns):
        chosen = features.chosen(columns)
        return space.dii(chosen, space.trained(chosen, np.full(2, 0.1), None, 40, 0.01))

    best = min(combinations(range(7), 2), key=trained_dii)
    for exhaustive in (False, True):
        single, pair = GreedySearch(space, features, settings.changed(exhaustive=exhaustive)).run()
        assert single.columns == (0,) and pair.columns == best == (0, 1)
        assert pair.dii == pytest.approx(trained_dii(best), abs=0.005)


def test_dadapy_is_refused_where_it_would_count_a_frame_s_own_trajectory():
    with pytest.raises(InputError, match="cannot exclude"):
        ImbalanceSettings.parse({"backend": "dadapy"})


@pytest.mark.parametrize(
    ("python", "cause"), [("", "not set up"), ("/no/python", "no answer"), (sys.executable, "no answer")]
)
def test_a_missing_dadapy_is_named(monkeypatch, python, cause):
    monkeypatch.setenv("MSML_DADAPY_PYTHON", python)
    values = np.random.default_rng(0).normal(size=(1, 50))
    settings = ImbalanceSettings(backend="dadapy", exclude_own_trajectory=False)
    with pytest.raises(InputError, match=cause):
        GreedySearch(Neighbourhoods(values, None, 5), Features(values, np.zeros(1)), settings).run()
