from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiida_msml.engine.analysis.accuracy import errors, match
from aiida_msml.engine.arrays import Backend
from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.errors import InputError, TerminatedError
from aiida_msml.engine.phases import aligned
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.potentials.learned import activations, load_potential
from aiida_msml.engine.potentials.learned.cpu_potential import CpuPotential
from aiida_msml.engine.potentials.learned.descriptor import make_descriptor
from aiida_msml.engine.potentials.learned.network import NetworkPass
from aiida_msml.engine.records.frames import EXTRAS
from aiida_msml.engine.records.model import Model
from aiida_msml.engine.settings.training import MAX_MEMBERS, TrainingSettings
from aiida_msml.engine.training.checks import check_trainable
from aiida_msml.engine.training.data import make_examples
from aiida_msml.engine.training.loop import fit, train
from aiida_msml.engine.training.loss import LOSSES
from aiida_msml.engine.training.objective import Objective
from tests.engine.learned_models import DISTANCES, ETHANE, ethane, random_model, water
from tests.engine.test_learned_potential import saved

DESCRIPTORS = ["inverse-distance", "ani"]
GELU = partial(activations.activate, "gelu")
BOTH = DISTANCES.changed(extras=EXTRAS, steps=20)


def rephased(couplings, states, seed=0):
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (len(couplings), states))
    lower, upper = np.triu_indices(states, 1)
    return couplings * (signs[:, lower] * signs[:, upper])[:, :, None, None]


def weights(model, quantities=("energies", *EXTRAS)):
    return np.concatenate([m.ravel() for name in quantities for network in model.layers_for(name) for m in network])


def predicted(model, frames):
    potential = CpuPotential(model, frames.molecule)
    potential.include(potential.offers)
    return label(potential, frames, frames.n_states)[0]


@given(st.integers(2, 5), st.integers(0, 1000))
def test_alignment_finds_the_best_signs_of_each_geometry(states, seed):
    lower, upper = np.triu_indices(states, 1)
    couplings, target = np.random.default_rng(seed).normal(size=(2, 6, len(lower), 2, 3))
    choices = [np.outer(signs, signs)[lower, upper, None, None] for signs in product((1, -1), repeat=states)]
    least = np.min([((choice * couplings - target) ** 2).sum((1, 2, 3)) for choice in choices], axis=0)
    np.testing.assert_allclose(((aligned(couplings, target) - target) ** 2).sum((1, 2, 3)), least)


def test_an_atoms_coupling_is_the_slope_of_its_own_virtual_potential():
    model, frames = random_model(extras=["couplings"]), ethane(1)
    descriptor, steps = make_descriptor(model.card, ETHANE.symbols), 2e-3 * np.eye(24).reshape(24, 8, 3)

    def potentials(positions):
        sites = descriptor.describe(positions)
        outputs = sum(NetworkPass(model.extras_layers["couplings"][0], site, None, GELU).outputs for site in sites)
        return outputs.reshape(3, 8, 8, 3)

    slopes = (potentials(frames.positions + steps) - potentials(frames.positions - steps)) / 4e-3
    [couplings] = predicted(model, frames).couplings
    assert abs(couplings).max() > 0.1
    np.testing.assert_allclose(couplings, np.einsum("paax->pax", slopes), atol=2e-3)


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("kind", DESCRIPTORS)
def test_the_weight_gradient_matches_finite_differences(kind, extra):
    model, frames = random_model(descriptor={"kind": kind}, extras=[extra]), ethane(4)
    getattr(frames, extra)[1, 2] = np.nan
    examples = make_examples([frames, ethane(2, states=2)], model.card, 1.0)
    loss = LOSSES[extra](DISTANCES.loss.changed(scale=1.0), examples)
    objective = Objective(examples, loss, model.card.outputs_for(extra), Backend(), GELU)
    layers, random = model.extras_layers[extra], np.random.default_rng(0)
    _, gradients = objective.value_and_gradient(layers, np.arange(6))
    for matrix, gradient in zip(layers[0], gradients[0], strict=True):
        original, step, values = matrix.copy(), random.normal(0, 3e-4, matrix.shape), []
        for sign in (1, -1, 0):
            matrix[:] = original + sign * step
            values.append(objective.value(layers))
        assert (gradient * step).sum() == pytest.approx((values[0] - values[1]) / 2, rel=2e-2, abs=1e-7)


