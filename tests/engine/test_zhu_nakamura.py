from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from aiida_msml.engine.potentials.base import Potential, Prediction
from aiida_msml.engine.records.ensemble import Outcome
from tests.engine.molecules import CARBON_MONOXIDE, Altered, collision, morse
from tests.engine.test_hopping import AMU, HBAR

MASS = AMU / (1 / CARBON_MONOXIDE.masses[0] + 1 / CARBON_MONOXIDE.masses[1])
FORMS = ["stable", "three-point"]


class Crossing(Potential):
    """Straight diabats that cross at x = 2 Angstrom, with a spring along y and perhaps a lower state far away."""

    def __init__(self, slopes=(1.0, -1.0), coupling=0.05, spring=0.0, spectator=False):
        self.slopes, self.coupling, self.spring, self.n_states = slopes, coupling, spring, 2 + spectator

    def evaluate(self, positions, gradient_states):
        x, y, _ = (positions[:, 1] - positions[:, 0] - [2, 0, 0]).T
        mean, half = np.mean(self.slopes), np.diff(self.slopes)[0] / 2
        root = np.hypot(half * x, self.coupling)
        energies = np.stack([0.3 * x - 6, mean * x - root, mean * x + root], 1) + self.spring * y[:, None] ** 2 / 2
        slopes = np.zeros((len(x), 3, 3))
        slopes[..., 0] = np.stack([0 * x + 0.3, mean - half**2 * x / root, mean + half**2 * x / root], 1)
        slopes[..., 1] = self.spring * y[:, None]
        wanted = slopes[:, -self.n_states :][np.arange(len(x))[:, None], gradient_states]
        return Prediction(energies[:, -self.n_states :], np.stack([-wanted, wanted], axis=2))

    def energy_at_crossing(self, speed):
        """Et - Ex of a trajectory from 1.5 Angstrom on the upper surface."""
        return MASS * speed**2 / 2 - np.mean(self.slopes) / 2 + np.hypot(np.diff(self.slopes)[0] / 4, self.coupling)

    def landau_zener(self, energy):
        at_crossing = np.sqrt(2 * energy / MASS)
        return np.exp(-2 * np.pi * self.coupling**2 / (HBAR * at_crossing * abs(np.diff(self.slopes)[0])))

    def zhu_nakamura(self, energy):
        product, difference, gap = np.prod(self.slopes), abs(np.diff(self.slopes)[0]), 2 * self.coupling
        a2 = HBAR**2 * np.sqrt(abs(product)) * difference / (2 * MASS * gap**3)
        b2 = energy * difference / (np.sqrt(abs(product)) * gap)
        return np.exp(-np.pi / (4 * np.sqrt(a2)) * np.sqrt(2 / (b2 + np.sqrt(abs(b2**2 + np.sign(product))))))


def cross(run, potential, speed=0.1, count=20, sideways=0.0, time_step=0.1, form="stable", **settings):
    starts = collision(count, speed, potential.n_states - 1)
    starts.velocities[:, 1, 1] = sideways
    settings = {"duration": 0.6 / speed, "zhu_nakamura": {"form": form}, **settings}
    return run(potential, starts, hopping="zhu-nakamura", time_step=time_step, **settings)


def probability(ensemble):
    return ensemble.hops["probability"][0]


@pytest.mark.parametrize(("coupling", "speed"), [(0.05, 0.1), (0.15, 0.2)])
def test_fast_passages_hop_with_the_landau_zener_probability(run, coupling, speed):
    potential = Crossing(coupling=coupling)
    ensemble = cross(run, potential, speed, count=1000)
    expected = potential.landau_zener(potential.energy_at_crossing(speed))
    assert probability(ensemble) == pytest.approx(expected, rel=2e-3)
    assert stats.binomtest(len(ensemble.hops), 1000, expected).pvalue > 0.001


@pytest.mark.parametrize("slopes", [(0.3, -0.3), (0.45, 0.05)])
def test_slow_passages_follow_zhu_and_nakamura_where_that_differs(run, slopes):
    potential, energy = Crossing(slopes, coupling=0.012), 0.016
    starts = collision(100, 0, 1, distance=1.98)
    [[_, height]] = potential.evaluate_states(starts.positions[:1], []).energies
    starts.velocities[:, 1, 0] = np.sqrt(2 * (energy - height) / MASS)
    ensemble = run(potential, starts, hopping="zhu-nakamura", time_step=0.05, duration=12)
    assert probability(ensemble) == pytest.approx(potential.zhu_nakamura(energy), abs=5e-4)
    assert abs(probability(ensemble) - potential.landau_zener(energy)) > 5e-3


