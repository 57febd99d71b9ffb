"""Runs the pages' Python blocks and quick commands on the toy study, each page in a folder of its own."""

import shutil

import ase.io
import pytest
from aiida import orm
from click.testing import CliRunner

from aiida_msml.cli import main
from aiida_msml.data_types import DatasetData
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.workchains.lookup import family_of
from tests.platform.conftest import EXAMPLES
from tests.platform.test_dataset_parts import block
from tests.snippets import PAGES, snippets_of

QUICK = ("init", "list", "lineage", "status", "export")
STUDIES = ("STUDY", "DATASET", "methaniminium", "on-hpc")
ENSEMBLES = ("ENSEMBLE", "warm", "sharc-run")


def is_quick(words):
    """The toy study has no orbitals to export."""
    return words[0] == "msml" and words[1] in QUICK and not words[-1].endswith(".molden")


def runnable(page):
    snippets = [snippet for snippet in snippets_of(page) if snippet.kind in ("python", "bash")]
    return [snippet for snippet in snippets if snippet.kind == "python" or any(map(is_quick, snippet.commands()))]


def check_in_place_of_submit(builder):
    inputs, process = builder._inputs(prune=True), builder.process_class
    assert process.spec().inputs.validate(process.spec().inputs.pre_process(inputs)) is None
    process.check_inputs(builder)
    return orm.WorkChainNode()


@pytest.fixture(scope="module")
def files(msml, study, tmp_path_factory):
    """The files and nodes that the pages take for granted. No job goes to the computer."""
    folder = tmp_path_factory.mktemp("snippets")
    msml("export", study.pk, folder / "model.safetensors")
    msml("export", study.pk, folder / "labels.extxyz")
    for name in ("molecule.xyz", "start.xyz", "odd.xyz"):
        ase.io.write(folder / name, ase.io.read(folder / "labels.extxyz", 0), format="xyz")
    shutil.copytree(EXAMPLES, folder / "examples")
    computer = orm.Computer("hpc", "localhost", "", "core.local", "core.slurm", "/unused").store()
    orm.InstalledCode(computer=computer, filepath_executable="/unused", label="msml").store()
    molecules = Molecule((6,) * 6 + (1,) * 6), Molecule((6,) * 12 + (1,) * 10 + (7,) * 2)
    DatasetData.from_frames([block(2, molecule, level="SA2-CASSCF(6,6)/6-31G*") for molecule in molecules]).store()
    return folder


@pytest.fixture
def follow(study, code, files, tmp_path, monkeypatch):
    """Follows a page, and gives the names that its Python blocks have set."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "page"))
    monkeypatch.setattr("aiida.engine.submit", check_in_place_of_submit)
    model, dataset = study.outputs.model, study.outputs.dataset
    other_words = {
        **dict.fromkeys(STUDIES, study.pk),
        **dict.fromkeys(ENSEMBLES, study.outputs.ensemble.pk),
        "1200": dataset.size - 1,  # a frame
    }
    other_code = {'label="methaniminium"': f"pk={study.pk}", "steps=2000": "steps=5"}

    def follow(page):
        names = {"study": study, "code": code, "model": model}
        names["dataset"] = DatasetData.from_frames([dataset.frames()[0][:1]])
        for snippet in runnable(page):
            if snippet.kind == "python":
                text = snippet.text
                for old, new in other_code.items():
                    text = text.replace(old, new)
                exec(compile("\n" * snippet.line + text, page, "exec"), names)
                continue
            for words in filter(is_quick, snippet.commands()):
                arguments = [str(other_words.get(word, word)) for word in words[1:]]
                done = CliRunner().invoke(main, arguments, catch_exceptions=False)
                assert done.exit_code == 0, f"{snippet}: {' '.join(words)}\n{done.output}"
        return names

    return follow


def queries_find_the_study(names, study):
    model, dataset = study.outputs.model, study.outputs.dataset
    [production] = [
        job for job in family_of(study, filters={"label": "production"}) if isinstance(job, orm.CalcJobNode)
    ]
    assert dataset.pk in {node.pk for node in names["datasets"]} & set(names["with_water"])
    assert model.pk in {node.pk for node in names["models"]} and names["best"] and names["cost"] > 0
    assert production.outputs.ensemble.pk in dict(names["runs"]) and names["origin"]["reason"] == "minimum"
    assert {node.pk for node in names["ancestors"]} < names["upstream"]


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_a_page_can_be_followed(page, follow, study):
    names = follow(page)
    if page.name == "queries.md":
        queries_find_the_study(names, study)
