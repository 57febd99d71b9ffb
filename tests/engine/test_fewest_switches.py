import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import expm

from aiida_msml.engine.dynamics import amplitudes
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials import tully
from aiida_msml.engine.records.ensemble import FINAL_STATE
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from aiida_msml.engine.units import BOHR, HARTREE
from tests.engine.molecules import Altered, LinearCrossing, collision, morse
from tests.engine.test_hopping import HBAR

MODELS = [tully.single_crossing, tully.dual_crossing, tully.extended_coupling]


def scatter(run, potential, momentum, count=1000, start=-4.0, time_step=0.25, starts=None, **rule):
    """Until a free particle would be at -start."""
    settings = {"time_step": time_step, "duration": -2 * start * BOHR / tully.speed(momentum)}
    settings |= {
        "geometry_interval": time_step if count < 500 else 100,
        "fewest_switches": {"decoherence": None, **rule},
    }
    return run(potential, starts or tully.incoming(count, momentum, start), hopping="fewest-switches", **settings)


def last_populations(ensemble):
    """They are those of the step before the last."""
    return abs(ensemble.files[0][FINAL_STATE]["FewestSwitches.amplitudes"]) ** 2


@pytest.mark.parametrize("model", MODELS)
def test_the_slopes_of_tullys_models_match_finite_differences(model):
    x = np.linspace(-5, 5, 20)
    np.testing.assert_allclose(model(x)[1], (model(x + 1e-6)[0] - model(x - 1e-6)[0]) / 2e-6, atol=1e-9)


@pytest.mark.parametrize(("momentum", "theirs"), [(10, 70), (20, 210), (30, 288)])
def test_the_single_crossing_agrees_with_400_mudslide_trajectories(run, momentum, theirs):
    ensemble = scatter(run, tully.ScatteringPotential(tully.single_crossing), momentum, time_step=0.1)
    ours = int(ensemble.states[:, -1].sum())
    assert stats.fisher_exact([[ours, 1000 - ours], [theirs, 400 - theirs]]).pvalue > 0.01
    assert stats.binomtest(ours, 1000, last_populations(ensemble)[:, 1].mean()).pvalue > 0.01


def three_states(x):
    """All three are coupled, so the result depends on the couplings' relative signs."""
    couplings, slopes = 0.004 * np.array([[0, 1, -0.7], [1, 0.5, 0.8], [-0.7, 0.8, 0]]), np.diag([0.012, 0, -0.009])
    return couplings[..., None] + slopes[..., None] * x, slopes[..., None] + 0 * x


@pytest.mark.parametrize(
    ("model", "start", "time_step"), [(three_states, -2.0, 0.01), (tully.dual_crossing, -5.0, 0.02)]
)
def test_amplitudes_solve_the_diabatic_schrodinger_equation_whatever_the_couplings_signs(run, model, start, time_step):
    """In both models a coupling passes through zero."""
    rng, potential = np.random.default_rng(0), tully.ScatteringPotential(model)
    lower, upper = np.triu_indices(potential.n_states, 1)

    def flip(positions, found):
        signs = rng.choice([-1, 1], (len(positions), potential.n_states))
        return {"couplings": found.couplings * (signs[:, lower] * signs[:, upper])[..., None, None]}

    ensemble = scatter(run, Altered(potential, flip), 40, 6, start, time_step)
    assert ensemble.summary()["hops"]
    for row, ours in enumerate(last_populations(ensemble)[:3]):
        path = tully.coordinate(ensemble.positions[row, :-1].astype(float))
        first, last = np.linalg.eigh(model(path[[0, -1]])[0].transpose(2, 0, 1))[1]
        wave, midway = first[:, 0], model((path[1:] + path[:-1]) / 2)[0].transpose(2, 0, 1)
        for step in expm(-1j * midway * HARTREE * time_step / HBAR):
            wave = step @ wave
        np.testing.assert_allclose(ours, abs(last.T @ wave) ** 2, atol=2e-3)


@pytest.mark.parametrize("learned", [False, True])
def test_a_crossing_narrower_than_a_step_turns_no_sign(learned):
    """The true coupling peaks there, and a learned one does not."""
    gaps, one = np.hypot(np.arange(-3.2, 4), 0.05), np.zeros(1, int)
    history = np.zeros((1, 1, 2, 1, 3)), np.zeros((1, 1, 2))
    for step, gap in enumerate(gaps):
        coupling = np.full((1, 1, 1, 3), (-1) ** step * (1.0 if learned else 1 / gap))
        amplitudes.follow_vectors(one, np.array([[0, 1]]), np.array([[0, gap]]), coupling, *history)
        assert (history[0][0, 0, 0] > 0).all()


def propagated(start, rates, energies, substeps, decoherence=-1.0, kinetic=1.0):
    own, one, probabilities = start[None].copy(), np.zeros(1, int), np.zeros((1, len(start)))
    pairs = np.stack(np.triu_indices(len(start), 1), axis=1)
    arrays = energies[None], energies[None], np.array([kinetic]), rates[:, None].copy()
    amplitudes.propagate(one, pairs, one, *arrays, 0.5, substeps, decoherence, own, np.zeros(1), probabilities)
    return own[0], probabilities[0]


