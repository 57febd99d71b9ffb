"""What a user's resources become in a job's options."""

import subprocess

import pytest
from aiida import orm

from aiida_msml.calculations.base import cores_in
from aiida_msml.engine.errors import InputError
from aiida_msml.workchains import Resources, StudyWorkChain
from tests.platform.conftest import SCRIPTS


@pytest.fixture(scope="module")
def remote(code):
    """No test here submits to it."""
    computer = orm.Computer("paper cluster", "localhost", "", "core.local", "core.slurm", "/unused").store()
    computer.set_default_mpiprocs_per_machine(16)
    return orm.InstalledCode(computer=computer, filepath_executable="/unused", label="engine").store().full_label


def stages(*layers):
    builder = StudyWorkChain.get_builder()
    for layer in layers:
        Resources.parse(layer).apply(builder)
    return [dict(builder[stage]) for stage in ("labelling", "training", "dynamics")]


def test_each_stage_has_the_shared_resources_under_its_own(remote):
    shared = {"code": remote, "account": "chem", "queue": "long", "hours": 2, "gpus": 1, "directives": ["--qos=x"]}
    own = {"labelling": {"jobs": 8}, "training": {"queue": "gpu", "cores": 4}}
    labelling, training, dynamics = stages({**shared, **own, "dynamics": {"code": "msml@localhost", "device": "cpu"}})
    assert (labelling["jobs"], cores_in(labelling["options"]), labelling["options"]["queue_name"]) == (8, 16, "long")
    assert (
        labelling["options"]["custom_scheduler_commands"] == "#SBATCH --qos=x" and "device" not in labelling["options"]
    )
    options = training["options"]
    assert (options["device"], options["queue_name"], options["account"], cores_in(options)) == (
        "cuda",
        "gpu",
        "chem",
        4,
    )
    assert options["custom_scheduler_commands"] == "#SBATCH --gres=gpu:1\n#SBATCH --qos=x"
    assert dynamics["options"]["max_wallclock_seconds"] == 7200 and "account" not in dynamics["options"]


def test_later_resources_change_only_what_they_name(remote):
    first = {"code": remote, "queue": "long", "jobs": 3, "gpus": 1}
    _, training, _ = stages(first, {"hours": 5})
    assert training["jobs"] == 3 and training["options"]["max_wallclock_seconds"] == 18000
    assert (training["options"]["queue_name"], training["options"]["device"]) == ("long", "cuda")
    _, training, _ = stages(first, {"gpus": 0})
    assert (training["options"]["custom_scheduler_commands"], training["options"]["device"]) == ("", "cpu")
    _, training, _ = stages(first, {"code": "msml@localhost"})
    assert "queue_name" not in training["options"] and "device" not in training["options"]


@pytest.mark.parametrize(
    ("resources", "cause"),
    [
        ({"queue": "a\nrm -r x"}, "one word"),
        ({"account": "a b"}, "one word"),
        ({"directives": ["--qos=a\ntouch x"]}, "one line"),
        ({"directives": ["touch x"]}, "one option"),
        ({"jobs": 51}, "50"),
        ({"gpus": 1, "device": "cpu"}, "leave out one"),
        ({"code": "msml@localhost", "queue": "long"}, "without a queue"),
        ({"training": {"code": "none@nowhere"}}, "no single code"),
        ({"labeling": {"jobs": 2}}, "labelling"),
    ],
)
def test_bad_resources_are_refused(remote, resources, cause):
    with pytest.raises(InputError, match=cause):
        stages({"code": remote, **resources})


def test_options_that_no_job_could_have_are_refused_with_the_workchain(code):
    builder = StudyWorkChain.get_builder()
    builder.training.options = {"max_wallclock_seconds": 60}
    for options in ({"max_walclock_seconds": 60}, {"max_wallclock_seconds": "1 h"}, {"device": "gpu"}):
        with pytest.raises(ValueError, match="No job can have"):
            builder.training.options = options


def test_a_program_is_registered_from_a_new_process_and_cannot_train(msml, folder):
    done = subprocess.run([SCRIPTS / "msml", "setup", "--program=false", "--code=Jo's"], capture_output=True, text=True)
    assert "code: Jo's@localhost" in done.stdout, done.stderr
    refusal = msml("run", folder / "toy.yaml", "--set=resources.training.code=Jo's@localhost", succeeds=False)
    assert "not the engine" in refusal["error"]
