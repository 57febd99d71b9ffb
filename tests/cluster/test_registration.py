"""What is wrong with a cluster, its code or a request is said before a study depends on it."""

import pytest
from aiida import orm

from aiida_msml import __version__
from tests.cluster.conftest import COMPUTER, msml
from tests.cluster.loopback import HOST
from tests.platform.conftest import WATER


def test_setup_checks_the_engine_in_a_job(registered, code):
    assert registered["code"] == f"msml@{COMPUTER}" and code.computer.transport_type == "core.ssh_async"
    assert registered["checked"]["aiida_msml"] == __version__ and "pyscf" in registered["checked"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [(None, "no program"), ("echo 0.0.1", "has version 0.0.1"), ("echo no python >&2; false", "no python")],
)
def test_a_computer_without_this_engine_is_not_stored(code, tmp_path, script, cause):
    engine = tmp_path / "an engine's path"
    if script:
        engine.write_text(f"#!/bin/sh\n{script}\n")
        engine.chmod(0o755)
    assert cause in msml("setup", "--computer", "other", "--host", HOST, "--engine", engine, succeeds=False)["error"]
    assert not orm.Computer.collection.find({"label": "other"})


def test_a_program_is_registered_once(code):
    first, second = (msml("setup", "--computer", COMPUTER, "--program", "cat") for _ in range(2))
    assert first["code"] == f"cat@{COMPUTER}" and first["uuid"] == second["uuid"]
    assert orm.load_code(first["uuid"]).filepath_executable.is_absolute()


def test_a_refused_check_leaves_the_computer_as_it_was(code, tmp_path):
    before = code.computer.get_workdir()
    refusal = msml("setup", "--computer", COMPUTER, "--workdir", tmp_path, "--queue=none", succeeds=False)
    assert "partition" in refusal["error"] and orm.load_computer(COMPUTER).get_workdir() == before


@pytest.mark.parametrize(("request_", "cause"), [("--queue=none", "partition"), ("--memory-gb=900", "not available")])
def test_a_request_that_slurm_refuses_submits_nothing(code, tmp_path, request_, cause):
    (tmp_path / "water.xyz").write_text(WATER)
    before = orm.QueryBuilder().append(orm.WorkChainNode).count()
    arguments = [tmp_path / "water.xyz", "--set=method=morse", "--code", code.full_label, request_]
    assert cause in msml("label", *arguments, succeeds=False)["error"]
    assert orm.QueryBuilder().append(orm.WorkChainNode).count() == before
