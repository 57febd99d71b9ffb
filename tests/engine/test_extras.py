"""Couplings and oscillator strengths of the reference methods, against finite differences and PySCF's own."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyscf import fci, mcscf, scf
from pyscf.nac.sacasscf import NonAdiabaticCouplings

from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.records.frames import EXTRAS
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.quantum_chemistry import CisSettings, TdaSettings
from aiida_msml.engine.settings.stand_ins import MorseSettings
from aiida_msml.engine.units import BOHR, HARTREE
from tests.engine.test_quantum_chemistry import BENT, WATER, _one_thread, casscf, mole_of  # noqa: F401


def with_extras(reference, molecule, extras, states=(), **runtime):
    potential = reference.build(molecule, Runtime(**runtime))
    potential.include(extras)
    return potential, potential.evaluate_states(BENT[None], states)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_morse_couplings_turn_the_states(seed):
    """With two states, gap^2 = (V_11 - V_00)^2 + 4 c^2 fixes the mixing angle, whose gradient is the coupling."""
    potential = MorseSettings(coupling=0.3, extras=EXTRAS).build(Molecule((8, 1, 1)), Runtime())
    positions = np.array([[0, 0, 0], [1.0, 0, 0], [0.3, 1.0, 0]]) + np.random.default_rng(seed).normal(0, 0.1, (3, 3))
    assert potential.evaluate_states(positions[None], []).couplings is None
    potential.include(EXTRAS)
    steps = 1e-5 * np.eye(9).reshape(9, 3, 3)
    found = potential.evaluate_states(np.concatenate([positions[None], positions + steps, positions - steps]), [])
    gaps = np.diff(found.energies)[:, 0]
    angles = np.arcsin(0.6 / gaps) / 2
    expected = gaps[0] * (angles[1:10] - angles[10:]) / 2e-5
    coupling = found.couplings[0, 0].ravel()
    np.testing.assert_allclose(np.sign(coupling @ expected) * coupling, expected, atol=1e-5)
    assert found.oscillator_strengths.min() > 0
    assert np.ptp(found.oscillator_strengths) < 1e-4


def test_casscf_extras_match_pyscf():
    reference = casscf(4, 3, states=3)
    _, found = with_extras(reference, WATER, EXTRAS, [2, 0])
    _, plain = with_extras(reference, WATER, (), [2, 0])
    assert plain.couplings is None and plain.oscillator_strengths is None
    assert found.gradients == pytest.approx(plain.gradients, abs=1e-10)

    field = scf.RHF(mole_of(WATER, BENT, "sto-3g")).run()
    stock = mcscf.CASSCF(field, 3, 4).fix_spin_(shift=1.0, ss=0).state_average([1 / 3] * 3).set(conv_tol=1e-12)
    stock.kernel(mcscf.project_init_guess(stock, np.hstack([field.mo_coeff[:, :3], found.orbitals[0]])))
    active = stock.mo_coeff[:, 3:6]
    for pair, (lower, upper) in enumerate(combinations(range(3), 2)):
        expected = NonAdiabaticCouplings(stock, mult_ediff=True, use_etfs=True).kernel(state=(lower, upper))
        coupling = found.couplings[0, pair] * BOHR / HARTREE
        assert abs(expected).max() > 1e-3
        assert np.sign(np.vdot(coupling, expected)) * coupling == pytest.approx(expected, abs=2e-5)
        density = active @ fci.direct_spin1.trans_rdm1(stock.ci[lower], stock.ci[upper], 3, 4) @ active.T
        dipole = np.einsum("xij,ij->x", field.mol.intor("int1e_r"), density)
        strength = 2 / 3 * (stock.e_states[upper] - stock.e_states[lower]) * dipole @ dipole
        assert found.oscillator_strengths[0, pair] == pytest.approx(strength, abs=1e-5)
    assert found.couplings.sum(axis=2) == pytest.approx(0, abs=1e-8)


def test_cis_strengths_match_pyscf_and_the_states_as_determinants():
    _, found = with_extras(CisSettings(basis="sto-3g", states=5), WATER, ["oscillator_strengths"])
    field = scf.RHF(mole_of(WATER, BENT, "sto-3g")).run(conv_tol=1e-11)
    stock = field.TDA().run(nstates=10)
    assert found.oscillator_strengths[0, :4] == pytest.approx(stock.oscillator_strength()[:4], abs=1e-5)

    ground = np.zeros((21, 21))
    ground[0, 0] = 1
    states = [ground]
    for amplitudes, _ in stock.xy[:4]:
        excitation = np.zeros((7, 7))
        excitation[5:, :5] = amplitudes.T
        states.append(fci.direct_spin1.contract_1e(excitation + excitation.T, ground, 7, 10))
    dipole = field.mo_coeff.T @ field.mol.intor("int1e_r") @ field.mo_coeff
    expected = [
        2 / 3 * (e - d) * (np.tensordot(dipole, fci.direct_spin1.trans_rdm1(bra, ket, 7, 10)) ** 2).sum()
        for (d, bra), (e, ket) in combinations(zip([0, *stock.e], states, strict=False), 2)
    ]
    assert max(expected[4:]) > 1e-3
    assert found.oscillator_strengths[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("reference", [casscf(states=1), CisSettings(basis="sto-3g", states=1)])
def test_one_state_has_no_pairs(reference):
    _, found = with_extras(reference, WATER, reference.offers, [0])
    assert found.failures == [""] and found.oscillator_strengths.shape == (1, 0)


@pytest.mark.parametrize("method", [CisSettings, TdaSettings])
def test_single_excitations_refuse_couplings(method):
    with pytest.raises(InputError, match="gives no `couplings`"):
        method.parse({"extras": ["couplings"]})
    with pytest.raises(InputError, match="gives no couplings"):
        method(basis="sto-3g").build(WATER, Runtime()).include(["couplings"])


def test_the_journal_tells_requests_with_other_extras_apart(tmp_path):
    triplet, reference = replace(WATER, multiplicity=3), casscf(4, 4, indices=[3, 4, 5, 6])
    runs = [
        with_extras(reference, triplet, extras, checkpoints=Checkpoints(tmp_path)) for extras in ((), EXTRAS, EXTRAS)
    ]
    assert [potential.recalled for potential, _ in runs] == [0, 0, 1]
    for name in EXTRAS:
        assert np.array_equal(getattr(runs[1][1], name), getattr(runs[2][1], name))
