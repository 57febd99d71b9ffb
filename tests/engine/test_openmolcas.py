"""OpenMolcas against PySCF and finite differences, and its files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.external.batch import Answer
from aiida_msml.engine.external.starts import Guides, active_overlap, completed, pack_orbitals
from aiida_msml.engine.formats.openmolcas_log import Log
from aiida_msml.engine.formats.openmolcas_orbitals import read_orbitals, write_orbitals
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.failures import LabelError
from aiida_msml.engine.records.frames import EXTRAS
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.external import TEMPLATE_FOLDER, OpenMolcasSettings
from aiida_msml.engine.settings.quantum_chemistry import CasscfSettings
from aiida_msml.engine.units import BOHR, HARTREE
from tests.engine.programs import frames_of, pymolcas, run_batch

WATER = Molecule((8, 1, 1))
BENT = np.array([[0, 0, 0.02], [0.78, 0.6, 0], [-0.74, 0.58, 0]])
TEMPLATE = (TEMPLATE_FOLDER / "sa-casscf.input").read_text()
CASSCF_LOG, CASPT2_LOG = (
    (Path(__file__).with_name("recorded") / f"openmolcas_{name}.txt").read_text() for name in ("casscf", "caspt2")
)
FORCE = HARTREE / BOHR


def resolved(text=None, start=None, **settings):
    names = {"template": text and "own.input", "orbitals": start and "own.RasOrb"}
    reference = OpenMolcasSettings.parse({**{key: name for key, name in names.items() if name}, **settings})
    files = {"template": text.encode() if text else reference.paths(Path())["template"].read_bytes()}
    files.update({"orbitals": start.encode()} if start else {})
    return reference.with_files(files), files


def batch_of(frames, guides=(), **settings):
    reference, files = resolved(**settings)
    return reference.batch(files, [frames], guides, False)


def orbital_file(coefficients, kinds):
    return f"{write_orbitals(coefficients)}#INDEX\n* 1234567890\n0 {kinds}\n"


def test_openmolcas_agrees_with_pyscf(tmp_path):
    """The second point is turned and mirrored, and starts from the first, whose space is not the frontier one."""
    level = {"basis": "6-31G*", "active_space": {"indices": [3, 5]}, "extras": EXTRAS}
    moved = BENT + np.random.default_rng(0).normal(0, 0.04, (3, 3))
    frames = frames_of(WATER, BENT, 1 - moved @ Rotation.from_rotvec([1, 2, 0.5]).as_matrix())
    outcome = run_batch(tmp_path / "it's a job", batch_of(frames, **level), [pymolcas()])
    [theirs] = outcome.labelled
    potential = CasscfSettings.parse(level).build(WATER, Runtime())
    potential.include(EXTRAS)
    ours = potential.evaluate_states(frames.positions, [0, 1])

    assert theirs.energies == pytest.approx(ours.energies, abs=1e-6 * HARTREE)
    assert theirs.forces == pytest.approx(-ours.gradients, abs=1e-5 * FORCE)
    signs = np.sign((theirs.couplings * ours.couplings).sum(axis=(2, 3), keepdims=True))
    assert abs(ours.couplings).max() > 1
    assert signs * theirs.couplings == pytest.approx(ours.couplings, abs=1e-5 * FORCE)
    assert theirs.oscillator_strengths == pytest.approx(ours.oscillator_strengths, abs=1e-5)


def test_recorded_casscf_output():
    log = Log(CASSCF_LOG)
    assert (log.trouble(), log.electrons()) == ("", (0, 1))
    assert log.energies() / HARTREE == pytest.approx([-75.99714109, -75.57244212], abs=1e-10)
    assert log.gradients(3)[:, 1, 0] / FORCE == pytest.approx([-0.04554641, -0.10627393])
    assert log.couplings(3)[:, 0, 1] / FORCE == pytest.approx([0.20294859])  # the first of a pair's three tables
    assert log.oscillator_strengths(2) == pytest.approx([0.160390155])
    assert np.isnan(log.gradients(4)).all()
    assert Log(CASSCF_LOG.replace("landing!", "landing, but")).trouble()
    unconverged = CASSCF_LOG.replace("10:54:16 2027 /rc=_RC_ALL_IS_WELL_", "/rc=_RC_NOT_CONVERGED_")
    assert Log(unconverged).trouble() == "mclr stopped with RC_NOT_CONVERGED"


def test_recorded_caspt2_output():
    log = Log(CASPT2_LOG)
    assert log.energies() / HARTREE == pytest.approx([-76.11802804, -75.81132732], abs=1e-10)
    assert log.gradients(3)[:, 0, 1] / FORCE == pytest.approx([0.011590, 0.144718])
    assert (log.reference_weights(), log.trouble()) == ([0.95131, 0.94879], "its output ends early")
    assert not len(Log(CASPT2_LOG.replace("XMS-CASPT2", "CASPT2")).energies())


def answer(order=range(7), log=CASSCF_LOG):
    return Answer(0, {"log": log.encode(), "orbitals": orbital_file(np.eye(7)[:, order], "iiii22s").encode()})


def test_a_swapped_active_space_fails_and_so_do_its_heirs():
    stretched = [BENT + np.array([[0, 0, 0], [length, 0, 0], [0, 0, 0]]) for length in (0, 0.4, 0.45, 0.5)]
    batch = batch_of(frames_of(WATER, *stretched))
    assert [call.start for call in batch.calls] == [None, 0, 1, 1] and batch.waves() == [[0], [1], [2, 3]]
    batch.labels_of(0, answer())
    for number in (1, 2):
        with pytest.raises(LabelError, match="active space lost"):
            batch.labels_of(number, answer([0, 1, 2, 4, 3, 5, 6]))
    [label] = batch.labels_of(3, answer([1, 0, 2, 3, 5, 4, 6]))

    guided = batch_of(frames_of(WATER, stretched[3]), [replace(label, level=batch.reference.level)])
    with pytest.raises(LabelError, match="active space lost"):
        guided.labels_of(0, answer([0, 1, 2, 3, 4, 6, 5]))


def test_frames_with_other_labels_or_isotopes_still_start_from_one_another():
    reference, files = resolved()
    blocks = [frames_of(WATER, BENT), replace(frames_of(WATER, 1.01 * BENT), level="another")]
    blocks.append(frames_of(heavy := replace(WATER, masses=(16, 2, 2)), 1.02 * BENT))
    calls = reference.batch(files, blocks, [], False).calls
    assert [call.start for call in calls] == [None, 0, 0] and calls[2].frames.molecule == heavy


def test_another_charge_and_intruders_never_pass():
    with pytest.raises(InputError, match=r"multiplicity \(0, 1\), not 2 with \(2, 1\)"):
        batch_of(frames_of(replace(WATER, charge=2), BENT)).labels_of(0, answer())
    with pytest.raises(LabelError, match="intruder"):
        log = CASPT2_LOG.replace("0.94879", "0.4") + "Happy landing!"
        batch_of(frames_of(WATER, BENT), template="xms-caspt2").labels_of(0, answer(log=log))


@given(st.integers(0, 10**6))
def test_a_geometry_is_laid_on_its_guide(seed):
    random = np.random.default_rng(seed)
    positions, (stored, asked) = random.normal(size=(4, 3)), np.linalg.qr(random.normal(size=(2, 3, 3)))[0]
    frames = frames_of(Molecule((7, 1, 1, 1)), positions)
    guide = replace(frames, level="x", orbitals=pack_orbitals(np.eye(3), stored)[None])
    [place] = Guides([guide], frames, "x").place((positions @ asked + 5)[None])
    assert place.positions == pytest.approx((positions - positions.mean(axis=0)) @ stored, abs=1e-5)
    assert Guides([guide], frames, "another level").place(positions[None])[0].guide is None


@given(st.integers(0, 10**6), st.floats(0, 1.5))
def test_orbitals_read_back_and_overlap_by_their_angle(seed, angle):
    final = np.random.default_rng(seed).normal(size=(7, 7)) + 4 * np.eye(7)
    orbitals = read_orbitals(orbital_file(final, "i2iis2s").replace("\n", "\r\n"), "file")
    assert orbitals.active == range(3, 5)
    assert orbitals.coefficients == pytest.approx(final[:, [0, 2, 3, 1, 5, 4, 6]], abs=1e-12)
    start = final[:, :5].copy()
    start[:, 4] = 2 * (np.cos(angle) * final[:, 4] + np.sin(angle) * final[:, 6])
    assert active_overlap(start, final, range(3, 5)) == pytest.approx(np.cos(angle))
    assert np.linalg.matrix_rank(completed(start)) == 7


def test_the_level_follows_what_defines_the_surfaces():
    def level(text=TEMPLATE, **settings):
        return resolved(text, **settings)[0].level

    retyped = "\ufeff/* mine */\r\n" + TEMPLATE.upper().replace(" = ", "=").replace(
        "\n&SEWARD\n", ";  &Seward &END\r\n\r\n"
    )
    assert level(retyped) == level() == level(extras=["couplings"])
    others = [
        level(TEMPLATE.replace("{states} 1", "{states}; 1 2; 3 1")),
        level(basis="cc-pVDZ"),
        level(states=3),
        level(active_space={"indices": [3, 5]}),
        level(start=orbital_file(np.eye(7), "iiii22s")),
        level(start=orbital_file(np.eye(7), "iii2i2s")),
    ]
    assert len({level(), *others}) == 7
    assert level(None, template="XMS-CASPT2").startswith("SA2-XMS-CASPT2(2,2)/6-31G OpenMolcas ")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"text": TEMPLATE + "&ALASKA"}, "gradients and couplings are added"),
        ({"text": TEMPLATE + "LumOrb"}, "Remove `LumOrb`"),
        ({"text": TEMPLATE + ">>> SHELL ls"}, "only modules"),
        ({"text": TEMPLATE.replace("{states}", "{state}")}, "did you mean `states`"),
        ({"text": TEMPLATE.replace("{atoms}", "")}, "must take the geometry"),
        ({"text": TEMPLATE.replace("{atoms}", "{coordinates}"), "basis": "cc-pVDZ"}, "only through {atoms}"),
        ({"template": "xms-caspt2", "extras": ["couplings"]}, "gives no `couplings`"),
        ({"active_space": {"character": "pi"}}, "either"),
        ({"active_space": {"electrons": 3}}, "an even number"),
        ({"basis": "6-31G\n&SCF"}, "cannot be"),
        ({"start": "[Molden Format]"}, "does not begin"),
        ({"start": orbital_file(np.eye(7), "iiii22s")[:600]}, "49 finite coefficients"),
        ({"start": orbital_file(np.eye(7), "iii222s")}, "marks 3 inactive and 3 active"),
    ],
)
def test_bad_input_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        reference, files = resolved(**settings)
        reference.check_with_files(WATER, files)
