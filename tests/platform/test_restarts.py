"""Jobs that fail, jobs that are split, and studies that go on."""

import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from aiida import orm

from aiida_msml.calculations.inputs import in_order
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.sampling.wigner import sample_initial_conditions
from aiida_msml.engine.settings.study import StudySettings
from aiida_msml.queries import study_history
from aiida_msml.workchains.lookup import family_of, results_of
from tests.platform.conftest import SCRIPTS, jobs_of
from tests.waiting import until

TINY = ["--set=network.hidden=[8]", "--cores=1"]


def attempts(result):
    [chain] = orm.load_node(result["uuid"]).base.links.get_incoming(orm.WorkChainNode).all_nodes()
    return sorted(chain.called, key=lambda job: job.pk)


def weights(result):
    return orm.load_node(result["uuid"]).base.repository.hash()


def test_training_that_runs_out_of_time_goes_on_to_the_same_weights(msml, study):
    arguments = ["train", study.pk, *TINY, "--set=steps=1500", "--set=optimiser.patience=99"]
    whole = msml(*arguments)
    resumed = msml(*arguments, "--hours", 1 / 3600, "--clean")
    *stopped, last = attempts(resumed)
    assert {job.exit_status for job in stopped} == {120} and not any(job.base.caching.is_valid_cache for job in stopped)
    assert weights(resumed) == weights(whole)
    assert not any(Path(job.get_remote_workdir()).exists() for job in (*stopped, last))


@pytest.fixture(scope="module")
def longer(msml, study, folder):
    """The finished study with more trajectories, in two jobs."""
    settings = ["--set=dynamics.trajectories=130", "--set=resources.jobs=2", "--set=analysis.decay_modes.enabled=no"]
    return orm.load_node(msml("resume", study.pk, *settings, "-o", folder / "longer.html")["uuid"])


def test_more_trajectories_are_added_to_those_that_a_study_has(study, longer):
    assert [job.inputs.settings["first_trajectory"] for job in jobs_of(longer, "production")] == [100, 115]
    assert not family_of(longer, "learning") and longer.outputs.model.pk == study.outputs.model.pk
    assert study_history(longer) == study_history(study)
    with longer.outputs.ensemble.open() as whole, study.outputs.ensemble.open() as first:
        assert whole.endings["trajectory"].tolist() == list(range(130))
        assert np.array_equal(whole.states[:100], first.states[:])


def test_a_split_changes_no_trajectory(msml, study, longer, run, tmp_path):

    msml("export", study.pk, model := tmp_path / "model.safetensors")
    msml("export", longer.outputs.ensemble.pk, tmp_path / "parts.h5")
    settings, modes = (
        StudySettings.parse(longer.inputs.settings.get_dict()).production(),
        study.outputs.modes.isomer_0000.read(),
    )
    potential = load_potential(model, modes.molecule, Runtime())
    unsplit = run(potential, sample_initial_conditions([modes], settings, potential), **settings.resolved())
    with h5py.File(tmp_path / "parts.h5") as parts:
        assert len(unsplit.hops) > 20 and np.array_equal(parts["states"], unsplit.states[:])
        assert np.allclose(parts["positions"], unsplit.positions[:], atol=1e-3, equal_nan=True)


@pytest.mark.parametrize(
    ("which", "setting", "cause"),
    [
        ("study", "dynamics.trajectories=200", "has continued this one"),
        ("longer", "resources.cores=1", "has finished"),
        ("longer", "dynamics.trajectories=50", "which are kept"),
        ("longer", "reference.coupling=0.2", "keeps its `reference`"),
        ("longer", "learning.max_iterations=1", "raise `learning.max_iterations`"),
        ("longer", "training.network.hidden=[4]", "another form"),
    ],
)
def test_a_resume_that_would_lose_or_do_nothing_is_refused(msml, request, longer, which, setting, cause):
    assert cause in msml("resume", request.getfixturevalue(which).pk, "--set", setting, succeeds=False)["error"]


def test_other_settings_of_the_analysis_run_no_trajectory_again(msml, longer, folder):
    result = msml("resume", longer.pk, "--set=analysis.kinetics.settling_time=1", "-o", folder / "again.html")
    again = orm.load_node(result["uuid"])
    assert [job.label for job in family_of(again) if isinstance(job, orm.CalcJobNode)] == ["kinetics"]
    assert again.outputs.ensemble.pk == longer.outputs.ensemble.pk and result["yields"] != [None]


def test_a_killed_study_goes_on_with_its_labels_and_can_be_extended(msml, folder):
    settings = [
        "learning={initial_set: {max_points: 20}, training_steps: 50, trajectories: 12, gap_driven_trajectories: 0}",
        "learning={max_iterations: 2, trust: {frames: 6, hop_probability_bias: 1}, threshold_floor: 0}",
        "learning={committee: {members: 2}, temperature: 1200}",
        "dynamics={trajectories: 4, duration: 10, hopping: zhu-nakamura}",
        "analysis.decay_modes.enabled=no",
    ]
    first = orm.load_node(msml("run", folder / "toy.yaml", *(f"--set={text}" for text in settings), "--detach")["pk"])
    until(lambda: len(jobs_of(first, "labels")) == 2, "the first iteration's labels")
    assert "has not ended" in msml("resume", first.pk, "--set=seed=0", succeeds=False)["error"]
    subprocess.run([SCRIPTS / "verdi", "process", "kill", str(first.pk)], capture_output=True)
    until(lambda: all(node.is_terminated for node in (first, *family_of(first))), "the kill")
    assert first.is_killed

    result = msml("resume", first.pk, "--set=learning.max_iterations=1", "-o", folder / "resumed.html")
    second = orm.load_node(result["uuid"])
    result = msml("resume", second.pk, "--set=learning.max_iterations=2", "-o", folder / "extended.html")
    third = orm.load_node(result["uuid"])

    labelled = [job for study in (first, second, third) for job in jobs_of(study, "labels") if job.is_finished_ok]
    asked = [key for job in labelled for key in job.inputs.geometries.frames()[0].keys().tolist()]
    assert len(asked) == len(set(asked)) == result["labels"] == third.outputs.dataset.size - 1
    assert set(jobs_of(first, "labels")[1].inputs.geometries.frames()[0].keys()) < set(asked)
    assert not any(family_of(study, name) for study in (second, third) for name in ("minimum", "initial_set"))
    assert [row["iteration"] for row in in_order(results_of(third)["history"])] == [1, 2]
    assert third.outputs.thresholds.pk == results_of(first)["thresholds"].pk
    assert jobs_of(third, "train main")[0].inputs.start.pk == second.outputs.model.pk
    [member], [exploration] = (jobs_of(third, label) for label in ("train auxiliary", "surface hopping"))
    assert member.inputs.start.pk == second.outputs.committee.n0000.pk and third.outputs.thresholds.read().force >= 1.5
    assert exploration.inputs.committee.n0000.pk == member.outputs.model.pk
    assert [job.inputs.settings["temperature"] for job in (exploration, *jobs_of(third, "production"))] == [1200, 0]
