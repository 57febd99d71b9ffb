"""What an ensemble stores, and starts that are drawn by brightness."""

import numpy as np
import pytest
from scipy import stats

from aiida_msml.engine.errors import CalculationError
from aiida_msml.engine.formats.trajectories import write_trajectories
from aiida_msml.engine.potentials.base import Prediction
from aiida_msml.engine.potentials.learned.torch_backend import TorchBackend
from aiida_msml.engine.records.ensemble import open_ensemble, write_ensemble
from aiida_msml.engine.sampling.wigner import sample_initial_conditions, sample_wigner
from aiida_msml.engine.settings.dynamics import EnsembleSettings, WignerSettings
from tests.engine.molecules import Altered, morse, water_modes
from tests.engine.test_resumed_dynamics import RECIPES


def bright_morse(states):
    potential = morse(states)
    potential.include(["oscillator_strengths"])
    return potential


def test_an_ensemble_carries_the_oscillator_strengths_that_its_potential_offers(run):
    ensemble = run(morse(3), trajectories=2, duration=5)
    exact = bright_morse(3).evaluate_states(ensemble.positions[1].astype(float), []).oscillator_strengths
    np.testing.assert_allclose(ensemble.oscillator_strengths[1, ::4], exact, rtol=1e-3, atol=1e-7)
    assert run(morse(3), trajectories=1, duration=1, oscillator_strengths=False).oscillator_strengths is None


def test_a_thinned_ensemble_keeps_every_state_and_hop(run, tmp_path):
    settings = {"trajectories": 16, "duration": 100, "stop_after_ground_state": 30}
    full, thin = run(morse(), **settings), run(morse(), energy_interval=5, geometry_interval=9, **settings)
    assert (thin.energy_stride, thin.stride) == (20, 40) and len(thin.hops) > 10 and (thin.hops == full.hops).all()
    for name, every in (("states", 1), ("energies", 20), ("oscillator_strengths", 20), ("positions", 10)):
        np.testing.assert_array_equal(getattr(thin, name)[()], getattr(full, name)[:, ::every])
    np.testing.assert_array_equal(thin.conserved_energies(3), full.conserved_energies(3)[::20])
    assert thin.files[0]["states"].id.get_storage_size() < full.states[()].nbytes / 10

    write_ensemble(tmp_path / "copy.h5", thin)
    with open_ensemble(tmp_path / "copy.h5") as copy:
        write_trajectories(tmp_path / "copy.xyz", copy)
    comments = [line for line in (tmp_path / "copy.xyz").read_text().splitlines() if "step=" in line]
    steps = [int(line.partition("step=")[2].split()[0]) for line in comments]
    assert ["energies=" in line for line in comments] == [step % 20 == 0 for step in steps]


class OnTorch(Altered):
    backend = TorchBackend("cpu")

    def evaluate(self, positions, gradient_states):
        found = vars(self.inner.evaluate(positions.numpy(), gradient_states.numpy()))
        return Prediction(**{name: self.backend.put(values) for name, values in found.items() if values is not None})


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_part_runs_and_continues_alike_on_torch_tensors(run, recipe):
    settings = {"trajectories": 8, "duration": 12, **RECIPES[recipe]}
    on_torch = OnTorch(morse(), None)
    expected, found = run(morse(), **settings), run(on_torch, run(on_torch, **settings | {"duration": 3}), **settings)
    assert len(expected.hops) or recipe == "gap-driven"
    np.testing.assert_array_equal(found.states[()], expected.states[()])
    np.testing.assert_allclose(found.endings["positions"], expected.endings["positions"], atol=1e-8)


def uneven():
    """Both excited states reach into the window. S1 brightens with one coordinate, and S2 is evenly bright."""

    def change(positions, found):
        height = positions[:, 1, 1] - 0.31
        strengths = np.stack([30 * height**2, 0.1 + 0 * height, 9 + 0 * height], axis=1)
        return {"energies": [0, 4, 4.3] + height[:, None] * [0, 1, 2], "oscillator_strengths": strengths}

    return Altered(morse(3), change)


def test_geometries_and_states_are_drawn_by_brightness_in_any_split():
    settings = EnsembleSettings(trajectories=600, excitation_window={"by_brightness": True})
    starts = sample_initial_conditions([water_modes()], settings, uneven())
    pool = sample_wigner(water_modes(), WignerSettings(seed=9), np.arange(5000))[0]
    found, heights = uneven().evaluate_states(pool, []), pool[:, 1, 1]
    weights = found.oscillator_strengths[:, :2] * (abs(found.energies[:, 1:] - 4) <= 0.3)
    assert stats.binomtest(int((starts.states == 2).sum()), 600, weights[:, 1].sum() / weights.sum()).pvalue > 0.01
    order = heights.argsort()
    for state, own in enumerate(weights[order].T, start=1):
        shares = np.interp(starts.positions[starts.states == state, 1, 1], heights[order], own.cumsum() / own.sum())
        assert stats.kstest(shares, "uniform").pvalue > 0.01

    part = sample_initial_conditions([water_modes()], settings.split([590, 600])[0], uneven())
    np.testing.assert_array_equal(part.states, starts.states[590:])
    np.testing.assert_allclose(part.positions, starts.positions[590:], atol=1e-12)


def test_a_window_with_only_dark_states_is_an_error():
    dark = Altered(morse(), lambda x, found: {"oscillator_strengths": np.zeros((len(x), 1))})
    with pytest.raises(CalculationError, match="Too few"):
        sample_initial_conditions([water_modes()], EnsembleSettings(excitation_window={"by_brightness": True}), dark)
