"""A PostgreSQL profile whose daemon reaches Slurm over SSH."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from aiida import load_profile, orm
from aiida.manage import get_manager
from aiida.manage.configuration import reset_config
from aiida.manage.configuration.settings import AiiDAConfigDir

from tests.cluster.loopback import ADDRESS, HOST, Cluster, missing_packages
from tests.platform.conftest import SCRIPTS, call, stop_daemon
from tests.services import require

PROFILE = "cluster"
COMPUTER = "the lab's cluster"


def verdi(*arguments):
    done = subprocess.run([SCRIPTS / "verdi", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_aiida_path():
    get_manager().unload_profile()
    AiiDAConfigDir.set()
    reset_config()


def msml(*arguments, **options):
    return call(*arguments, "--profile", PROFILE, **options)


@pytest.fixture(scope="package")
def cluster():
    missing = missing_packages()
    require(not missing, f"the test cluster needs Debian's {', '.join(missing)}")
    # pytest's own folders are too deep for a socket's name, and closed to the database's user.
    with tempfile.TemporaryDirectory(prefix="msml-") as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder).chmod(0o755)
        cluster = Cluster(Path(folder))
        try:
            cluster.start()
            patch.setenv("HOME", str(cluster.home))
            patch.setenv("AIIDA_PATH", folder)
            yield cluster
        finally:
            cluster.stop()
    read_aiida_path()


@pytest.fixture(scope="package")
def registered(cluster):
    """What `msml setup` said of the cluster's code."""
    database = {"hostname": ADDRESS, "port": cluster.database_port, "name": "postgres", "username": "postgres"}
    verdi(
        *("profile", "setup", "core.psql_dos", "--non-interactive", "--profile-name", PROFILE, "--broker=core.zeromq"),
        *("--email=aiida@localhost", "--database-password=none", f"--repository-uri=file://{cluster.folder}/files"),
        *(f"--database-{name}={value}" for name, value in database.items()),
    )
    # Two attempts, so that a short absence of the cluster pauses jobs as one of hours would.
    for option, value in (("transport.task_retry_initial_interval", 2), ("transport.task_maximum_attempts", 2)):
        verdi("config", "set", option, value)
    read_aiida_path()
    load_profile(PROFILE)
    where = ["--computer", COMPUTER, "--host", HOST, "--workdir", cluster.folder / 'Jo\'s "scratch" $HOME', "--poll", 1]
    try:
        yield msml("setup", *where, "--prepend", f"PATH={SCRIPTS}:$PATH")
    finally:
        stop_daemon()
        get_manager().unload_profile()


@pytest.fixture(scope="package")
def code(registered):
    code = orm.load_code(registered["uuid"])
    code.computer.configure(safe_interval=0, use_login_shell=False)  # this machine's login scripts may be slow
    return code
