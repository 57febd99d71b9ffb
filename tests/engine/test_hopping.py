import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import constants, stats

from aiida_msml.engine.analysis.populations import populations
from aiida_msml.engine.dynamics import recorder
from aiida_msml.engine.randomness import uniform
from aiida_msml.engine.records.ensemble import Outcome
from tests.engine.molecules import (
    CARBON_MONOXIDE,
    WATER_POSITIONS,
    Altered,
    LinearCrossing,
    collision,
    morse,
)

HBAR = constants.hbar / constants.e * 1e15  # eV fs
AMU = constants.atomic_mass * 1e10 / constants.e  # eV fs^2 / Angstrom^2


def total_energy(ensemble):
    states = ensemble.states[()].astype(int)
    potential = np.take_along_axis(ensemble.energies[()], states[..., None], axis=2)[..., 0]
    return potential + ensemble.kinetic_energies[()]


def test_morse_gradients_match_finite_differences():
    potential, positions = morse(3), 0.7 * WATER_POSITIONS + np.random.default_rng(0).normal(0, 0.05, (3, 3))
    steps = 1e-5 * np.eye(9).reshape(9, 3, 3)
    forward, backward = (potential.evaluate_states(positions + sign * steps, []).energies for sign in (1, -1))
    analytic = potential.evaluate_states(positions[None], [0, 1, 2]).gradients[0]
    np.testing.assert_allclose(analytic.reshape(3, 9), (forward - backward).T / 2e-5, atol=1e-6)


@pytest.mark.parametrize(("coupling", "speed"), [(0.03, 0.05), (0.08, 0.1), (0.1, 0.2)])
def test_hop_probability_is_the_landau_zener_value(run, coupling, speed):
    slope, count = 1.0, 2000
    ensemble = run(LinearCrossing(slope, coupling), collision(count, speed, 1), time_step=0.01, duration=0.8 / speed)
    carbon, oxygen = CARBON_MONOXIDE.masses
    gained = np.hypot(slope * 0.5, coupling) - coupling
    at_crossing = np.sqrt(speed**2 + 2 * gained / (AMU * carbon * oxygen / (carbon + oxygen)))
    expected = np.exp(-2 * np.pi * coupling**2 / (HBAR * at_crossing * 2 * slope))
    np.testing.assert_allclose(ensemble.hops["probability"], expected, rtol=2e-3)
    assert stats.binomtest(len(ensemble.hops), count, expected).pvalue > 0.001


def test_energy_is_conserved_across_hops_to_second_order(run):
    drifts = []
    for time_step in (0.04, 0.02):
        ensemble = run(morse(), trajectories=40, time_step=time_step, duration=30, reduced_reservoir=False)
        made = ensemble.hops[~ensemble.hops["frustrated"]]
        assert (made["target"] < made["source"]).sum() > 20 and (made["target"] > made["source"]).sum() > 5
        totals = total_energy(ensemble)
        drifts.append(np.median(abs(totals - totals[:, :1]).max(axis=1)))
        jumps = totals[made["trajectory"], made["step"] + 1] - totals[made["trajectory"], made["step"] - 1]
        assert abs(jumps).max() < made["gap"].min() / 100
    assert 3 < drifts[0] / drifts[1] < 5


def test_a_hop_is_at_the_gap_minimum_and_the_next_step_uses_the_new_force(run):
    potential = LinearCrossing(1.0, 0.01)
    ensemble = run(potential, collision(1, 0.1, 1), time_step=0.05, duration=8, geometry_interval=0.05)
    [step] = ensemble.hops["step"]
    assert step == np.diff(ensemble.energies[0], axis=1).argmin()
    assert list(ensemble.states[0, step - 1 : step + 1]) == [1, 0]
    positions, velocities = ensemble.hops["positions"][0], ensemble.velocities[0, step]
    force = -potential.evaluate_states(positions[None], [0]).gradients[0, 0]
    acceleration = force / (AMU * np.array(CARBON_MONOXIDE.masses)[:, None])
    expected = positions + 0.05 * velocities + 0.05**2 / 2 * acceleration
    np.testing.assert_allclose(ensemble.positions[0, step + 1], expected, atol=2e-7)


def test_the_reduced_reservoir_refuses_upward_hops_and_changes_nothing(run):
    potential, settings = LinearCrossing(0.2, 0.03), {"time_step": 0.05, "duration": 20}
    starts = collision(200, 0.05, 0)
    starts.n_modes[:] = 30
    refused = run(potential, starts, **settings)
    assert len(refused.hops) > 20 and refused.hops["frustrated"].all()
    plain = run(potential, starts, hopping="none", **settings)
    np.testing.assert_array_equal(refused.endings["velocities"], plain.endings["velocities"])
    allowed = run(potential, starts, reduced_reservoir=False, **settings)
    assert len(allowed.hops) == len(refused.hops) and not allowed.hops["frustrated"].any()


