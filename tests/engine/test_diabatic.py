from dataclasses import replace

import numpy as np
import pytest
from ase.build import molecule as g2
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from aiida_msml.engine.arrays import Backend
from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.errors import InputError, TerminatedError
from aiida_msml.engine.phases import aligned
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.potentials.learned.cpu_potential import CpuPotential
from aiida_msml.engine.records.frames import EXTRAS, Frames, make_origins
from aiida_msml.engine.records.model import Model
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.search import SearchSettings
from aiida_msml.engine.training.checks import check_trainable
from aiida_msml.engine.training.data import make_examples
from aiida_msml.engine.training.heads import with_imaginary_outputs
from aiida_msml.engine.training.initial import make_card
from aiida_msml.engine.training.loop import fit
from aiida_msml.engine.training.loss import EnergyLoss
from aiida_msml.engine.training.objective import Objective
from tests.engine.learned_models import DISTANCES, ethane, labelled, random_weights, water
from tests.engine.test_learned_extras import GELU, predicted, weights
from tests.engine.test_learned_potential import saved

DIABATIC = DISTANCES.changed(network={"kind": "diabatic"})
ETHYLENE = Molecule(tuple(g2("C2H4").numbers))  # atoms 2 and 3 are on carbon 0
GENERIC, SYMMETRIC = Molecule((8, 1, 9)), Molecule((8, 1, 1))
SLOPE = 3.0  # eV/Angstrom


def triangles(x, y):
    """x stretches both bonds, and y one against the other. Swapping the outer atoms changes the sign of y."""
    x, y = np.broadcast_arrays(np.atleast_1d(x), y)
    positions = np.zeros((len(x), 3, 3))
    positions[:, 1, 0], positions[:, 2, 1] = 1 + x + y, 1 + x - y
    return positions


def cone(molecule, count, seed=0):
    """H = SLOPE [[x, y], [y, -x]]"""
    x, y = np.random.default_rng(seed).uniform(-0.12, 0.12, (2, count))
    by_x, by_y = np.zeros((2, 3, 3))
    by_x[:, :2], by_y[:, :2] = [[-0.5, -0.5], [0.5, 0], [0, 0.5]], [[-0.5, 0.5], [0.5, 0], [0, -0.5]]
    radius, sides = np.hypot(x, y), np.array([-SLOPE, SLOPE])
    cosine, sine = ((values / radius)[:, None, None, None] for values in (x, y))
    forces = -sides[:, None, None] * (cosine * by_x + sine * by_y)
    couplings = SLOPE * (cosine * by_y - sine * by_x)
    origins = make_origins(count, "test")
    return Frames(molecule, triangles(x, y), radius[:, None] * sides, forces, origins, couplings=couplings)


def ethylene(count, seed=0, **options):
    positions = g2("C2H4").positions + np.random.default_rng(seed).normal(0, 0.08, (count, 6, 3))
    return labelled(ETHYLENE, positions, **options)


def untrained(frames, seed=0, **changes):
    card, random = make_card([frames], DIABATIC.changed(**changes), None), np.random.default_rng(seed)
    extras = {name: random_weights(card, name, random) for name in card.extras}
    return Model(card, random_weights(card, "energies", random), extras)


@pytest.mark.parametrize(
    ("molecule", "descriptor"), [(GENERIC, "ani"), (GENERIC, "inverse-distance"), (SYMMETRIC, "inverse-distance")]
)
def test_a_trained_gap_opens_linearly_in_both_branching_directions(molecule, descriptor):
    """Some seeds round the cone off, which their loss shows. The couplings' own networks get one step, so what is
    right about the couplings comes from the eigenvectors."""
    shape = {"kind": descriptor, "radial_shifts": 8, "angular_shifts": 1, "sections": 2}
    settings = DIABATIC.changed(steps=400, descriptor=shape, extras=["couplings"], extras_steps=1)
    results = (fit([cone(molecule, 100)], settings.changed(seed=seed), Runtime()) for seed in (2, 3, 4))
    model = min(results, key=lambda result: result.history[-1]["training_loss"]).model
    potential = CpuPotential(model, molecule)

    def gaps(x, y):
        return np.diff(potential.evaluate_states(triangles(x, y), []).energies)[:, 0]

    options = {"initial_simplex": [[0.02, 0], [0, 0.02], [-0.02, -0.01]], "xatol": 1e-6}
    x, y = minimize(lambda point: gaps(*point)[0], [0, 0], method="Nelder-Mead", options=options).x
    assert np.hypot(x, y) < 0.005 and 0 <= gaps(x, y) < 1e-4
    steps = np.outer([-1, 1], [1e-4, 1e-3, 1e-2, 1e-1]).ravel()
    for opened in (gaps(x + steps, y), gaps(x, y + steps)):
        np.testing.assert_allclose(opened, 2 * SLOPE * abs(steps), rtol=0.15)

    near = cone(molecule, 40, seed=1)
    near = near[np.diff(near.energies)[:, 0] > 0.2]
    found = aligned(predicted(model, near).couplings, near.couplings)
    assert np.linalg.norm(found - near.couplings) < 0.15 * np.linalg.norm(near.couplings)


