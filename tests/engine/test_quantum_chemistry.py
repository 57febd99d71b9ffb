"""The PySCF potentials against finite differences, symmetry and PySCF's own CASSCF."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from pyscf import gto, lib, mcscf, scf
from pyscf.tools import molden
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.jobs.reference_tasks import run_label
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.quantum_chemistry import newton
from aiida_msml.engine.potentials.quantum_chemistry.basis import turn_orbitals
from aiida_msml.engine.potentials.quantum_chemistry.integrals import Integrals
from aiida_msml.engine.records.frames import Frames, make_origins, read_dataset, write_dataset
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.jobs import JobDescription
from aiida_msml.engine.settings.quantum_chemistry import CasscfSettings, CisSettings, TdaSettings
from aiida_msml.engine.units import BOHR, HARTREE

CATION = Molecule((6, 7, 1, 1, 1, 1), charge=1)
PLANAR = np.array([[0, 0, 0], [1.28, 0, 0], [-0.54, 0.93, 0], [-0.54, -0.93, 0], [1.81, 0.86, 0], [1.81, -0.86, 0]])
WATER = Molecule((8, 1, 1))
BENT = np.array([[0, 0, 0], [0.98, 0.05, 0.1], [-0.25, 0.9, 0]])
TURN = Rotation.from_rotvec([0.4, -1.1, 2.0]).as_matrix()


@pytest.fixture(autouse=True)
def _one_thread():
    with threadpool_limits(1):
        yield


def twisted(degrees):
    positions = PLANAR + np.random.default_rng(0).normal(scale=0.02, size=PLANAR.shape)
    positions[4:] = Rotation.from_euler("x", degrees, degrees=True).apply(positions[4:])
    return positions


def casscf(electrons=2, orbitals=2, states=2, basis="sto-3g", **choice):
    space = {"electrons": electrons, "orbitals": orbitals, **choice}
    return CasscfSettings.parse({"states": states, "basis": basis, "active_space": space})


def label(settings, molecule, positions, states=(), **runtime):
    with closing(settings.build(molecule, Runtime(**runtime))) as potential:
        return potential.evaluate_states(np.reshape(positions, (-1, molecule.n_atoms, 3)), states)


def guide(settings, molecule, positions, orbitals=None):
    frames = Frames.unlabelled(molecule, positions, make_origins(1, "start"))
    orbitals = label(settings, molecule, positions).orbitals if orbitals is None else orbitals
    return replace(frames, level=settings.level, orbitals=orbitals)


@pytest.fixture(scope="module")
def planar():
    """The cation's two solutions, which several tests start from: the lower one that counting finds, and pi-pi*."""
    settings = casscf(basis="6-31G")
    with threadpool_limits(1):
        lowest, pi = (label(each, CATION, PLANAR) for each in (settings, casscf(basis="6-31G", indices=[7, 8])))
    return SimpleNamespace(settings=settings, lowest=lowest, pi=pi)


def mole_of(molecule, positions, basis):
    atoms = list(zip(molecule.symbols, positions, strict=True))
    return gto.M(atom=atoms, basis=basis, charge=molecule.charge, spin=molecule.multiplicity - 1, verbose=0)


