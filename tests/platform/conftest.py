"""A real profile and daemon, made by `msml setup` in the private folder that tests/conftest.py names."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from aiida import load_profile, orm
from aiida.engine.daemon.client import get_daemon_client
from aiida.manage.configuration import reset_config
from click.testing import CliRunner

from aiida_msml.cli import main
from aiida_msml.workchains.lookup import family_of
from tests.waiting import kill_all, with_children

SCRIPTS = Path(sys.executable).parent
EXAMPLES = Path(__file__).parents[2] / "examples"
WATER = "3\nwater\nO 0 0 0\nH 0.92 0.33 0\nH 0.92 -0.33 0\n"
TOY_STUDY = {
    "structures": "water.xyz",
    "reference": {"method": "morse", "coupling": 0.15},
    "masses": {1: 12, 2: 12},  # heavy atoms stay in a small region, which is soon learned
    "training": {"network": {"hidden": [32, 32]}},
    "dynamics": {"trajectories": 100, "duration": 25, "stop_after_ground_state": 2},
    "analysis": {"decay_modes": {"frames": 500, "resamples": 3}},
    "learning": {
        "initial_set": {"step": 20, "max_points": 60, "training_steps": 20},
        "training_steps": 600,
        "trajectories": 60,
        "gap_driven_trajectories": 20,
        "gap_driven_duration": 4,
        "points_per_iteration": 80,
        "trust": {"frames": 30, "energy_mae": 0.05},
        "stability": {"trajectories": 100},
        "max_iterations": 15,
    },
}


def call(*arguments, succeeds=True):
    """Run `msml ... --json` in this process, and give its JSON."""
    done = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert (done.exit_code == 0) == succeeds, done.output
    return json.loads(done.stdout)


def jobs_of(process, label):
    return sorted(family_of(process, filters={"label": label}), key=lambda job: job.pk)


def stop_daemon():
    if pid := get_daemon_client().get_daemon_pid():
        processes = with_children(pid)
        subprocess.run([SCRIPTS / "verdi", "daemon", "stop"], capture_output=True)
        # A worker that is stopped in the middle of a kill can hang on.
        kill_all(psutil.wait_procs(processes, timeout=5)[1])


@pytest.fixture(scope="session")
def code():
    done = subprocess.run([SCRIPTS / "msml", "setup", "--json"], capture_output=True, text=True, check=True)
    reset_config()
    load_profile()
    yield orm.load_code(json.loads(done.stdout)["uuid"])
    stop_daemon()


@pytest.fixture(scope="session")
def msml(code):
    return call


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "a folder's name"
    folder.mkdir()
    (folder / "water.xyz").write_text(WATER)
    (folder / "toy.yaml").write_text(yaml.safe_dump(TOY_STUDY))
    return folder


@pytest.fixture(scope="session")
def result(msml, folder):
    """One whole study on the Morse potential, under the daemon."""
    return msml("run", folder / "toy.yaml", "--label", "toy <b>study</b>")


@pytest.fixture(scope="session")
def study(result):
    return orm.load_node(result["uuid"])
