"""A search under the daemon, and the errors of its best model."""

import pytest
from aiida import orm

from aiida_msml.data_types import DatasetData
from tests.engine.learned_models import water

SHARED = [
    "descriptor.kind=inverse-distance",
    "steps=60",
    "extras=[couplings, oscillator_strengths]",
    "extras_hidden=[8]",
]


@pytest.fixture(scope="module")
def dataset(code):
    return DatasetData.from_frames([water(40)]).store()


def sets(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


def test_a_search_outlives_a_trial_that_diverges_and_ranks_the_rest(msml, dataset):
    shared = [f"training.{assignment}" for assignment in [*SHARED, "network.hidden=[16]"]]
    found = msml("search", dataset.pk, "--jobs", 2, *sets(*shared, "space.optimiser.rate=[1e9, 1e-6, 0.03]"))
    [failed], (best, worse) = found["failed"], found["trials"]
    assert "diverged" in failed["reason"] and failed["settings"] == {"optimiser": {"rate": 1e9}}
    assert best["settings"] == {"optimiser": {"rate": 0.03}} and best["model"] == found["uuid"]
    assert best["error"] < worse["error"] and best["efficient"] and best["milliseconds"] > 0

    search = orm.load_node(found["uuid"]).creator.caller.caller
    assert search.outputs.training_settings["optimiser"]["rate"] == 0.03
    *first_wave, last = sorted((node for node in search.called if "job" in node.inputs), key=lambda node: node.pk)
    assert len(first_wave) == 2 and all(job.mtime < last.ctime for trial in first_wave for job in trial.called)
    rates = [job.inputs.settings["optimiser"]["rate"] for job in sorted(first_wave[0].called, key=lambda job: job.pk)]
    assert rates == pytest.approx([1e9, 3e8, 9e7, 2.7e7]) and "did not help" in failed["reason"]

    errors = orm.load_node(msml("evaluate", found["uuid"], dataset.pk)["uuid"])
    assert errors["r2"]["coupling"] > 0 and errors["mae"]["oscillator_strength"] > 0


def test_a_trial_that_cannot_work_is_refused_before_any_runs(msml, code):
    bare = DatasetData.from_frames([water(10, extras=())]).store()
    for assignment, cause in (("space.batch_size=[8, 0]", "cannot be"), ("training.extras=couplings", "no couplings")):
        assert cause in msml("search", bare.pk, *sets(assignment), succeeds=False)["error"]
    assert not bare.base.links.get_outgoing().all()