@pytest.mark.parametrize(
    ("settings", "molecule", "positions", "tolerance"),
    [
        (casscf(states=3), CATION, twisted(60), 1e-3),
        (casscf(4, 4, states=1, basis="6-31G*"), WATER, BENT, 1e-3),
        (casscf(4, 4), replace(WATER, multiplicity=3), BENT, 1e-3),
        (casscf(5, 4), Molecule(WATER.numbers, 1, 2), BENT, 1e-3),
        (casscf(8, 7, basis="6-31G"), WATER, BENT, 1e-3),  # large enough for the iterative eigensolver
        (casscf(states=3), Molecule((1, 1)), BENT[:2], 1e-3),  # neither core nor virtual orbitals
        (casscf(1, 2, basis="6-31G"), Molecule((1, 1), 1, 2), BENT[:2], 1e-3),
        (CisSettings(basis="sto-3g", states=3), WATER, BENT, 1e-3),
        (TdaSettings(basis="sto-3g"), WATER, BENT, 5e-3),  # gradients leave out the grid's motion
    ],
    ids=lambda value: getattr(value, "level", ""),
)
def test_gradients_match_finite_differences(settings, molecule, positions, tolerance):
    potential = settings.build(molecule, Runtime())
    found = potential.evaluate_states(positions[None], range(settings.states))
    direction = np.random.default_rng(1).normal(size=positions.shape)
    direction /= np.linalg.norm(direction)
    step = 4e-3
    line = potential.evaluate_states(positions + np.multiply.outer([-2, -1, 1, 2], step * direction), ())
    assert found.failures == [""]
    slopes = np.einsum("sax,ax->s", found.gradients[0], direction)
    assert slopes == pytest.approx(np.array([1, -8, 8, -1]) @ line.energies / (12 * step), abs=tolerance)


@pytest.mark.parametrize("multiplicity", [1, 3])
def test_casscf_matches_pyscf(multiplicity):
    molecule = replace(WATER, multiplicity=multiplicity)
    found = label(casscf(4, 3, basis="6-31G"), molecule, BENT, [1, 0])
    field = scf.RHF(mole_of(molecule, BENT, "6-31G")).run()
    stock = mcscf.CASSCF(field, 3, 4).fix_spin_(shift=1.0, ss=(multiplicity**2 - 1) / 4)
    stock = stock.state_average([0.5, 0.5]).set(conv_tol=1e-12)
    stock.kernel(mcscf.project_init_guess(stock, np.hstack([field.mo_coeff[:, :3], found.orbitals[0]])))
    assert found.energies[0] / HARTREE == pytest.approx(stock.e_states, abs=2e-6)
    expected = np.array([stock.nuc_grad_method().kernel(state=state) for state in (1, 0)])
    assert found.gradients[0] * BOHR / HARTREE == pytest.approx(expected, abs=1e-5)


def test_singlets_skip_the_lower_triplet():
    singlets = label(casscf(), CATION, twisted(60)).energies[0]
    triplet = label(casscf(states=1), replace(CATION, multiplicity=3), twisted(60)).energies[0, 0]
    assert singlets[0] < triplet < singlets[1] - 0.5


@pytest.mark.parametrize("turn", [TURN, -TURN], ids=["rotated", "mirrored"])
def test_a_turned_guide_gives_the_same_label(turn):
    settings = casscf(indices=[6, 8])  # not the space that counting would give
    guides = [guide(settings, CATION, PLANAR)]
    plain = label(settings, CATION, twisted(5), [1], guides=guides)
    moved = label(settings, CATION, twisted(5) @ turn + 3, [1], guides=guides)
    assert moved.energies == pytest.approx(plain.energies, abs=1e-4)
    assert moved.gradients == pytest.approx(plain.gradients @ turn, abs=1e-3)


def test_orbitals_stay_orthonormal_when_turned_up_to_f_functions():
    before, after = (mole_of(WATER, positions, "cc-pvtz") for positions in (BENT, BENT @ -TURN))
    orbitals = np.linalg.inv(np.linalg.cholesky(before.intor("int1e_ovlp"))).T
    turned = turn_orbitals(after, orbitals, -TURN)
    assert turned.T @ after.intor("int1e_ovlp") @ turned == pytest.approx(np.eye(after.nao), abs=1e-9)


def test_each_way_to_choose_the_active_space(planar):
    def energies(positions, **choice):
        return label(casscf(basis="6-31G", **choice), CATION, positions).energies

    pi = planar.pi.energies
    assert energies(PLANAR, character=["C 2pz", "1 N 2pz"]) == pytest.approx(pi, abs=1e-4)
    assert energies(PLANAR @ TURN, character="pi") == pytest.approx(pi, abs=1e-4)
    sigma = energies(PLANAR, indices=[6, 8])
    assert sigma[0, 1] < pi[0, 1] - 0.5
    assert planar.lowest.energies == pytest.approx(sigma, abs=1e-4)  # by count: the true S1, though the HOMO is pi