def test_only_the_three_point_form_depends_on_the_time_step(run):
    potential, steps = Crossing(), (0.5, 0.1, 0.02)
    stable, published = (
        [probability(cross(run, potential, count=200, time_step=step, form=form)) for step in steps] for form in FORMS
    )
    np.testing.assert_allclose(stable, potential.landau_zener(potential.energy_at_crossing(0.1)), atol=0.003)
    assert published[0] > 0.7 and published[1] < published[0] - 0.2 and published[2] < 0.2


@pytest.mark.parametrize("form", FORMS)
def test_a_spectator_state_changes_nothing(run, form):
    """PyRAI2MD takes the gradients of states 0 and 1, whichever states cross."""
    alone, watched = (cross(run, Crossing(spectator=extra), time_step=0.5, form=form) for extra in (False, True))
    assert len(alone.hops) and (watched.hops["target"] == 1).all()
    np.testing.assert_allclose(watched.hops["probability"], alone.hops["probability"], rtol=1e-12)


@pytest.mark.parametrize(("form", "spring"), [("stable", 0), ("stable", 30), ("three-point", 0)])
def test_perpendicular_motion_neither_helps_a_hop_nor_pays_for_it(run, form, spring):
    """PyRAI2MD uses the whole kinetic energy, and gives NaN for the coordinates at rest that these all have."""
    potential, settings = Crossing(spring=spring), {"time_step": 0.25, "form": form}
    still, moving = (cross(run, potential, sideways=speed, **settings) for speed in (0, 0.1))
    unhopped = run(
        potential,
        replace(collision(1, 0.1, 1), velocities=moving.velocities[:1, 0].astype(float)),
        hopping="none",
        time_step=0.25,
        duration=6,
    )
    assert 0.3 < probability(still) == pytest.approx(probability(moving), rel=1e-9)
    assert abs(moving.endings["velocities"][..., 1] - unhopped.endings["velocities"][..., 1]).max() < 1e-7


@pytest.mark.parametrize("form", FORMS)
def test_the_hop_is_at_the_minimum_and_keeps_the_energy(run, form):
    """PyRAI2MD hops a step late."""
    ensemble = cross(run, Crossing(), time_step=0.25, form=form)
    row, step = ensemble.hops[["trajectory", "step"]][0]
    assert step == np.diff(ensemble.energies[row], axis=1).argmin() and ensemble.states[row, step] == 0
    assert np.ptp(ensemble.conserved_energies(row)) < ensemble.hops["gap"][0] / 20


def test_an_upward_hop_is_frustrated_without_enough_energy_along_its_direction(run):
    starts = collision(200, 0.0, 0, distance=1.99)
    starts.velocities[:, 1] = [0.008, 0.2, 0]  # 0.02 eV towards a gap of 0.04 eV, and 30 eV sideways
    ensemble = run(Crossing(coupling=0.02), starts, hopping="zhu-nakamura", time_step=0.05, duration=4)
    assert len(ensemble.hops) > 5 and ensemble.hops["frustrated"].all() and not ensemble.states[()].any()


def test_wide_gaps_cost_no_gradients_and_give_no_hops(run):
    assert not len(cross(run, Crossing(), zhu_nakamura={"max_gap": 0.09}).hops)


def test_a_failed_gradient_at_a_crossing_breaks_the_trajectory(run):
    def fail(positions, found):
        return {"gradients": found.gradients * (np.nan if found.gradients.shape[1] == 2 else 1)}

    assert (cross(run, Altered(Crossing(), fail), count=2).endings["outcome"] == Outcome.NON_FINITE).all()


def test_hops_keep_the_momentum_of_a_molecule(run):
    ensemble = run(morse(3), trajectories=20, initial_state=2, hopping="zhu-nakamura", time_step=0.1, duration=25)
    assert ensemble.summary()["hops"] > 15
    assert abs(np.einsum("a,tax->tx", ensemble.molecule.masses, ensemble.endings["velocities"])).max() < 1e-10