@given(st.integers(1, 6), st.integers(0, 1000), st.sampled_from([None, (), (0,)]))
def test_states_are_ordered_invariant_and_have_the_right_gradients(states, seed, odd_atoms):
    frames = ethylene(2, seed, states=states, extras=())
    potential = CpuPotential(untrained(frames, seed, network={"odd_atoms": odd_atoms}), ETHYLENE)
    found = potential.evaluate_states(frames.positions, range(states))
    assert (np.diff(found.energies) > 0).all()
    for order in ([0, 1, 3, 2, 4, 5], [1, 0, 4, 5, 3, 2]):
        swapped = potential.evaluate_states(frames.positions[:, order], range(states))
        np.testing.assert_allclose(swapped.energies, found.energies, rtol=0, atol=2e-5)
        np.testing.assert_allclose(swapped.gradients, found.gradients[:, :, order], atol=2e-3)
    move = np.random.default_rng(seed).normal(0, 2e-4, (6, 3))
    ahead, behind = (potential.evaluate_states(frames.positions + sign * move, []).energies for sign in (1, -1))
    np.testing.assert_allclose((found.gradients * move).sum((2, 3)), (ahead - behind) / 2, atol=5e-6)


def test_the_signs_are_those_of_the_odd_atoms_swaps():
    def signs(frames, odd_atoms):
        terms = untrained(frames, network={"odd_atoms": odd_atoms}).card.distances
        return len(terms.images), dict(zip(map(tuple, terms.images), terms.signs, strict=False))

    half_turn, both, end_for_end = (0, 1, 3, 2, 4, 5), (0, 1, 3, 2, 5, 4), (1, 0, 4, 5, 2, 3)
    for odd_atoms, expected in ((None, [-1, 1, 1]), ([1], [1, 1, -1])):
        count, found = signs(ethylene(4), odd_atoms)
        assert count == 8 and [found[image] for image in (half_turn, both, end_for_end)] == expected
    assert signs(ethylene(4), []) == (8, {})
    assert signs(ethane(4), None) == (2, {})  # 72 images would be too many


@pytest.mark.parametrize("penalty", [0, 0.5])
def test_the_weight_gradient_with_signed_images_matches_finite_differences(penalty):
    frames = ethylene(5)
    frames.forces[1, 2], frames.energies[2, 0] = np.nan, np.nan
    model, random = untrained(frames), np.random.default_rng(0)
    examples = make_examples([frames], model.card, 1.0)
    objective = Objective(
        examples, EnergyLoss(DIABATIC.loss.changed(scale=1.0), examples), 3, Backend(), GELU, model.card
    )
    layers = with_imaginary_outputs(model.layers, model.card.matrix_size(), random)
    value, [gradients] = objective.value_and_gradient(layers, np.arange(5), penalty)
    assert (value == pytest.approx(objective.value(layers))) == (penalty == 0)
    for matrix, gradient in zip(layers[0], gradients, strict=True):
        original, step, values = matrix.copy(), random.normal(0, 2e-4, matrix.shape), []
        for sign in (1, -1, 0):
            matrix[:] = original + sign * step
            values.append(objective.value_and_gradient(layers, np.arange(5), penalty)[0])
        assert (gradient * step).sum() == pytest.approx((values[0] - values[1]) / 2, rel=5e-3, abs=2e-6)


@pytest.mark.parametrize("splitting", [0, 1e-30, 1e-7])
def test_training_gets_out_of_a_degeneracy_of_all_states(splitting):
    frames = water(40)
    start = untrained(frames)
    start.layers[0][-1] *= splitting
    assert np.isfinite(predicted(start, frames).forces).all()
    model = fit([frames], DIABATIC.changed(steps=150), Runtime(), start).model
    assert abs(predicted(model, frames).energies - frames.energies).mean() < 0.03