def test_only_guides_of_the_same_level_count(planar):
    settings = planar.settings
    pi, sigma = (guide(settings, CATION, PLANAR, found.orbitals) for found in (planar.pi, planar.lowest))
    followed = label(settings, CATION, PLANAR, guides=[replace(sigma, level="another"), pi])
    assert followed.energies == pytest.approx(planar.pi.energies, abs=1e-4)


def test_the_blocks_of_one_molecule_share_their_active_space(tmp_path):
    """Directions are those of the first geometry. In the second, as it lies, they would name a sigma orbital."""
    upright = PLANAR[:, [0, 2, 1]]
    molecules = (CATION, replace(CATION, masses=(*CATION.masses[:5], 2.014)))
    blocks = [Frames.unlabelled(*pair, make_origins(1, "")) for pair in zip(molecules, (PLANAR, upright), strict=True)]
    write_dataset(tmp_path / "in.h5", blocks)
    settings = {"reference": casscf(character=["C 2pz", "N 2pz"]).resolved()}
    run_label(Job(JobDescription(task="label", settings=settings, files={"geometries": ["in.h5"]}), tmp_path))
    first, second = read_dataset(tmp_path / "dataset.h5")
    assert second.energies == pytest.approx(first.energies, abs=1e-4)


def test_of_neighbours_on_different_solutions_the_lower_one_wins(planar):
    settings, lowest = planar.settings, planar.lowest.energies
    pi = guide(settings, CATION, PLANAR, planar.pi.orbitals)
    sigma = guide(settings, CATION, PLANAR * 1.01, planar.lowest.orbitals)
    assert label(settings, CATION, PLANAR, guides=[pi, sigma]).energies == pytest.approx(lowest, abs=1e-4)


def test_each_trajectory_keeps_its_own_solution_and_few_guides(planar, monkeypatch):
    monkeypatch.setattr("aiida_msml.engine.potentials.quantum_chemistry.guides.MAX_RETIRED", 2)
    pi = guide(planar.settings, CATION, PLANAR, planar.pi.orbitals)
    potential = planar.settings.build(CATION, Runtime(guides=[pi]))
    potential.evaluate_states(PLANAR[None], ())
    # A lower solution now lies nearer in shape than the trajectory's last step, as another trajectory's may.
    sigma = turn_orbitals(mole_of(CATION, PLANAR, "6-31G"), planar.lowest.orbitals[0], TURN)
    potential._library.add(1.01 * PLANAR[None] @ TURN, sigma[None])
    for scale in (1.01, 1.02, 1.03):
        found = potential.evaluate_states(scale * np.array([PLANAR @ TURN, PLANAR]), ()).energies
        assert found[0, 1] < found[1, 1] - 0.4
        assert len(potential._library) == 5  # the given one, and two for each trajectory


def test_a_distant_guide_gives_the_same_solution_as_a_path():
    settings = casscf(12, 7, states=3)
    potential = settings.build(CATION, Runtime())
    first, *_, stepped = (potential.evaluate_states(twisted(angle)[None], ()) for angle in range(0, 91, 30))
    direct = label(settings, CATION, twisted(90), guides=[guide(settings, CATION, twisted(0), first.orbitals)])
    assert direct.energies == pytest.approx(stepped.energies, abs=1e-3)


@pytest.mark.parametrize("megabytes", [0.1, 0.001], ids=["packed", "direct"])
def test_little_memory_changes_no_integral(megabytes):
    mole = mole_of(WATER, BENT, "6-31G")
    plenty, little = Integrals(mole), Integrals(mole.copy().set(max_memory=megabytes))
    orbitals = np.random.default_rng(0).normal(size=(mole.nao, 3))
    density = (orbitals @ orbitals.T)[None]
    assert little.mean_fields(density) == pytest.approx(plenty.mean_fields(density), abs=1e-8)
    assert little.transform(*[orbitals] * 4) == pytest.approx(plenty.transform(*[orbitals] * 4), abs=1e-7)


