import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from aiida_msml.engine.arrays import Backend
from aiida_msml.engine.errors import CalculationError, InputError
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned import activations, load_potential
from aiida_msml.engine.potentials.learned.cpu_potential import CpuPotential
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.records.model import read_card
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.checks import check_trainable, split_dataset
from aiida_msml.engine.training.data import make_examples
from aiida_msml.engine.training.heads import with_imaginary_outputs
from aiida_msml.engine.training.initial import make_card, random_layers
from aiida_msml.engine.training.learning_curve import cross_validated_error
from aiida_msml.engine.training.loop import fit, train
from aiida_msml.engine.training.loss import EnergyLoss
from aiida_msml.engine.training.objective import Objective

KINDS = ["multi-state", "single-state", "multi-output", "diabatic"]
WATER, AMMONIA = Molecule((8, 1, 1)), Molecule((1, 7, 1, 1))
SMALL = TrainingSettings().changed(
    steps=200,
    batch_size=16,
    network={"hidden": [24, 15]},
    descriptor={"radial_shifts": 8, "radial_eta": 4, "angular_shifts": 2, "sections": 2, "zeta": 2},
)
PAPER = {
    "standardise": False,
    "energy_unit": "hartree",
    "network": {"activation": "celu"},
    "loss": {"shape": "squared", "energy": 1, "force": 0.1, "gap": 1},
    "optimiser": {"kind": "adamw", "rate": 1e-3, "weight_decay": 0.01, "schedule": "plateau"},
}


def springs(molecule, count, states=2, seed=0):
    """Every pair of atoms is on a spring, which is longer in each higher state."""
    corners = 0.45 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])[: molecule.n_atoms]
    positions = corners + np.random.default_rng(seed).normal(0, 0.08, (count, *corners.shape))
    bonds = positions[:, None, :, None] - positions[:, None, None]
    itself = np.eye(molecule.n_atoms)
    lengths = np.linalg.norm(bonds, axis=-1) + itself
    stretches = (lengths - 1.2 - 0.1 * np.arange(states)[:, None, None]) * (1 - itself)
    energies = 2 * (stretches**2).sum((2, 3)) + 2.0 * np.arange(states) - 200.0 * sum(molecule.numbers)
    forces = -8 * ((stretches / lengths)[..., None] * bonds).sum(3)
    return Frames(molecule, positions, energies, forces, make_origins(count, "test"), level="springs")


def predict(model, frames):
    return CpuPotential(model, frames.molecule).evaluate_states(frames.positions, range(frames.n_states))


def errors(model, frames):
    found = predict(model, frames)
    return np.abs(found.energies - frames.energies).mean(), np.abs(found.gradients + frames.forces).mean()


def weights(result):
    return np.concatenate([matrix.ravel() for network in result.model.layers for matrix in network])


def with_gaps_in_labels(frames):
    energies, forces = frames.energies.copy(), frames.forces.copy()
    energies[::3, 1], forces[::2, 0], energies[1], forces[1] = np.nan, np.nan, np.nan, np.nan
    return replace(frames, energies=energies, forces=forces)


