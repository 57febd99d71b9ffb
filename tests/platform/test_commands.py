"""The single steps, and files in and out."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from aiida import orm
from aiida.engine import run_get_node

from aiida_msml.calculations import LabelCalculation
from aiida_msml.cli.settings_text import parse_assignments, read_yaml
from aiida_msml.cli.study_file import study_builder
from aiida_msml.cli.tables import table
from aiida_msml.data_types import DatasetData
from aiida_msml.engine.formats.extxyz import read_extxyz
from aiida_msml.workchains import StudyWorkChain
from aiida_msml.workchains.lookup import find_data
from aiida_msml.workchains.protocols import PROTOCOLS
from tests.platform.conftest import EXAMPLES

METHANIMINIUM = EXAMPLES / "methaniminium.xyz"


def test_setup_can_be_repeated(msml, code):
    assert msml("setup")["uuid"] == code.uuid


def test_help_and_the_daemons_modules_load_no_heavy_library():
    def loaded(statement):
        script = f"import sys; {statement}; print(*sys.modules)"
        return set(
            subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
        )

    assert not loaded("import aiida_msml.cli") & {"aiida", "numpy", "torch"}
    daemon = "import aiida_msml.workchains as w, aiida_msml.parsers.engine; w.StudyWorkChain.settings_class.parse({})"
    assert not loaded(daemon) & {"torch", "numba", "pyscf", "matplotlib"}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_new_study_file_builds_as_it_is_and_with_its_comments_removed(msml, tmp_path, protocol):
    path = tmp_path / "study.yaml"
    written = msml("init", METHANIMINIUM, "-o", path, "--protocol", protocol, "--set", "dynamics.duration=50")
    assert written["next"].endswith("--dry-run") and "--dry-run" in path.read_text()
    settings = study_builder(read_yaml(path), tmp_path).settings.get_dict()
    assert (settings["charge"], settings["dynamics"]["duration"]) == (1, 50)
    assert settings["learning"]["trust"]["required"] == (protocol != "published")
    assert "exists" in msml("init", METHANIMINIUM, "-o", path, succeeds=False)["error"]
    lines = [
        line.replace("# ", "", 1) if line.strip("# ").split(" ")[0][-1:] == ":" else line
        for line in path.read_text().splitlines()
    ]
    path.write_text("\r\n".join(lines))
    assert "\n  time_step: " in path.read_text()
    assert study_builder(read_yaml(path), tmp_path).settings.get_dict() == settings


def test_assignments_are_nested_and_stay_text():
    assert parse_assignments(["a.B=010", "a.c=[1, x]", "d=null"]) == {"a": {"b": "010", "c": ["1", "x"]}, "d": None}


def test_export_import_train_evaluate_and_dynamics(msml, study, folder, tmp_path):
    msml("export", study.pk, tmp_path / "data.xyz")
    msml("export", study.pk, tmp_path / "data.h5")
    [original] = study.outputs.dataset.frames()
    for name in ("data.xyz", "data.h5"):
        imported = orm.load_node(msml("import", "dataset", tmp_path / name, "--label", name)["uuid"])
        np.testing.assert_equal(imported.frames()[0].arrays(), original.arrays())
        assert imported.creator.inputs.source.filename == name

    trained = msml("train", "data.xyz", "--start", study.pk, "--set", "steps=50", "--label", "tuned")
    assert orm.load_node(trained["uuid"]).base.attributes.get("errors") == pytest.approx(trained["validation_mae"])
    msml("export", "tuned", tmp_path / "model.safetensors")
    copy = msml("import", "model", tmp_path / "model.safetensors")
    msml("export", study.outputs.trust.dataset.pk, tmp_path / "trust.xyz")
    assert msml("evaluate", study.pk, tmp_path / "trust.xyz")["mae"] == pytest.approx(
        study.outputs.summary["true_mae"], rel=1e-3
    )

    settings = ["--set=trajectories=7", "--set=duration=2", "--set=time_step=0.02", "--set=hopping=landau-zener"]
    ensemble = msml("dynamics", copy["uuid"][:13], "--structure", folder / "water.xyz", *settings)
    assert (ensemble["trajectories"], ensemble["duration"]) == (7, 2)
    msml("export", ensemble["pk"], tmp_path / "populations.csv")
    rows = list(csv.DictReader((tmp_path / "populations.csv").read_text().splitlines()))
    assert len(rows) == 101 and float(rows[-1]["S1"]) == pytest.approx(ensemble["final_populations"][0][1])
    msml("report", ensemble["pk"], "-o", tmp_path / "dynamics.html")
    assert "No trust check" in (tmp_path / "dynamics.html").read_text()


def test_a_detached_job_can_be_followed_and_casscf_labels_keep_their_orbitals(msml, tmp_path):
    submitted = msml("label", METHANIMINIUM, "--set", "basis=sto-3g", "--label", "labels", "--detach")
    followed = msml("status", submitted["uuid"], "--follow")
    assert (followed["state"], followed["size"], followed["failed"]) == ("finished", 1, 0)
    assert msml("status")["processes"][0]["pk"] == submitted["pk"]
    labelled = find_data("labels", DatasetData)  # its job has that label too
    assert labelled.uuid == followed["dataset"] and labelled.frames()[0].orbitals.shape == (1, 14, 2)
    msml("export", labelled.uuid, tmp_path / "labels.extxyz")
    msml("export", labelled.uuid, tmp_path / "start.molden")
    assert "[MO]" in (tmp_path / "start.molden").read_text()
    [frames] = read_extxyz(tmp_path / "labels.extxyz")
    assert frames.level == labelled.base.attributes.get("level") and 5 < np.diff(frames.energies)[0, 0] < 15


def test_a_model_of_single_reference_labels_decays_at_a_small_gap(msml, tmp_path):
    (path := tmp_path / "h2.xyz").write_text("".join(f"2\n\nH 0 0 0\nH 0 0 0.7{digit}\n" for digit in range(6)))
    labelled = msml("label", path, "--set=method=cis", "--set=basis=sto-3g", "--cores=1")
    model = msml("train", labelled["pk"], "--set=steps=20", "--set=network.hidden=[8]", "--cores=1")
    path.write_text("2\nProperties=species:S:1:pos:R:3:velocities:R:3\nH 0 0 0 0 0 0\nH 0 0 0.73 0 0 0.001\n")
    starts = msml("import", "initial-conditions", path, "--velocity-unit=angstrom/fs")
    brief = ("--set=duration=0.1", "--set=time_step=0.05", "--cores=1")
    ensemble = msml("dynamics", model["pk"], "--initial-conditions", starts["pk"], *brief)
    assert orm.load_node(ensemble["pk"]).creator.outputs.summary["decay_gap"] == 0.2


def test_a_table_has_a_column_that_only_a_later_row_fills():
    assert table([{"trial": "a"}, {"trial": "b", "rate": 0.5}]).split() == ["trial", "rate", "a", "-", "b", "0.5"]


@pytest.mark.parametrize(
    ("mishap", "status", "reason"),
    [
        ("rm summary.json; echo 'node lost' >&2", 300, "node lost"),
        ("head -c 900 dataset.h5 > cut; mv cut dataset.h5", 301, "dataset.h5"),
    ],
)
def test_a_job_that_goes_wrong_fails_with_the_reason_and_is_not_cached(msml, code, folder, mishap, status, reason):
    geometries = orm.load_node(msml("import", "dataset", folder / "water.xyz")["uuid"])
    inputs = {"settings": {"reference": {"method": "morse"}}, "metadata": {"options": {"append_text": mishap}}}
    outputs, job = run_get_node(LabelCalculation, code=code, geometries=geometries, **inputs)
    assert job.exit_status == status and reason in job.exit_message and "dataset" not in outputs
    assert not job.base.caching.is_valid_cache
    assert json.loads(job.base.repository.get_object_content("job.json"))["settings"] == job.inputs.settings.get_dict()


def test_a_dry_run_shows_the_excitation_the_orbitals_and_the_cost_and_starts_no_study(msml, tmp_path):
    (tmp_path / "h2.xyz").write_text("2\n\nH 0 0 0\nH 0 0 0.74\n")
    (study := tmp_path / "study.yaml").write_text("structures: h2.xyz\nreference: {basis: sto-3g}\n")
    studies = orm.QueryBuilder().append(StudyWorkChain)
    before = studies.count()
    result = msml("run", study, "--dry-run", "--set=learning.max_labels=900", "--set=resources={cores: 1, jobs: 3}")
    assert studies.count() == before
    assert result["excitation_energies"] == [[pytest.approx(26.3, abs=0.1)]]  # full CI in this basis
    assert [(row["character"], round(row["occupation"], 1)) for row in result["orbitals"]] == [
        ("sigma", 1.5),
        ("sigma*", 0.5),
    ]
    budget = result["cost"][-1]
    assert budget["labels"] == 900 and budget["hours"] == pytest.approx(300 * result["seconds_per_label"] / 3600)