def test_torch_agrees_on_signed_images_extras_and_committees(tmp_path, torch_device):
    frames = ethylene(100)
    frames.positions[3, 0, 0] = np.nan
    models = [untrained(frames[4:], seed, extras=EXTRAS, descriptor={"invariant": not seed}) for seed in (0, 1)]
    first, second = (saved(tmp_path / str(index), model) for index, model in enumerate(models))
    found = []
    for device in ("cpu", torch_device):
        committee = load_potential(first, ETHYLENE, Runtime(device=device), committee=[second])
        committee.include(EXTRAS)
        found.append(committee.evaluate_states(frames.positions, [2, 0]))
    ours, theirs = found
    theirs.couplings = aligned(theirs.couplings, ours.couplings)
    for name in ("energies", "gradients", "energy_spread", "coupling_spread", *EXTRAS):
        assert np.isnan(getattr(ours, name)[3]).all() and np.nanmax(abs(getattr(ours, name))) > 0.01
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=0, atol=1e-3)


def test_training_on_a_torch_device_agrees(torch_device):
    few = DIABATIC.changed(steps=5, optimiser={"kind": "adamw"})
    ours, theirs = (fit([water(30)], few, Runtime(device=name)) for name in ("cpu", torch_device))
    assert theirs.history[-1] == pytest.approx(ours.history[-1], rel=1e-3)


@pytest.mark.parametrize(("steps", "later_reports"), [(60, [60]), (120, [100, 120])])
def test_stopped_training_ends_with_the_same_weights(tmp_path, steps, later_reports):
    """Step 50 has a real matrix in the shorter training, and a complex one in the longer."""
    frames, settings, stopping = water(30), DIABATIC.changed(steps=steps), Checkpoints(tmp_path)
    with pytest.raises(TerminatedError):
        fit([frames], settings, Runtime(progress=lambda *counts: stopping.terminate(), checkpoints=stopping))
    reported = []
    resuming = Runtime(progress=lambda done, total: reported.append(done), checkpoints=Checkpoints(tmp_path))
    resumed, unbroken = (fit([frames], settings, runtime).model for runtime in (resuming, Runtime()))
    assert reported == later_reports
    np.testing.assert_array_equal(weights(resumed, ["energies"]), weights(unbroken, ["energies"]))


@pytest.mark.parametrize("descriptor", ["ani", "inverse-distance"])
def test_a_warm_start_keeps_its_function_at_another_level(descriptor):
    start = untrained(water(20), descriptor={"kind": descriptor})
    own = predicted(start, water(20))
    shifted = replace(own, energies=own.energies - 50, level="lower")
    fewer = replace(shifted, energies=shifted.energies[:, :2], forces=shifted.forces[:, :2], couplings=None)
    frozen = DIABATIC.changed(
        steps=2, energy_unit="hartree", descriptor={"kind": descriptor}, optimiser={"rate": 1e-12}
    )
    after = predicted(fit([shifted, fewer], frozen, Runtime(), start).model, own)
    np.testing.assert_allclose(after.energies, shifted.energies, rtol=0, atol=1e-4)


def test_an_energy_only_model_gives_a_second_opinion():
    frames, settings = water(80), DIABATIC.changed(steps=500).energy_only()
    auxiliary = fit([replace(frames, forces=frames.forces + 9)], settings, Runtime()).model
    found = CpuPotential(untrained(frames), frames.molecule, auxiliary).evaluate_states(frames.positions, [1])
    assert abs(found.auxiliary_energies - frames.energies).mean() < 0.02 < abs(found.energies - frames.energies).mean()


def test_a_search_can_vary_the_odd_atoms():
    space = {"network.odd_atoms": [None, [], [0]]}
    trials = SearchSettings.parse({"training": DIABATIC.resolved(), "space": space}).trial_settings()
    assert [trial.network.odd_atoms for trial in trials] == [None, (), (0,)]


def test_what_a_diabatic_network_cannot_learn_is_refused():
    frames = water(8)
    for dataset, changes, message in [
        (replace(frames, energies=frames.energies[:, ::-1]), {}, "order of energy"),
        (frames, {"network": {"odd_atoms": [3]}}, "atoms 0 to 2"),
        (frames, {"network": {"odd_atoms": [0]}}, "odd number of pairs"),
        (frames, {"network": {"odd_atoms": [1]}, "descriptor": {"kind": "ani"}}, "remove `network.odd_atoms`"),
    ]:
        with pytest.raises(InputError, match=message):
            check_trainable([dataset], DIABATIC.changed(**changes), None)
    with pytest.raises(InputError, match="diabatic with 3 states"):
        check_trainable([water(8, states=4)], DIABATIC, untrained(frames).card)