@given(st.integers(0, 1000), st.integers(2, 5), st.integers(1, 20), st.floats(0.01, 100))
def test_a_step_is_unitary_however_coarse_and_hops_cover_the_loss(seed, states, substeps, scale):
    """PyRAI2MD's Euler steps reach a purity of 1.11."""
    rng = np.random.default_rng(seed)
    start = rng.normal(size=(states, 2)) @ [1, 1j]
    start /= np.linalg.norm(start)
    rates = scale * rng.normal(size=(2, states * (states - 1) // 2))
    end, probabilities = propagated(start, rates, scale * rng.normal(size=states), substeps)
    assert np.linalg.norm(end) == pytest.approx(1, abs=1e-12)
    assert probabilities[0] == 0 and probabilities.sum() >= 1 - abs(end[0] / start[0]) ** 2 - 1e-12


def test_decoherence_damps_the_other_states_in_the_energy_based_time():
    start, gaps = np.sqrt([0.5, 0.3, 0.2]) + 0j, np.array([0, 0.4, -1.5])
    end, _ = propagated(start, np.zeros((2, 3)), gaps, 20, decoherence=2.7, kinetic=0.9)
    np.testing.assert_allclose(abs(end[1:]), abs(start[1:]) * np.exp(-0.5 * abs(gaps[1:]) / (HBAR * (1 + 2.7 / 0.9))))
    assert np.linalg.norm(end) == pytest.approx(1)


def test_decoherence_leaves_each_trajectory_in_its_own_state(run):
    potential = tully.ScatteringPotential(tully.single_crossing)
    ensemble = scatter(run, potential, 20, 50, -8.0, decoherence=2.7)
    assert 10 < ensemble.states[:, -1].sum() < 40
    assert last_populations(ensemble)[np.arange(50), ensemble.states[:, -1]].min() > 0.95


def test_curvature_couplings_need_no_vectors_and_are_exact_at_the_centre_of_a_crossing(run):
    """There both are slope v/(2 coupling)."""
    starts, settings = collision(1, 0.1, 1, distance=1.99), {"time_step": 0.01, "duration": 0.11}
    ensemble = run(LinearCrossing(1.0, 0.1), starts, hopping="fewest-switches", **settings)
    assert ensemble.files[0][FINAL_STATE]["FewestSwitches.last_rates"][0] == pytest.approx([0.1 / 0.2], rel=2e-3)


@pytest.mark.parametrize("direction", ["momentum", "coupling", "gradient-difference"])
def test_a_hop_changes_the_momentum_in_its_direction_and_the_whole_next_step_uses_the_new_force(run, direction):
    potential = morse(3, 0.3)
    settings = {"trajectories": 10, "initial_state": 2, "time_step": 0.1, "duration": 12, "geometry_interval": 0.1}
    ensemble = run(potential, hopping="fewest-switches", fewest_switches={"rescale": direction}, **settings)
    _, firsts = np.unique(ensemble.hops["trajectory"], return_index=True)
    assert len(firsts) > 4
    masses = np.array(ensemble.molecule.masses)[:, None] / 0.009648533
    for hop in ensemble.hops[firsts]:
        row, step, old, new = hop[["trajectory", "step", "source", "target"]]
        path, velocities = (
            values[row, step - 1 : step + 2].astype(float) for values in (ensemble.positions, ensemble.velocities)
        )
        found = potential.evaluate_states(path, range(3))
        kicks = -found.gradients * 0.05 / masses
        arrived = velocities[0] + kicks[0, old] + kicks[1, old]
        along = {
            "momentum": masses * arrived,
            "coupling": found.couplings[1, old + new - 1],
            "gradient-difference": found.gradients[1, new] - found.gradients[1, old],
        }[direction].ravel()
        change = (masses * (velocities[1] - arrived)).ravel()
        assert abs(change @ along) == pytest.approx(np.linalg.norm(change) * np.linalg.norm(along), rel=1e-6)
        np.testing.assert_allclose(velocities[2], velocities[1] + kicks[1, new] + kicks[2, new], atol=1e-6)
        gained = (masses * (velocities[1] ** 2 - arrived**2)).sum() / 2
        assert gained == pytest.approx(found.energies[1, old] - found.energies[1, new], abs=1e-4)


@pytest.mark.parametrize("reverse", [False, True])
def test_frustrated_hops_are_recorded_and_reverse_only_on_request(run, reverse):
    """At this momentum the upper state is out of reach. Sideways motion must not pay for it."""
    starts = tully.incoming(200, 5.5, -2.0)
    starts.velocities[:, 1, 1] = 0.3
    potential = tully.ScatteringPotential(tully.single_crossing)
    ensemble = scatter(run, potential, 5.5, 200, -2.0, starts=starts, reverse_frustrated=reverse)
    assert len(ensemble.hops) > 5 and ensemble.hops["frustrated"].all() and not ensemble.states[()].any()
    turns = np.bincount(ensemble.hops["trajectory"], minlength=200) * reverse
    np.testing.assert_array_equal(np.sign(ensemble.endings["velocities"][:, 1, 0]), (-1) ** turns)
    assert (ensemble.endings["velocities"][:, 1, 1] == 0.3).all()


@pytest.mark.parametrize("hopping", ["zhu-nakamura", "fewest-switches"])
def test_velocities_are_never_scaled_to_hide_a_drift(run, hopping):
    sloping = Altered(morse(), lambda x, found: {"energies": found.energies - 10 * x[:, :1, 0]})
    ensemble = run(sloping, trajectories=4, hopping=hopping, duration=20, max_energy_drift=0.1)
    assert ensemble.summary()["outcomes"] == {"energy_drift": 4}


@pytest.mark.parametrize(
    "settings",
    [
        {"hopping": "fewest-switches", "fewest_switches": {"couplings": "vectors"}},
        {"hopping": "fewest-switches", "fewest_switches": {"rescale": "coupling"}},
        {"excitation_window": {"by_brightness": True}},
    ],
)
def test_what_a_potential_lacks_is_refused(settings):
    parsed = EnsembleSettings.parse(settings)
    parsed.check_extras(morse().offers, "It", "add {}")
    with pytest.raises(InputError, match=r"It gives no .*: add (couplings|oscillator_strengths)"):
        parsed.check_extras([], "It", "add {}")