@pytest.mark.parametrize("kind", DESCRIPTORS)
def test_extras_are_learned_from_labels_with_any_signs_and_gaps(tmp_path, kind):
    frames, unseen = water(90), water(30, seed=1)
    frames = replace(frames, couplings=rephased(frames.couplings, 3))
    frames.couplings[::4, 1], frames.oscillator_strengths[::3] = np.nan, np.nan
    dataset = [frames, water(20, seed=2, extras=()), water(20, seed=3, states=2)]
    train(dataset, BOTH.changed(steps=250, descriptor={"kind": kind}), Runtime(), tmp_path / "model")
    potential = load_potential(tmp_path / "model", unseen.molecule, Runtime())
    assert potential.evaluate_states(unseen.positions, []).couplings is None
    potential.include(EXTRAS)
    found = errors(match([unseen], [label(potential, unseen, 3)[0]]))
    assert found["r2"]["coupling"] > 0.9
    assert found["mae"]["oscillator_strength"] < 0.3 * unseen.oscillator_strengths.std()


@pytest.mark.parametrize("states", [2, 3])
def test_flipping_the_training_signs_at_random_changes_nothing(states):
    """A minimum over signs for the whole batch, as PyRAI2MD takes it, would not pass."""
    frames = water(40, states=states)
    flipped = replace(frames, couplings=rephased(frames.couplings, states))
    assert (flipped.couplings != frames.couplings).any()
    first, second, other = (
        weights(fit([each], BOTH, Runtime()).model)
        for each in (frames, flipped, replace(frames, couplings=frames.couplings[::-1]))
    )
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, other)


def test_extras_leave_the_energies_alone_and_are_learned_only_on_request():
    plain, without_labels, full = (
        fit([water(30, extras=labels)], BOTH.changed(extras=learned), Runtime()).model
        for labels, learned in ((EXTRAS, ()), ((), ()), (EXTRAS, EXTRAS))
    )
    assert plain.card.extras == [] and BOTH.energy_only().extras == ()
    for model in (without_labels, full):
        np.testing.assert_array_equal(weights(plain, ["energies"]), weights(model, ["energies"]))
    with pytest.raises(InputError, match="gives no couplings"):
        CpuPotential(plain, water(1).molecule).include(["couplings"])
    with pytest.raises(InputError, match="has not learned couplings"):
        plain.card.check_extras(["couplings"])


def test_training_that_is_stopped_in_every_quantity_ends_with_the_same_weights(tmp_path):
    frames, settings, stops = water(30), BOTH.changed(steps=60), []
    while True:
        checkpoints = Checkpoints(tmp_path)

        def stop_midway(done, total, checkpoints=checkpoints):
            if done % settings.steps:
                checkpoints.terminate()
                stops.append(done)

        try:
            resumed = fit([frames], settings, Runtime(progress=stop_midway, checkpoints=checkpoints))
            break
        except TerminatedError:
            continue
    unbroken = fit([frames], settings, Runtime())
    assert stops == [50, 110, 170] and (resumed.history, resumed.extras) == (unbroken.history, unbroken.extras)
    np.testing.assert_array_equal(weights(resumed.model), weights(unbroken.model))


def test_a_warm_start_keeps_its_extras():
    frames = water(30)
    start = fit([frames], BOTH, Runtime()).model
    frozen = BOTH.changed(steps=2, energy_unit="hartree", optimiser={"rate": 1e-12})
    before, after = (predicted(m, frames) for m in (start, fit([water(20, seed=1)], frozen, Runtime(), start).model))
    for name in EXTRAS:
        np.testing.assert_allclose(getattr(after, name), getattr(before, name), atol=1e-4)
    with pytest.raises(InputError, match=r"`extras_hidden` to \[20, 16\]"):
        check_trainable([frames], BOTH.changed(extras_hidden=[5]), start.card)


@pytest.mark.parametrize("shift", [-1e4, -1, 0, 1e4])
def test_oscillator_strengths_are_never_negative(shift):
    model = random_model(extras=["oscillator_strengths"])
    model.extras_layers["oscillator_strengths"][0][-1][:, -1] += shift
    strengths = predicted(model, ethane(3)).oscillator_strengths
    assert strengths.shape == (3, 3) and (strengths >= 0).all()


