"""Imports record their files, name what looks wrong, and store nothing when they are refused."""

import re
from dataclasses import replace

import pytest
from aiida import orm
from click.testing import CliRunner

from aiida_msml.cli import main
from aiida_msml.engine.formats.extxyz import write_extxyz
from aiida_msml.queries import find_datasets
from tests.engine.learned_models import water


@pytest.fixture
def refuse(msml):
    def check(cause, *arguments):
        before = orm.QueryBuilder().append(orm.Node).count()
        message = msml(*arguments, succeeds=False)["error"]
        assert re.search(cause, message), message
        assert orm.QueryBuilder().append(orm.Node).count() == before

    return check


def test_suspect_frames_are_named_and_kept_from_training(msml, refuse, reference_data):
    path = reference_data / "formats/ase_db/spainn_ch2nh2+.db"
    refuse("17 electrons", "import", "dataset", path)
    result = msml("import", "dataset", path, "--charge", 1, "--level", "suspect test")
    assert result["size"] == 89 and "Bohr" in result["read_as"][0]["units"]
    named = [(row["file"], row["where"]) for row in result["suspect_frames"]]
    assert named == [(path.name, f"row {number}") for number in range(1, 11)]
    function = orm.load_node(result["uuid"]).creator
    assert function.inputs.source.get_content("rb") == path.read_bytes()
    assert function.outputs.suspect.pk == result["files"][0]["suspect_pk"] and function.outputs.suspect.size == 10
    assert [row["frame"] for row in function.outputs.checks["suspect_frames"]] == list(range(10))
    for intermediate in (False, True):
        assert [node.size for node in find_datasets(level="suspect test", intermediate=intermediate)] == [89]


def test_the_printed_result_names_the_frames_too(code, tmp_path):
    frames = replace(water(20), level="printed")
    frames.energies[7] += 1000
    write_extxyz(tmp_path / "jump.xyz", [frames])
    done = CliRunner().invoke(main, ["import", "dataset", str(tmp_path / "jump.xyz"), "--keep-suspect"])
    assert re.search(r"size: 20.*jump.xyz +7 +line 36 +energy outlier", done.stdout, re.S), done.output


def test_a_refused_command_stores_none_of_its_files(refuse, tmp_path):
    frames = water(20)
    write_extxyz(good := tmp_path / "good.xyz", [frames])
    write_extxyz(bad := tmp_path / "bad.xyz", [replace(frames, forces=-frames.forces)])
    refuse("bad.xyz have the wrong sign", "import", "dataset", good, bad)
    refuse("wrong sign", "train", bad)
    refuse("no file or node", "label", good, "--set", "method=morse", "--guides", "nothing")
    refuse("frame", "path", "minimum", good, "--set", "reference.method=morse")
