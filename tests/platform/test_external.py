"""Other programs as the reference method, through real jobs."""

import shutil
import sys

import numpy as np
import pytest
from aiida import orm
from aiida.engine import run_get_node
from aiida.engine.utils import instantiate_process
from aiida.manage import get_manager

from aiida_msml.calculations import LabelCalculation
from aiida_msml.calculations.inputs import numbered
from aiida_msml.data_types import read_structure
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.jobs import LabelSettings, MinimumSettings
from aiida_msml.engine.units import AMU, HBAR, WAVENUMBER
from aiida_msml.workchains.external import ExternalMinimumWorkChain
from aiida_msml.workchains.lookup import family_of
from aiida_msml.workchains.references import resolve_reference
from tests.engine import springs
from tests.engine.programs import SPRINGS, pymolcas

LEVEL = "springs' $(level)"
COMMAND = {"method": "command", "level_of_theory": LEVEL, "multireference": True}


def register(code, path, label):
    return orm.InstalledCode(computer=code.computer, filepath_executable=str(path), label=label).store()


def dimers(path, *lengths, element="N"):
    path.write_text("".join(f"2\n\n{element} 0 0 0\n{element} 0 0 {length}\n" for length in lengths))
    return path


def as_options(**settings):
    return [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]


@pytest.fixture(scope="module")
def python(code, tmp_path_factory):
    (link := tmp_path_factory.mktemp("it's a code") / 'my "python" $x').symlink_to(sys.executable)
    return register(code, link, "own python")


def test_a_killed_job_keeps_its_labels(msml, python, tmp_path):
    script = shutil.copy(SPRINGS, tmp_path / "it's $my script.py")
    arguments = f'["-S", "{script.name}", "$(touch x); y", "96:1.00", "kill:1.20"]'
    options = as_options(**COMMAND, files=f'["{script}"]', arguments=arguments)
    geometries = dimers(tmp_path / "n2.xyz", 0.9, 1.0, 1.2, 1.3)
    result = msml("label", geometries, *options, "--code", python.pk, "--cores", 1)
    assert (result["size"], result["failures"], result["level"]) == (3, {"not converged": 1}, LEVEL)

    job = (dataset := orm.load_node(result["uuid"])).creator
    assert sorted(attempt.exit_status for attempt in job.caller.called) == [0, 300]
    assert job.outputs.summary["recalled"] == 2
    assert job.inputs.nodes.file_000.get_content() == SPRINGS.read_text()
    [frames] = dataset.frames()
    assert frames.energies[:, 0] == pytest.approx(springs.STIFFNESS / 2 * np.array([-0.2, 0.1, 0.2]) ** 2)


def test_the_minimum_of_a_command(python, tmp_path):
    given = {**COMMAND, "files": [str(SPRINGS)], "arguments": ["-S", SPRINGS.name], "frames_per_call": 6}
    reference, files = resolve_reference(LabelSettings.parse({"reference": given}).reference)
    inputs = {
        "structure": read_structure(dimers(tmp_path / "n2.xyz", 1.09)),
        "settings": MinimumSettings(reference=reference),
        "labelling": {"code": python},
        **files,
    }
    outputs, chain = run_get_node(ExternalMinimumWorkChain, inputs)
    assert chain.is_finished_ok, chain.exit_message
    modes = outputs["modes"].read()
    assert np.linalg.norm(np.diff(modes.positions, axis=0)) == pytest.approx(springs.LENGTHS[0], abs=1e-4)
    reduced_mass = AMU * modes.molecule.masses[0] / 2
    assert modes.frequencies == pytest.approx([np.sqrt(springs.STIFFNESS / reduced_mass) * HBAR / WAVENUMBER], 1e-3)
    assert outputs["summary"]["excitation_energies"] == pytest.approx([3.1], abs=1e-3)
    assert np.isfinite(outputs["dataset"].frames()[0].forces).all()
    sizes = [child.inputs.job.geometries.size for child in chain.called if "job" in child.inputs]
    assert sorted(sizes)[-2:] == [1, 12]

    # A resumed search finds each step's folder among the others, before that step's inputs are stored.
    steps = sorted(family_of(chain, filters={"label": "minimum step"}), key=lambda job: job.pk)
    folders = numbered([job.outputs.remote_folder for job in steps])
    resumed = instantiate_process(
        get_manager().get_runner(), ExternalMinimumWorkChain, **inputs, parent_folders=folders
    )
    last = {port: steps[-1].inputs[port] for port in ("geometries", "guides")}
    again = {**last, "nodes": files["reference_files"], "ground_state_only": orm.Bool(False)}
    assert resumed._parent_folder(python, LabelSettings(reference=reference), again) == steps[-1].outputs.remote_folder
    resumed.kill()


def test_openmolcas_labels_with_its_template_in_the_graph(msml, code, tmp_path):
    program = register(code, pymolcas(), "molcas")
    options = as_options(method="openmolcas", states=1, basis="sto-3g")
    result = msml("label", dimers(tmp_path / "h2.xyz", 0.7414, element="H"), *options, "--code", program.pk)
    job = (dataset := orm.load_node(result["uuid"])).creator
    assert dataset.frames()[0].energies[0, 0] == pytest.approx(-1.13727 * 27.211386, abs=1e-3)  # full CI
    assert "&RASSCF" in job.inputs.nodes.template.get_content()
    assert "[Molden Format]" in job.outputs.orbitals.get_content()


def test_a_code_of_the_other_kind_is_refused(msml, code, tmp_path):
    geometries, program = dimers(tmp_path / "n2.xyz", 1.1), register(code, "/opt/molcas/pymolcas", "far molcas")

    def refusal(*options):
        return msml("label", geometries, *options, succeeds=False)["error"]

    assert "runs msml-engine, not the program" in refusal("--set", "method=openmolcas")
    assert "needs msml-engine" in refusal("--code", program.pk)
    assert "There is no file" in refusal(*as_options(method="openmolcas", template="lost.input"), "--code", program.pk)


def test_the_engine_refuses_an_external_method(msml, code, tmp_path):
    dataset = orm.load_node(msml("import", "dataset", dimers(tmp_path / "n2.xyz", 1.1))["uuid"])
    with pytest.raises(InputError, match="serves only"):
        LabelCalculation.check(LabelSettings.parse({"reference": COMMAND}), {"geometries": dataset})
