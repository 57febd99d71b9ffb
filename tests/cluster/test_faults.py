"""Faults, made for real. The jobs of the single faults run beside the study, since they mostly wait."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import yaml
from aiida import orm
from aiida.engine import submit
from aiida.engine.daemon.client import get_daemon_client

from aiida_msml.cli.daemon import daemon_is_alive, ensure_daemon
from aiida_msml.data_types import DatasetData, read_structure
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.settings.jobs import SAVED_FILE
from aiida_msml.workchains import LabelWorkChain, Resources, StudyWorkChain
from aiida_msml.workchains.lookup import family_of
from tests.cluster.conftest import COMPUTER, msml, verdi
from tests.engine.molecules import water_modes
from tests.platform.conftest import EXAMPLES, SCRIPTS, jobs_of
from tests.waiting import kill_all, until, with_children

WATER = "3\n\nO 0 0 0\nH 0.6 0.76 0\nH 0.6 -0.76 0\n"
REFERENCE = {"method": "cis", "basis": "6-31g"}
STUDY = {
    "reference": REFERENCE,
    "training": {"network": {"hidden": [16]}},
    "dynamics": {"trajectories": 10, "duration": 3},
    "analysis": {"decay_modes": {"enabled": False}},
    "learning": {
        "initial_set": {"max_points": 40, "step": 20},
        "training_steps": 200,
        "threshold_floor": 0,
        "trajectories": 16,
        "gap_driven_trajectories": 0,
        "trust": {"frames": 6, "energy_mae": 1e-9},
        "max_iterations": 2,
    },
}
SCRIPT = """
from aiida import orm
from aiida.engine import submit
from aiida_msml.data_types import read_structure
from aiida_msml.workchains import StudyWorkChain