def test_extras_that_cannot_be_learned_are_refused():
    lacking = water(20)
    lacking.couplings[:, 1] = np.nan
    for frames, message in [
        (water(20, extras=()), "has no couplings"),
        (water(20, states=1), "has no couplings"),
        (lacking, "between states 0 and 2"),
        (water(20, states=11), "up to 10 states"),
    ]:
        with pytest.raises(InputError, match=message):
            check_trainable([frames], BOTH, None)
    with pytest.raises(InputError, match="with C has couplings"):
        check_trainable([water(20), ethane(9, extras=())], BOTH.changed(descriptor={"kind": "ani"}), None)


def test_coupling_errors_ignore_the_states_signs():
    truth = water(10)
    guess = replace(truth, couplings=0.9 * rephased(truth.couplings, 3), oscillator_strengths=None)
    found = errors(match([truth], [guess]))
    assert found["mae"]["coupling"] == pytest.approx(0.1 * abs(truth.couplings).mean())
    assert found["r2"] == {"coupling": pytest.approx(0.99)} and "oscillator_strength" not in found["mae"]


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
def test_a_committee_gives_the_first_members_prediction_and_everyones_spread(tmp_path, device):
    models = [
        random_model(0, extras=EXTRAS),
        random_model(1, extras=["couplings"], network={"hidden": [9, 9, 9]}, descriptor={"invariant": False}),
        random_model(2, states=4, extras=["couplings"], descriptor={"kind": "ani"}),
    ]
    first, *others = (saved(tmp_path / str(index), model) for index, model in enumerate(models))
    committee, frames = load_potential(first, ETHANE, Runtime(device=device), committee=others), ethane(4)
    assert committee.evaluate_states(frames.positions, []).coupling_spread is None
    committee.include(EXTRAS)
    found, each = committee.evaluate_states(frames.positions, [1]), [predicted(model, frames) for model in models]
    for actual, expected in [
        (found.energies, each[0].energies),
        (found.oscillator_strengths, each[0].oscillator_strengths),
        (found.auxiliary_energies, (each[1].energies + each[2].energies) / 2),
        (found.energy_spread, np.std([own.energies for own in each], axis=0, ddof=1)),
        (found.gradient_spread[:, 0], np.std([own.forces[:, 1] for own in each], axis=0, ddof=1)),
        (found.coupling_spread, np.std([aligned(own.couplings, each[0].couplings) for own in each], axis=0, ddof=1)),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def test_members_that_differ_only_in_a_states_sign_agree(tmp_path):
    model = random_model(states=2, extras=["couplings"])
    [[*hidden, last]] = model.extras_layers["couplings"]
    mirrored = Model(model.card, model.layers, {"couplings": [[*hidden, -last]]})
    first, second = saved(tmp_path / "first", model), saved(tmp_path / "second", mirrored)
    committee = load_potential(first, ETHANE, Runtime(), committee=[second])
    committee.include(["couplings"])
    found = committee.evaluate_states(ethane(3).positions, [0])
    assert abs(found.couplings).max() > 0.1 and not found.coupling_spread.any()


def test_a_committee_needs_members_that_can_answer(tmp_path):
    first = saved(tmp_path / "first", random_model(extras=["couplings"]))
    bare, short = saved(tmp_path / "bare", random_model()), saved(tmp_path / "short", random_model(states=2))
    assert not load_potential(first, ETHANE, Runtime(), committee=[bare]).offers
    with pytest.raises(InputError, match="no state 2"):
        load_potential(first, ETHANE, Runtime(), committee=[short])
    with pytest.raises(InputError, match="only one"):
        load_potential(first, ETHANE, Runtime(), bare, [bare])


@pytest.mark.parametrize("hidden", [[32], [32, 32], [96, 64, 64], [500] * 8])
def test_every_member_has_a_shape_and_a_seed_of_its_own(hidden):
    settings = TrainingSettings.parse({"network": {"hidden": hidden}})
    members = [settings.committee_member(index) for index in range(MAX_MEMBERS)]
    assert members[0] == settings
    assert len({member.network.hidden for member in members}) == len({member.seed for member in members}) == MAX_MEMBERS
