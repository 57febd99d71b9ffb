"""Merged datasets and rebuilt models, also from archives."""

import json
import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from aiida import orm
from aiida.engine import run_get_node
from aiida.manage.caching import enable_caching
from aiida.tools.archive import import_archive

from aiida_msml import __version__
from aiida_msml.calculations.rebuilding import compare_training, sum_up_rebuild, traces_of
from aiida_msml.data_types import DatasetData
from aiida_msml.engine.formats.extxyz import write_extxyz
from aiida_msml.engine.records.frames import write_dataset
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.merging import merge
from aiida_msml.workchains.lookup import family_of, find_node
from aiida_msml.workchains.rebuild import RebuildWorkChain, jobs_behind
from tests.engine.test_merging import labelled
from tests.platform.conftest import SCRIPTS

ARCHIVES = sorted((Path(__file__).parents[1] / "archives").glob("*.aiida"))
# Molecules that no other test stores, so that queries find these tests' datasets only.
SULFANE, SELANE, SILYLENE = (Molecule((number, 1, 1)) for number in (16, 34, 14))


def stored(*blocks):
    return DatasetData.from_frames(blocks).store()


def files_of(dataset):
    return [dataset.base.repository.get_object(name).key for name in dataset.filenames]


def content_of(model):
    with model.stream() as stream:
        return stream.read()


def test_a_merge_drops_an_exported_copy_and_stores_unchanged_parts_once(msml, tmp_path):
    first = stored(labelled(range(6), molecule=SILYLENE))
    second = stored(labelled(range(4, 9), molecule=SILYLENE), labelled(range(3), "B", 3))
    write_extxyz(tmp_path / "copy.xyz", first.frames())
    result = msml("merge", first.pk, second.uuid, tmp_path / "copy.xyz", "--label", "silylene & water")
    assert (result["size"], result["duplicates"], result["states"]) == (12, 8, 3)
    dataset = find_node("silylene & water")
    assert files_of(dataset)[0] == files_of(first)[0] and len(files_of(dataset)) == 2
    silylene, _ = dataset.frames()
    expected = labelled(range(9), molecule=SILYLENE)
    assert (silylene.keys() == expected.keys()).all() and (silylene.origins == expected.origins).all()
    assert result["sources"][:2] == [first.pk, second.pk] and dataset.creator.inputs.named_0001.pk == second.pk


def test_a_query_takes_only_the_labels_that_it_asks_for_and_a_refusal_stores_nothing(msml, tmp_path):
    waiting = labelled(range(20, 24), molecule=SULFANE)
    waiting = replace(waiting, energies=waiting.energies * np.nan, forces=waiting.forces * np.nan)
    stored(labelled(range(8), molecule=SULFANE), labelled(range(5), molecule=SELANE), waiting)
    stored(labelled(range(5, 12), "B", molecule=SULFANE, shift=-40))
    stored(labelled(range(12, 20), "model", molecule=SULFANE))  # as a training job's predictions
    nodes = orm.QueryBuilder().append(DatasetData).count()
    assert "H2S comes at the levels `A`, `B`," in msml("merge", "--formula", "SH2", succeeds=False)["error"]
    assert "No dataset has labels" in msml("merge", "--formula", "H2S", "--states", 5, succeeds=False)["error"]
    write_dataset(other := tmp_path / "other.h5", [labelled(range(5), "C", molecule=SULFANE)])
    assert "`C`" in msml("merge", other, "--formula", "SH2", succeeds=False)["error"]
    assert "nothing to merge" in msml("merge", succeeds=False)["error"]
    assert orm.QueryBuilder().append(DatasetData).count() == nodes

    result = msml("merge", "--formula", "SH2", "--shift-to", "A")
    assert (result["size"], result["formula"], result["level"]) == (12, "H2S", "A + shifted B")
    assert result["shifts"][0]["offset"] == pytest.approx(40) and result["unlabelled"] == 4
    both = merge(formula=["H2S", "H2Se"], level="A")
    assert [(row["formula"], row["frames"]) for row in both.report["systems"]] == [("H2S", 8), ("H2Se", 5)]