@pytest.mark.parametrize("shape", ["smooth-l1", "squared"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_weight_gradient_matches_finite_differences(kind, shape):
    settings = SMALL.changed(network={"kind": kind}, loss={"shape": shape, "scale": 1.0})
    dataset = [with_gaps_in_labels(springs(WATER, 6)), springs(AMMONIA, 5, states=3)]
    card, random = make_card(dataset, settings, None), np.random.default_rng(0)
    examples = make_examples(dataset, card, 1.0)
    loss = EnergyLoss(settings.loss, examples)
    gelu = partial(activations.activate, "gelu")
    objective = Objective(examples, loss, card.states, Backend(), gelu, card if kind == "diabatic" else None)
    networks = [random_layers(card, True, random) for _ in card.elements]
    networks = with_imaginary_outputs(networks, card.matrix_size(), random) if objective.diabatic else networks
    layers = [[(m + random.normal(0, 0.2, m.shape)).astype("f4") for m in network] for network in networks]
    _, gradients = objective.value_and_gradient(layers, np.arange(11))
    for network, own in zip(layers, gradients, strict=True):
        for matrix, gradient in zip(network, own, strict=True):
            original, step = matrix.copy(), random.normal(0, 1e-3, matrix.shape)
            matrix[:] = original + step
            ahead = objective.value(layers)
            matrix[:] = original - step
            behind = objective.value(layers)
            matrix[:] = original
            assert (gradient * step).sum() == pytest.approx((ahead - behind) / 2, rel=5e-3, abs=2e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_learns(tmp_path, kind):
    calls = []
    runtime = Runtime(progress=lambda *counts: calls.append(counts))
    result = train([springs(WATER, 100)], SMALL.changed(network={"kind": kind}), runtime, tmp_path / "model")
    (held_out,) = result.validation
    found = load_potential(tmp_path / "model", WATER, runtime).evaluate_states(held_out.positions, [0, 1])
    assert np.abs(found.energies - held_out.energies).mean() < 0.03
    assert np.abs(found.gradients + held_out.forces).mean() < 0.12
    assert (result.steps, result.stopped_by, calls[-1]) == (200, "steps", (200, 200))
    assert json.loads(json.dumps(result.history))[-1]["step"] == 200


@pytest.mark.parametrize("kind", ["multi-state", "diabatic"])
def test_molecules_state_counts_atom_orders_and_missing_labels_mix(tmp_path, kind):
    reordered = springs(Molecule((1, 1, 8)), 30, seed=1)
    dataset = [with_gaps_in_labels(springs(WATER, 60)), springs(AMMONIA, 80, states=3), reordered]
    model = train(dataset, SMALL.changed(steps=400, network={"kind": kind}), Runtime(), tmp_path / "model").model
    card = read_card(tmp_path / "model")
    assert (card.elements, card.states, card.states_for(WATER)) == (["H", "N", "O"], 3, 2)
    for unseen in (springs(WATER, 20, seed=2), springs(AMMONIA, 20, states=3, seed=2)):
        energy, force = errors(model, unseen)
        assert energy < 0.04 and force < 0.15


def test_the_gap_term_moves_the_weights():
    settings = SMALL.changed(**PAPER).changed(steps=3)
    with_gap, without = (fit([springs(WATER, 20)], settings.changed(loss={"gap": w}), Runtime()) for w in (1, 0))
    assert np.abs(weights(with_gap) - weights(without)).max() > 1e-4


def test_the_auxiliary_model_never_sees_forces():
    frames, settings = springs(WATER, 100), SMALL.changed(steps=800).energy_only()
    honest, lied_to = (fit([f], settings, Runtime()) for f in (frames, replace(frames, forces=frames.forces + 9)))
    np.testing.assert_array_equal(weights(honest), weights(lied_to))
    assert errors(honest.model, honest.validation[0])[0] < 0.05


def test_the_seed_decides_the_weights(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train([springs(WATER, 40)], SMALL.changed(steps=50, seed=seed), Runtime(), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()


def test_a_warm_start_keeps_its_function_and_then_improves():
    first = springs(WATER, 30)
    start = fit([first], SMALL, Runtime()).model
    stretched = springs(WATER, 60, seed=1)
    stretched = replace(stretched, positions=1.3 * stretched.positions, energies=stretched.energies + 1)
    frozen = SMALL.changed(steps=2, energy_unit="hartree", optimiser={"rate": 1e-12})
    before, after = predict(start, first), predict(fit([first, stretched], frozen, Runtime(), start).model, first)
    np.testing.assert_allclose(after.energies, before.energies, rtol=0, atol=2e-5)
    np.testing.assert_allclose(after.gradients, before.gradients, atol=1e-4)

    more, unseen = [first, springs(WATER, 60, seed=2)], springs(WATER, 40, seed=3)
    warm, cold = (fit(more, SMALL.changed(steps=60), Runtime(), model).model for model in (start, None))
    assert errors(warm, unseen)[1] < 0.5 * errors(cold, unseen)[1]


def test_a_warm_start_takes_another_level_and_more_states():
    start = fit([springs(WATER, 60)], SMALL, Runtime()).model
    higher = springs(WATER, 60, states=3)
    higher = replace(higher, energies=higher.energies - 50, level="stiffer")
    assert errors(fit([higher], SMALL, Runtime(), start).model, higher)[0] < 0.05


def test_no_frame_changes_side_as_the_dataset_grows():
    frames = springs(WATER, 400)
    early, late = (set(split_dataset([frames[:count]], 0.1)[1][0].keys()) for count in (100, 400))
    assert early == late & set(frames[:100].keys()) and 25 < len(late) < 55
    for fraction in (0.001, 0.999):
        assert [len(side[0]) for side in split_dataset([frames[:4]], fraction)] == [2, 2]


def test_the_papers_recipe_trains_and_stops_by_itself():
    settings = SMALL.changed(**PAPER).changed(steps=10**7, optimiser={"patience": 2, "final_rate": 2e-4})
    frames = springs(WATER, 40)
    noisy = replace(frames, energies=frames.energies + np.random.default_rng(0).normal(0, 0.3, (40, 2)))
    result = fit([noisy], settings, Runtime())
    losses = [check["validation_loss"] for check in result.history]
    assert result.stopped_by == "final_rate" and len(losses) <= 50 and min(losses) < 0.5 * losses[0]


def test_a_stalled_validation_loss_ends_training_early():
    frames = springs(WATER, 40)
    noise = replace(frames, energies=np.random.default_rng(0).normal(size=(40, 2)))
    result = fit([noise], SMALL.changed(steps=1000, loss={"force": 0}, optimiser={"patience": 2}), Runtime())
    assert result.stopped_by == "validation" and result.steps < 1000
    assert result.history[-1]["rate"] < 0.1 * SMALL.optimiser.rate


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(CalculationError, match="diverged"):
        train([springs(WATER, 20)], SMALL.changed(optimiser={"rate": 1e4}), Runtime(), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_training_on_a_torch_device_agrees(torch_device):
    frames = springs(WATER, 100)
    few = SMALL.changed(steps=10, optimiser={"kind": "adamw"})
    ours, theirs = (fit([frames], few, Runtime(device=name)) for name in ("cpu", torch_device))
    assert theirs.history[-1] == pytest.approx(ours.history[-1], rel=1e-4)
    assert errors(fit([frames], SMALL, Runtime(device=torch_device)).model, frames)[0] < 0.03


def test_the_learning_curve_falls():
    few, many = (cross_validated_error(springs(WATER, n), SMALL.changed(steps=120), Runtime()) for n in (10, 120))
    assert 0 < many < 0.7 * few


def test_untrainable_input_is_refused():
    water = springs(WATER, 8)
    card = make_card([water], SMALL, None)
    outputs = SMALL.changed(network={"kind": "multi-output"})
    cases = [
        ([], SMALL, None, "no energies or forces"),
        ([Frames.unlabelled(WATER, water.positions, water.origins)], SMALL, None, "no energies or forces"),
        ([water[:3], water[:3]], SMALL, None, "at least 4"),
        ([replace(water, energies=water.energies * np.nan)], SMALL, None, "forces but no energies"),
        ([water, replace(water, positions=water.positions * np.inf)], SMALL, None, "not a finite"),
        ([water, replace(water, level="other")], SMALL, None, "levels of theory"),
        ([water, replace(water, molecule=replace(WATER, charge=2))], SMALL, None, "charges"),
        ([springs(AMMONIA, 8)], SMALL, card, "contains N"),
        ([water], outputs, card, "`network.kind` to multi-state"),
        ([springs(WATER, 8, states=3)], outputs, make_card([water], outputs, None), "2 states"),
    ]
    for dataset, settings, start, message in cases:
        with pytest.raises(InputError, match=message):
            check_trainable(dataset, settings, start)
