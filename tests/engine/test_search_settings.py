import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiida_msml.engine.analysis.ranking import rank, validation_error
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.search import SearchSettings

SPACE = {"optimiser.rate": ["0.01", 0.03], "network": {"hidden": [[8], [8, 8], [16]]}}


def test_a_grid_has_every_combination_and_survives_storage():
    search = SearchSettings.parse({"space": SPACE, "training": {"steps": 7}})
    trials = search.trial_settings()
    assert {(trial.optimiser.rate, trial.network.hidden, trial.steps) for trial in trials} == {
        (rate, hidden, 7) for rate in (0.01, 0.03) for hidden in ((8,), (8, 8), (16,))
    }
    assert search.varied(trials[0]) == {"network": {"hidden": [8]}, "optimiser": {"rate": 0.01}}
    stored = search.resolved()
    stored["space"] = dict(reversed(stored["space"].items()))
    assert SearchSettings.parse(stored).trial_settings() == trials


def test_a_random_search_follows_its_seed_and_repeats_no_trial():
    space = {name: list(range(1, 1001)) for name in ("steps", "batch_size", "seed")}
    first, again, other = (
        SearchSettings.parse({"space": space, "method": "random", "trials": 5, "seed": seed}).trial_settings()
        for seed in (1, 1, 2)
    )
    assert first == again != other and len(set(first)) == 5


def test_each_descriptor_is_tried_with_its_own_defaults():
    trials = SearchSettings.parse({"space": {"descriptor.kind": ["ani", "inverse-distance"]}}).trial_settings()
    assert [trial.network.kind for trial in trials] == ["multi-state", "multi-output"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"space": SPACE, "trials": 5}, "grid has 6 trials"),
        ({"space": {"optimiser.rate": [0.1, -1]}}, "`optimiser.rate` cannot be -1"),
        ({"space": {"optimizer.rate": [0.1]}}, "did you mean `optimiser`"),
        ({"space": {"steps": 5}}, "not a list"),
        ({"space": {}}, "is empty"),
        ({"space": {"validation_fraction": [0.1, 0.2]}}, "cannot be compared"),
        ({"rank_by": "coupling"}, "add `couplings`"),
    ],
)
def test_a_bad_search_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        SearchSettings.parse(settings)


def test_the_combined_error_ranks_alike_in_any_unit():
    def ratio(unit):
        first, second = ({"energy": e, "gap": None, "force": f * unit} for e, f in ((0.02, 0.3), (0.04, 0.1)))
        return validation_error(first, "all") / validation_error(second, "all")

    assert ratio(1) == pytest.approx(ratio(51.4)) == pytest.approx(1.5**0.5)


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), unique=True))
def test_a_trial_is_efficient_unless_another_is_as_good_in_both(points):
    ranked = rank([{"error": error, "milliseconds": time} for error, time in points])
    assert [row["error"] for row in ranked] == sorted(error for error, _ in points)
    for row in ranked:
        as_good = sum(error <= row["error"] and time <= row["milliseconds"] for error, time in points)
        assert row["efficient"] == (as_good == 1)
