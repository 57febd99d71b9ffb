"""Imports record their files, name what looks wrong, and store nothing when they are refused."""

import re
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from aiida import orm
from click.testing import CliRunner

from aiida_msml.cli import main
from aiida_msml.cli.given_files import GivenFiles
from aiida_msml.engine.formats.extxyz import write_extxyz
from aiida_msml.queries import find_datasets
from aiida_msml.workchains import DynamicsWorkChain, TrainRestart
from aiida_msml.workchains.paths import PathWorkChain
from tests.engine.learned_models import ethane, water
from tests.engine.start_files import Springs, pyrai2md_conditions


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
    frames = ethane(20)
    frames.energies[7] += 1000
    write_extxyz(tmp_path / "jump.xyz", [frames])
    done = CliRunner().invoke(main, ["import", "dataset", str(tmp_path / "jump.xyz"), "--keep-suspect"])
    assert re.search(r"size: 20.*jump.xyz +7 +line 71 +energy outlier", done.stdout, re.S), done.output


def test_a_refused_command_stores_none_of_its_files(refuse, tmp_path):
    frames = water(20)
    write_extxyz(good := tmp_path / "good.xyz", [frames])
    write_extxyz(bad := tmp_path / "bad.xyz", [replace(frames, forces=-frames.forces)])
    refuse("bad.xyz have the wrong sign", "import", "dataset", good, bad)
    refuse("wrong sign", "train", bad)
    refuse("no file or node", "label", good, "--set", "method=morse", "--guides", "nothing")
    refuse("frame", "path", "minimum", good, "--set", "reference.method=morse")


def test_an_accepted_command_gets_imports_in_all_its_ports(msml, code, tmp_path):
    ase.io.write(path := tmp_path / "ethane.pdb", Springs("C2H6").atoms)
    assert msml("init", path, "-o", tmp_path / "study.yaml", "--set", "reference.method=morse")["study"]
    files, training = GivenFiles(), TrainRestart.get_builder()
    settings = {"kind": "minimum", "reference": {"method": "morse"}}
    exploring = PathWorkChain.get_builder_from_protocol(code, files.dataset(str(path)), settings)
    training.job.dataset = files.dataset(str(path))
    for builder in (exploring, training):
        files.store_in(builder)
    for node in (*exploring.structures.values(), training.job.dataset):
        assert node.creator.inputs.source.filename == "ethane.pdb"


@pytest.fixture(scope="module")
def fulvene(msml, reference_data):
    return msml("import", "model", reference_data / "models/fulvene_energy_iteration_19.npz", "--states", 2)["pk"]


def test_dynamics_from_a_file_of_initial_conditions(msml, refuse, fulvene, reference_data, tmp_path):
    atoms = ase.io.read(reference_data / "fulvene/fulvene_eq.xyz")
    steps, velocities = np.random.default_rng(0).normal(0, 0.003, (2, 3, 12, 3))
    text = pyrai2md_conditions(atoms.symbols, atoms.positions + steps, velocities, atoms.get_masses())
    (path := tmp_path / "fulvene.init").write_text(text)
    dynamics = ("dynamics", fulvene, "--set", "duration=1", "--initial-conditions")
    refuse("only 3 initial conditions", *dynamics, path, "--set", "trajectories=4")
    refuse("`temperature` shapes new samples", *dynamics, path, "--set", "temperature=300")
    refuse("give only one", *dynamics, path, "--structure", reference_data / "fulvene/fulvene_eq.xyz")
    refuse("is not initial conditions", *dynamics, fulvene)
    excited = msml("import", "initial-conditions", path, "--state", 2)
    refuse("no state 2", *dynamics, excited["pk"])
    refuse("have their own states", *dynamics, excited["pk"], "--set", "initial_state=1")

    ensemble = orm.load_node(msml(*dynamics, path, "--set", "trajectories=2", "--set", "initial_state=0")["uuid"])
    with ensemble.open() as stored:
        np.testing.assert_allclose(stored.positions[:][:, 0], (atoms.positions + steps)[:2], atol=1e-5)
        np.testing.assert_allclose(stored.velocities[:][:, 0], velocities[:2], atol=1e-7)
        assert not stored.states[:].any()
    chain = ensemble.creator.caller.caller
    assert chain.inputs.initial_conditions.creator.inputs.source.get_content() == text


def test_imported_modes_start_dynamics(msml, refuse, code, fulvene, tmp_path):
    (path := tmp_path / "ethane.molden").write_text(Springs("C2H6", {2: 2.0141}).molden())
    refuse("--mass 2=2.0141", "import", "modes", path)
    refuse("--mass 2=2.0141", "dynamics", fulvene, "--modes", path)
    modes = orm.load_node(msml("import", "modes", path, "--mass", "2=2.0141")["uuid"])
    assert modes.read().molecule.masses[2] == 2.0141 and modes.creator.inputs.source.filename == path.name
    refuse("has charge 0", "dynamics", fulvene, "--modes", modes.pk, "--set", "charge=2")
    builder = DynamicsWorkChain.get_builder_from_protocol(code, orm.load_node(fulvene), modes=modes)
    assert list(builder.modes.values()) == [modes]
