"""Couplings and oscillator strengths of the reference methods, against finite differences and PySCF's own."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.records.frames import EXTRAS
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.stand_ins import MorseSettings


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
