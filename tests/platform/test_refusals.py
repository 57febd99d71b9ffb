"""Bad input is refused in one sentence, and nothing is submitted."""

import re

import pytest
from aiida import orm

from tests.platform.conftest import EXAMPLES, WATER


@pytest.fixture
def refuse(msml):
    def submitted():
        return orm.QueryBuilder().append((orm.CalcJobNode, orm.WorkChainNode)).count()

    def check(cause, *arguments):
        before = submitted()
        message = msml(*arguments, succeeds=False)["error"]
        assert re.search(cause, message) and "\n" not in message and not re.search(r"\. [A-Z]", message), message
        assert submitted() == before

    return check


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("dynamics.trajectorys=5", "no setting `dynamics.trajectorys`: did you mean `trajectories`"),
        ("reference.activespace.electrons=4", "did you mean `active_space`"),
        ("structure=a.xyz", "did you mean `structures`"),
        ("reference.method=cassf", "did you mean `casscf`"),
        ("protocol=publised", "did you mean `published`"),
        ("dynamics.duration=100 fs", "`dynamics.duration` cannot be '100 fs'"),
        ("dynamics.time_step=0,5", "`dynamics.time_step` cannot be '0,5'"),
        ("dynamics.trajectories=-1", "greater than or equal to 1"),
        ("dynamics=5", "group of settings"),
        ("dynamics={trajectories: 1000000, duration: 1e6}", "over the limit"),
        ("charge=0", "has charge 1"),
        ("multiplicity=2", "16 electrons"),
        ("reference.active_space.electrons=16", "cannot hold 16 electrons"),
        ("reference.active_space={electrons: 2, orbitals: 2, indices: [0, 1]}", "hold 4 electrons"),
        ("reference.basis=6-31Q", "basis"),
        ("reference.states=30", "28 states"),
        ("dynamics.initial_state=2", "no state 2"),
        ("learning.gap_driven.lower_state=1", "needs state 2"),
        ("learning.max_labels=20", "raise `learning.max_labels`"),
        ("masses={6: 2.014}", "0 to 5"),
        ("structures=missing.xyz", "no file"),
        ("start.model=nothing", "no node `nothing`"),
        ("resources.code=nowhere", "no single code"),
        ("resources.device=gpu", "'cpu' or 'cuda'"),
        ("seed", "name=value"),
    ],
)
def test_a_bad_setting(refuse, setting, cause):
    refuse(cause, "run", EXAMPLES / "methaniminium.yaml", "--set", setting, "--detach")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("structures: a.xyz\nseed: 1\nSeed: 2", "line 3 .* `seed` is given twice"),
        ("structures: &a [x]\nseed: *a", "aliases"),
        ("seed: " + "[" * 500, "nesting"),
        ("seed: !!python/object/apply:os.getcwd []", "line 1"),
        ("dynamics:\n\tduration: 5", "line 2"),
        ("just words", "no `name: value`"),
        ("seed: 1", "`structures` is missing"),
    ],
)
def test_a_bad_study_file(refuse, tmp_path, text, cause):
    (tmp_path / "study.yaml").write_text(text)
    refuse(cause, "run", tmp_path / "study.yaml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (WATER.replace("-0.33", "0.3"), "H1-H2 .* overlap"),
        ("3\n\nO 0 0 0\nH 1.43 1.11 0\nH -1.43 1.11 0\n", "Angstrom, not Bohr"),
        (WATER * 2, "several geometries"),
        (WATER.replace("O", "N"), "9 electrons"),
    ],
)
def test_a_bad_structure(refuse, tmp_path, text, cause):
    (tmp_path / "bad.xyz").write_text(text)
    refuse(cause, "init", tmp_path / "bad.xyz", "-o", tmp_path / "study.yaml")
    assert not (tmp_path / "study.yaml").exists()


def test_options_that_would_mislead_or_do_nothing(refuse, folder):
    refuse("taken for a pk", "import", "dataset", folder / "water.xyz", "--label", 2027)
    refuse("without writing page.html", "run", folder / "toy.yaml", "-o", "page.html", "--detach")
    refuse("No such option", "train", folder / "water.xyz", "--jobs", 2)


def test_inputs_that_do_not_fit_a_model(refuse, study, folder, tmp_path):
    water, other = folder / "water.xyz", EXAMPLES / "methaniminium.xyz"
    refuse("here O H H, not C N H H H H", "dynamics", study.pk, "--structure", other)
    refuse("no state 2", "dynamics", study.pk, "--structure", water, "--set", "initial_state=2")
    refuse("charge 0", "dynamics", study.pk, "--structure", water, "--set", "charge=2")
    refuse("serves one molecule", "run", EXAMPLES / "methaniminium.yaml", "--set", f"start.model={study.pk}")
    refuse("at the level", "run", folder / "toy.yaml", f"--set=start.dataset={study.pk}", "--set=reference.coupling=1")
    refuse("differ in their atoms", "init", water, other, "-o", tmp_path / "study.yaml", "--charge", 1)
    refuse("label its frames first", "train", water)
    refuse("label its frames first", "evaluate", study.pk, water)
    refuse("has no model", "evaluate", study.outputs.dataset.pk, study.pk)
    refuse("use one of .safetensors", "export", study.outputs.model.pk, tmp_path / "model.xyz")
    refuse("exists", "export", study.pk, water)
    refuse("already has the label", "label", water, "--label", study.label)
    refuse("no file or node", "label", "water.xzy")
    refuse("not a model", "import", "model", water)
    (tmp_path / "own.html").write_text("<p>My own page</p>")
    refuse("is not a report", "report", study.pk, "-o", tmp_path / "own.html")
    (tmp_path / "other.xyz").write_text(WATER.replace("water", 'energies="0 1" level=CCSD'))
    refuse("at `CCSD`", "evaluate", study.pk, tmp_path / "other.xyz")
    refuse("suffix .html", "report", study.pk, "-o", folder / "toy.yaml")
