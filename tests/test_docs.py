"""The site, the pages' snippets and the examples. tests/platform/test_snippets.py runs those that need a study."""

import json
import re
import runpy
import subprocess
import sys
import tomllib
from functools import reduce
from operator import getitem

import click
import numpy as np
import pytest

from aiida_msml.cli.settings_text import read_yaml
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.extxyz import read_extxyz
from aiida_msml.engine.jobs.dynamics_tasks import run_direct_dynamics
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.jobs.reference_tasks import run_minimum
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.records.frames import Frames, make_origins, write_dataset
from aiida_msml.engine.settings.jobs import JobDescription
from aiida_msml.engine.settings.reference import reference_methods
from tests.engine.molecules import CARBON_MONOXIDE, WATER
from tests.snippet_checks import check, parse_study
from tests.snippets import PAGES, ROOT, read_snippets, snippets_of

PACKAGE = ROOT / "examples" / "own_potential"


@pytest.fixture
def two_wells(tmp_path, monkeypatch):
    """Makes the example package look installed, to this process."""
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    [(group, entries)] = project["entry-points"].items()
    (metadata := tmp_path / "site" / "two_wells-1.0.dist-info").mkdir(parents=True)
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.syspath_prepend(PACKAGE)
    reference_methods.cache_clear()
    yield
    reference_methods.cache_clear()


def test_the_settings_page_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "settings_reference.py"))["page"]()
    assert (ROOT / "docs" / "settings.md").read_text() == page, "run `make docs`"


def test_the_site_builds_without_warnings_and_opens_with_the_readme(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
    assert "make demo" in (tmp_path / "index.html").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_snippets_are_valid(page, tmp_path, two_wells):
    for snippet in snippets_of(page):
        check(snippet, tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```yaml\nlearning: {max_label: 5}\n```", "no setting `learning.max_label`"),
        ("```bash\nmsml train labels \\\n  --set step=5\n```", "no setting `step`"),
        ("```bash\nmake test && msml list --every\n```", "No such option"),
        ("- Then:\n\n  ```\n  msml export study\n  ```", "Missing parameter"),
        ("    verdi archive create --node 5 study.aiida", "No such option"),
        ("| A |\n|---|\n| `msml import models` |", "No such command"),
        ("Try `msml resume STUDY --set dynamics.length=5`.", "no setting `dynamics.length`"),
        ("```bash\nmsml run examples/gone.yaml\n```", "no examples/gone.yaml"),
        ("```bash\nsbatch job.sh\n```", "nothing checks `sbatch`"),
        ("```json\n{}\n```", "nothing checks `json`"),
        ("```\nimport ase\n```", "nothing checks this text"),
        ("```python\n# From examples/own_program.py\nNOT_CONVERGED = 7\n```", "says otherwise"),
    ],
)
def test_a_wrong_or_unknown_snippet_is_refused(text, cause, tmp_path):
    [snippet] = read_snippets("page.md", text)
    with pytest.raises((AssertionError, InputError, click.UsageError), match=cause):
        check(snippet, tmp_path)


def test_the_methods_page_names_real_settings_with_their_defaults():
    groups = {"initial_set": {"composite": {}}}
    plain, opened = parse_study({}).resolved(), parse_study({"learning": groups}).resolved()
    rows = [line.split("|")[1:-1] for line in (ROOT / "docs" / "methods.md").read_text().splitlines()]
    compared = 0
    for _, names, _, defaults in filter(None, rows):
        paths = [name.split(".") for name in re.findall("`(.*?)`", names) if not name.startswith("msml ")]
        values = [reduce(getitem, path, opened if "composite" in path[:-1] else plain) for path in paths]
        if stated := re.findall("`(.*?)`", defaults):
            assert list(map(json.loads, stated)) == values, names
            compared += len(values)
    assert compared > 50


@pytest.mark.parametrize("file", sorted(ROOT.glob("examples/**/*.yaml")), ids=lambda file: file.name)
def test_an_examples_study_file_is_valid(file, two_wells):
    study = parse_study(read_yaml(file))
    assert all((file.parent / name).is_file() for name in study.structures)


def test_the_example_potential_keeps_the_contract(two_wells):
    reference = parse_study(read_yaml(PACKAGE / "study.yaml")).reference
    potential = reference.build(CARBON_MONOXIDE, Runtime())
    potential.include(["couplings"])
    direction, step = np.array([[0, 0, 0], [0.6, 0, 0.8]]), 1e-5
    lengths = np.array([1.1, 1.355, 2.5])  # the wells cross at the second
    positions = lengths[:, None, None] * direction
    found = potential.evaluate(positions[:2], np.array([[1], [0]]))
    ahead, behind = (potential.evaluate_states(positions[:2] + sign * step * direction, []) for sign in (1, -1))
    slopes = (ahead.energies - behind.energies) / (2 * step)
    assert (found.gradients[:, 0] * direction).sum(axis=(1, 2)) == pytest.approx([slopes[0, 1], slopes[1, 0]])
    # At the crossing, the coupling is half the difference of the wells' slopes.
    assert np.linalg.norm(found.couplings[1, 0], axis=1) == pytest.approx([6, 6])

    good, bad = label(potential, Frames.unlabelled(CARBON_MONOXIDE, positions, make_origins(3, "wigner")), 2)
    assert len(good) == 2 and list(bad.failure_reasons()) == ["bond too long"]
    with pytest.raises(InputError, match="diatomic"):
        reference.check(WATER)


def test_the_example_study_finds_its_minimum_and_its_trajectories_hop(two_wells, tmp_path):
    study = parse_study(read_yaml(PACKAGE / "study.yaml"))

    def job(task, settings, **files):
        return Job(JobDescription(task=task, settings=settings, files=files), tmp_path)

    write_dataset(tmp_path / "start.h5", read_extxyz(PACKAGE / study.structures[0]))
    minimum = run_minimum(job("minimum", study.minimum().resolved(), structure=["start.h5"]))
    assert minimum["excitation_energies"] == pytest.approx([2.7], abs=0.05)
    settings = {**study.dynamics.resolved(), "trajectories": 20, "reference": study.reference.resolved()}
    run_direct_dynamics(job("direct_dynamics", settings, modes=["modes.h5"]))
    with open_ensemble(tmp_path / "ensemble.h5") as ensemble:
        assert set(ensemble.states[:, -1]) == {0, 1}