builder = StudyWorkChain.get_builder_from_protocol(
    orm.load_code({code!r}), read_structure({structure!r}), overrides={settings!r},
    resources={{"hours": 1, "labelling": {{"jobs": 2, "queue": "cpu"}}, "dynamics": {{"clean": True}}}},
)
builder.labelling.options["append_text"] = {after_labels!r}
builder.metadata.label = 'water\\'s "study"'
print("Submitted", submit(builder).pk)
"""


def folder_of(job):
    return Path(job.get_remote_workdir() or "/nowhere")


def freeze_once_saved(process):
    """Hold a label job still once it has some labels, so that it is sure to be in mid-run when the fault comes."""

    def saving():
        return next((job for job in jobs_of(process, "labels") if (folder_of(job) / SAVED_FILE).exists()), None)

    job = until(saving, "the first label")
    for engine in psutil.process_iter(["cwd", "cmdline"]):
        if engine.info["cwd"] == str(folder_of(job)) and "job.json" in engine.info["cmdline"]:
            engine.suspend()
    return job


def kill_daemon():
    kill_all(with_children(get_daemon_client().get_daemon_pid()))


def submit_labels(code, count, **resources):
    modes = water_modes()
    bent = np.array([[0, 0, 0], [0.6, 0.76, 0], [0.6, -0.76, 0]])
    positions = bent + np.random.default_rng(count).normal(0, 0.03, (count, 3, 3))
    frames = Frames.unlabelled(modes.molecule, positions, make_origins(count, "test"))
    builder = LabelWorkChain.get_builder()
    builder.update(geometries=DatasetData.from_frames([frames]), settings={"reference": REFERENCE})
    return submit(Resources.parse({"code": code.uuid, **resources}).apply(builder))


def finished(process):
    until(lambda: process.is_terminated, f"process {process.pk}", every=0.5)
    return process


def assert_labelled_once(process):
    [wanted], [labelled] = process.inputs.geometries.frames(), process.outputs.dataset.frames()
    assert labelled.keys().tolist() == wanted.keys().tolist()


@pytest.fixture(scope="module")
def hanging(code):
    """Slurm ends this job after a minute, of which the engine knows nothing."""
    process = submit_labels(code, 30, directives=["--time=1"])
    freeze_once_saved(process)
    return process


@pytest.fixture(scope="module")
def study(cluster, code, hanging, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a user's folder")
    (folder / "water.xyz").write_text(WATER)
    flag = cluster.folder / "cut-the-next-output"
    script = SCRIPT.format(
        code=code.full_label,
        structure=str(folder / "water.xyz"),
        settings=STUDY,
        after_labels=f"if rm {flag} 2> /dev/null; then truncate --size=-100 dataset.h5; fi",
    )
    (folder / "submit.py").write_text(script)
    study = orm.load_node(int(re.search(r"Submitted (\d+)", verdi("run", folder / "submit.py"))[1]))

    def reached(label, count=1):
        until(lambda: study.is_terminated or len(family_of(study, label)) >= count, label, every=0.01)
        assert not study.is_terminated, study.exit_message

    cluster.run("scancel", freeze_once_saved(study).get_job_id())
    kill_daemon()
    ensure_daemon()

    reached("train_main")  # at once, so that the step is cut off between its two submissions
    kill_daemon()
    terminal, inside = pty.openpty()
    command = ["setsid", "--ctty", "--wait", SCRIPTS / "msml", "resume", str(study.pk)]
    follower = subprocess.Popen(command, stdin=inside, stdout=inside, stderr=inside)
    os.close(inside)
    shown = b""
    while b"Following" not in shown:
        shown += os.read(terminal, 4096)
    os.close(terminal)
    assert follower.wait(60) != 0 and daemon_is_alive()

    until(lambda: any(job.get_job_id() for job in jobs_of(study, "surface hopping")), "trajectories")
    kill_daemon()
    ensure_daemon()

    flag.touch()
    reached("labels", 3)
    cluster.kill("sshd")
    until(lambda: any(job.paused for job in family_of(study)), "a job to pause", every=0.5)
    assert "is paused" in msml("status", study.pk, "--follow", succeeds=False)["error"]
    time.sleep(5)  # until the other jobs have paused too
    cluster.start_ssh()
    msml("resume", study.pk, "-o", folder / "report.html")
    return study


def test_a_study_outlives_every_fault(study):
    assert study.exit_status == 410 and study.outputs.summary["iterations"] == 2
    assert study.outputs.ensemble.base.attributes.get("trajectories") == 10
    jobs = [job for job in family_of(study) if isinstance(job, orm.CalcJobNode) and job.get_job_id()]
    assert {job.computer.scheduler_type for job in jobs} == {"core.slurm"}
    assert sorted(job.exit_status for job in jobs if job.exit_status) == [300, 301]
    assert not any(job.base.caching.is_valid_cache for job in jobs if job.exit_status)
    assert [job.label for job in jobs if job.label.startswith("check")] == ["check training"]


def test_no_label_is_lost_or_counted_twice(study):
    labelled = [job for job in jobs_of(study, "labels") if job.is_finished_ok]
    asked = np.concatenate([block.keys() for job in labelled for block in job.inputs.geometries.frames()])
    outputs = study.outputs
    kept = np.concatenate([block.keys() for node in (outputs.dataset, outputs.failed) for block in node.frames()])
    assert sorted(kept) == sorted([*asked, *outputs.minima.frames()[0].keys()])
    assert len(set(asked)) == len(asked) == outputs.summary["labels"] > 46
    cancelled, cut = (job for job in labelled if "parent_folder" in job.inputs)
    assert 0 < cancelled.outputs.summary["recalled"] < cancelled.inputs.geometries.size
    assert cut.outputs.summary["recalled"] == cut.inputs.geometries.size
    assert len([job for job in jobs_of(study, "train main") if job.get_job_id()]) == 2


def test_only_the_stage_that_asked_for_it_is_cleaned(study):
    assert not any(folder_of(job).exists() for job in jobs_of(study, "surface hopping") if job.is_finished_ok)
    assert folder_of(jobs_of(study, "labels")[0]).exists()


def test_labels_outlast_the_wall_time(study, hanging):
    first, second = jobs_of(finished(hanging), "labels")
    assert first.exit_status == 120 and second.outputs.summary["recalled"] > 0
    assert_labelled_once(hanging)


def test_a_job_that_slurm_kills_for_its_memory_gets_more(code):
    process = finished(submit_labels(code, 40, memory_gb=0.1))
    jobs = jobs_of(process, "labels")
    assert jobs[0].exit_status == 110 and jobs[1].get_option("max_memory_kb") == 2 * jobs[0].get_option("max_memory_kb")
    assert_labelled_once(process)


def test_a_users_program_labels_on_the_cluster(code, tmp_path):
    (tmp_path / "water.xyz").write_text(WATER)
    program = msml("setup", "--computer", COMPUTER, "--program", sys.executable, "--code", "my program")["code"]
    settings = yaml.safe_load((EXAMPLES / "own_program.yaml").read_text())["reference"]
    with contextlib.chdir(EXAMPLES):
        options = [f"--set={name}={json.dumps(value)}" for name, value in settings.items()]
        result = msml("label", tmp_path / "water.xyz", "--code", program, *options)
    assert (result["size"], result["failed"]) == (1, 0)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_study_that_gets_no_gpu_stops_before_its_first_label(code, tmp_path):
    (tmp_path / "water.xyz").write_text(WATER)
    resources = {"training": {"gpus": 1, "queue": "gpu"}, "dynamics": {"code": "msml@localhost"}}
    structure = read_structure(tmp_path / "water.xyz")
    study = finished(
        submit(StudyWorkChain.get_builder_from_protocol(code, structure, "fast", STUDY, resources=resources))
    )
    [job] = (node for node in family_of(study) if isinstance(node, orm.CalcJobNode))
    assert "finds no GPU" in study.exit_message
    assert "#SBATCH --gres=gpu:1" in job.base.repository.get_object_content("_aiidasubmit.sh")