def test_a_trajectory_does_not_depend_on_its_batch(run, monkeypatch):
    settings = {"duration": 60, "stop_after_ground_state": 3, "seed": 4}
    whole = run(morse(), trajectories=30, **settings)
    monkeypatch.setattr(recorder, "BUFFER_BYTES", 1)
    monkeypatch.setattr(recorder, "LEAST_TRAJECTORY_BYTES", 500)
    part = run(morse(), trajectories=9, first_trajectory=21, cores=2, **settings)
    np.testing.assert_array_equal(part.states[()], whole.states[21:])
    np.testing.assert_allclose(part.positions[()], whole.positions[21:], atol=1e-6)
    assert len(set(whole.endings["step"])) > 3


@given(st.integers(0, 2**53 - 1), st.integers(0, 10**8))
def test_random_streams_are_uniform_and_independent(seed, step):
    trajectories = np.arange(4000)
    draws = uniform(seed, trajectories, step)
    assert stats.kstest(draws, "uniform").pvalue > 1e-5
    for other in (uniform(seed, trajectories, step + 1), uniform(seed + 1, trajectories, step), np.roll(draws, 1)):
        assert abs(np.corrcoef(draws, other)[0, 1]) < 0.08


def test_trajectories_stop_the_given_time_after_reaching_the_ground_state(run):
    ensemble = run(morse(), trajectories=30, duration=60, stop_after_ground_state=2)
    relaxed = ensemble.endings[ensemble.endings["outcome"] == Outcome.RELAXED]
    assert len(relaxed) > 15
    for ending in relaxed:
        states = ensemble.states[ending["trajectory"]]
        last = ending["step"]
        assert list(states[last - 9 : last + 2]) == [1, *[0] * 9, -1][: len(states) - last + 9]
    assert populations(ensemble).populations[0, -1] >= len(relaxed) / 30 - 1e-12


def test_a_small_gap_counts_as_the_decay_of_a_single_reference_method(run):
    ensemble = run(LinearCrossing(1.0, 0.01), collision(5, 0.1, 1), time_step=0.05, duration=10, decay_gap=0.2)
    assert (ensemble.endings["outcome"] == Outcome.DECAYED).all() and not len(ensemble.hops)
    gaps = np.diff(ensemble.energies[0], axis=1)[: ensemble.endings["step"][0] + 1, 0]
    assert gaps[-1] < 0.2 < gaps[:-1].min()
    assert list(populations(ensemble).populations[:, -1]) == [1, 0]


@pytest.mark.parametrize(
    ("outcome", "change"),
    [
        (
            Outcome.NON_FINITE,
            lambda far, found: {"gradients": np.where(far[:, None, None, None], np.nan, found.gradients)},
        ),
        (Outcome.NON_FINITE, lambda far, found: {"energies": np.where(far[:, None], np.inf, found.energies)}),
        (Outcome.ENERGY_DRIFT, lambda far, found: {"energies": found.energies - far[:, None]}),
    ],
)
def test_a_broken_trajectory_is_stopped_and_spares_its_batch(run, outcome, change):
    starts = collision(4, 0.1, 0, distance=2.5)
    starts.positions[1, :, 1] = 7
    potential = Altered(LinearCrossing(0.1, 1), lambda x, found: change((x[:, 0, 1] > 1) & (x[:, 1, 0] > 2.7), found))
    ensemble = run(potential, starts, duration=10)
    assert list(ensemble.endings["outcome"]) == [0, outcome, 0, 0]
    assert ensemble.summary()["broken"] == 1 and list(ensemble.certain) == [True, False, True, True]


def test_collapsing_atoms_are_caught(run):
    ensemble = run(LinearCrossing(0.01, 1), collision(1, -0.1, 0), duration=14)
    assert ensemble.endings["outcome"][0] == Outcome.OVERLAP and not len(run.candidates)


def test_broken_trajectories_do_not_bias_populations(run):
    """Half the trajectories break early in the excited state; the rest then decay with probability P."""
    starts = collision(1000, 0.1, 1)
    starts.positions[::2, :, 1] = 7
    crossing = LinearCrossing(1.0, 0.1)
    potential = Altered(
        crossing, lambda x, found: {"energies": found.energies - ((x[:, :1, 1] > 1) & (x[:, 1:, 0] > 1.6))}
    )
    ensemble = run(potential, starts, time_step=0.05, duration=8)
    found = populations(ensemble)
    assert found.observed[0] == 1000 and found.observed[-1] == 500
    assert found.populations[0, -1] == pytest.approx(len(ensemble.hops) / 500)
    assert found.lower[0, -1] < ensemble.hops["probability"][0] < found.upper[0, -1]
    interval = stats.binomtest(len(ensemble.hops), 500).proportion_ci(method="wilson")
    np.testing.assert_allclose([found.lower[0, -1], found.upper[0, -1]], interval, atol=1e-4)