def test_an_exported_study_gives_the_same_weights_and_report_in_an_empty_profile(study, result, tmp_path):
    environment = {**os.environ, "AIIDA_PATH": str(tmp_path)}

    def elsewhere(program, *arguments):
        done = subprocess.run([SCRIPTS / program, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    archive, page = tmp_path / "study.aiida", tmp_path / "report.html"
    subprocess.run([SCRIPTS / "verdi", "archive", "create", "-N", study.uuid, "--", archive], check=True)
    with ExitStack() as afterwards:
        for job in family_of(study):
            if isinstance(job, orm.CalcJobNode) and (folder := Path(job.get_remote_workdir())).exists():
                afterwards.callback(folder.rename(tmp_path / job.uuid).rename, folder)
        afterwards.callback(subprocess.run, [SCRIPTS / "verdi", "daemon", "stop"], env=environment)
        elsewhere("msml", "setup")
        elsewhere("verdi", "archive", "import", archive)
        rebuilt = json.loads(elsewhere("msml", "rebuild", study.uuid, "--json"))
        elsewhere("msml", "report", study.uuid, "-o", page)
    assert rebuilt["identical"] and rebuilt["environment"] == rebuilt["settings"] == []
    assert rebuilt["uuid"] != rebuilt["original"] == study.outputs.model.uuid
    assert rebuilt["weights"]["max"] == rebuilt["validation"]["max"]["force"] == 0
    assert page.read_text() == Path(result["report"]).read_text()


@pytest.fixture(scope="module")
def old_studies(code):
    for archive in ARCHIVES:
        import_archive(archive)
    return [find_node(archive.stem) for archive in ARCHIVES]


@pytest.fixture(scope="module")
def rebuilds(msml, old_studies):
    return [msml("rebuild", study.pk, "--chain") for study in old_studies]


def test_the_archives_of_earlier_versions_give_reports(msml, old_studies, tmp_path):
    assert old_studies
    for study in old_studies:
        page = Path(msml("report", study.pk, "-o", tmp_path / f"{study.pk}.html")["report"]).read_text()
        assert all(f'<h2 id="{section}"' in page for section in ("trust", "populations", "convergence"))


def test_their_chains_of_warm_starts_are_rebuilt_closely_on_any_cpu(old_studies, rebuilds):
    for study, result in zip(old_studies, rebuilds, strict=True):
        assert result["jobs"] == 2 and result["weights"]["relative"] < 1e-3
        assert result["validation"]["max"]["energy"] < 0.005 and result["validation"]["max"]["force"] < 0.02
        assert result["engine"] == {"original": study.label.removeprefix("study-"), "rebuilt": __version__}
        assert "host" in [difference["name"] for difference in result["environment"]]
        originals, rebuilt = (jobs_behind(find_node(result[key]), chain=True) for key in ("original", "uuid"))
        assert len(rebuilt) == 2 and not {job.pk for job in rebuilt} & {job.pk for job in originals}


def test_a_rebuild_passes_by_the_cache(rebuilds):
    original = find_node(rebuilds[0]["uuid"])
    with enable_caching():
        outputs = run_get_node(RebuildWorkChain.get_builder_for(original)).result
    cache = outputs["model"].creator.base.caching
    assert cache.get_hash() == original.creator.base.caching.get_hash() and not cache.is_created_from_cache
    assert outputs["comparison"]["identical"] and content_of(outputs["model"]) == content_of(original)


def test_a_model_that_differs_and_another_engine_are_reported(old_studies):
    first, second = map(traces_of, jobs_behind(old_studies[0].outputs.model, chain=True))
    same = compare_training(original=first, rebuilt=first)
    other = compare_training(original=first, rebuilt={**second, "engine_version": orm.Str("9.9")})
    result = sum_up_rebuild(n0=same, n1=other)
    assert not result["identical"] and result["first_different"] == 2 and result["weights"]["relative"] > 0.01
    assert result["validation"]["max"]["energy"] >= result["validation"]["mean"]["energy"] > 0
    assert "NOT identical" in result["message"] and "Today's engine, 9.9, trained it" in result["message"]


def test_an_imported_model_is_refused_but_starts_a_chain_also_of_a_restarted_job(msml, old_studies, tmp_path):
    msml("export", old_studies[0].pk, tmp_path / "model.safetensors")
    (link := tmp_path / "model.safetensors").symlink_to(link.rename(tmp_path / "blob"))  # as a data store keeps it
    imported = msml("import", "model", link)["pk"]
    assert "was imported" in msml("rebuild", imported, succeeds=False)["error"]

    # A step multiplies the weights by 1 - rate x decay, which falls far below -1 until the restart lowers the rate.
    settings = ("--set=steps=60", "--set=optimiser={kind: adamw, rate: 0.01, weight_decay: 2500}", "--cores=3")
    original = find_node(msml("train", old_studies[0].pk, "--start", imported, *settings)["pk"])
    assert "parent_folder" in original.creator.inputs
    result = msml("rebuild", original.pk, "--chain")
    job = find_node(result["pk"]).creator
    assert result["identical"] and result["jobs"] == 1 and job.inputs.start.pk == imported
    assert "parent_folder" not in job.inputs and job.inputs.settings["optimiser"]["rate"] == pytest.approx(0.003)
    assert job.outputs.summary["environment"]["cores"] == 3