def test_failures_do_not_sink_their_batch(planar):
    settings = casscf(basis="6-31G", indices=[7, 8])
    bent = PLANAR + np.random.default_rng(1).normal(size=(2, 6, 3))[1] * np.c_[[0.03] * 2 + [0.08] * 4]
    batch = [bent, PLANAR * np.nan, PLANAR * 0.01, PLANAR * 1.001]
    found = label(settings, CATION, batch, [0], guides=[guide(settings, CATION, PLANAR, planar.pi.orbitals)])
    reasons = [failure.partition(":")[0] for failure in found.failures]
    assert reasons == ["active space lost", "bad geometry", "bad geometry", ""]
    for values in (found.energies, found.gradients, found.orbitals):
        assert np.isnan(values[:3]).all() and np.isfinite(values[3]).all()


def test_a_geometry_that_does_not_converge_is_reported(monkeypatch):
    for budget in ("MAX_STEPS", "MAX_PLAIN_STEPS"):
        monkeypatch.setattr(newton, budget, 1)
    assert label(casscf(), WATER, BENT).failures[0].startswith("not converged: ")


def test_the_first_geometry_that_can_be_solved_chooses_the_active_space():
    """Water that lies across the z axis has no empty orbital like that p orbital, but one along it has."""
    flat = BENT * [1, 1, 0]
    settings, upright = casscf(character="O 2pz"), flat[:, [2, 1, 0]]
    assert label(settings, WATER, flat).failures[0].startswith("active space lost: ")
    found = label(settings, WATER, [flat, upright, upright * 1.01])
    assert found.failures == [""] * 3 and found.energies[0] == pytest.approx(found.energies[1], abs=1e-4)


def test_an_exception_is_a_failure():
    broken = guide(casscf(), WATER, BENT)
    broken.orbitals[..., 1] = 0
    assert label(casscf(), WATER, BENT, guides=[broken]).failures[0].startswith("crashed: ")


def test_a_dead_worker_costs_at_most_its_geometry():
    others = psutil.Process().children()

    def kill_workers(done, total):
        if done == 1:
            for worker in set(psutil.Process().children()) - set(others):
                worker.kill()

    batch = [twisted(angle) for angle in range(6)]
    found = label(CisSettings(basis="sto-3g"), CATION, batch, [1], cores=2, progress=kill_workers)
    failures = [failure for failure in found.failures if failure]
    assert 1 <= len(failures) <= 2
    assert all(failure.startswith("crashed: the worker") for failure in failures)


def test_two_cores_give_what_one_gives_and_leave_nothing_behind(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(lib.param, "TMPDIR", str(tmp_path))
    batch, others, reports = [twisted(angle) for angle in (50, 60, 70, 80)], psutil.Process().children(), []
    one = label(casscf(), CATION, batch, [0, 1])
    two = label(casscf(), CATION, batch, [0, 1], cores=2, progress=lambda *report: reports.append(report))
    assert two.energies == pytest.approx(one.energies, abs=1e-8)
    assert two.gradients == pytest.approx(one.gradients, abs=1e-8)
    assert reports == [(done, 4) for done in (1, 2, 3, 4)]
    assert set(psutil.Process().children()) <= set(others)
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("settings", [casscf(), CisSettings(basis="sto-3g")])
def test_molden_text_holds_orthonormal_orbitals(settings, tmp_path):
    file = tmp_path / "orbitals.molden"
    file.write_text(settings.build(WATER, Runtime()).molden(BENT))
    mole, _, orbitals, occupations, *_ = molden.load(str(file))
    assert orbitals.T @ mole.intor("int1e_ovlp") @ orbitals == pytest.approx(np.eye(mole.nao), abs=1e-6)
    assert occupations.sum() == pytest.approx(10, abs=1e-4)
