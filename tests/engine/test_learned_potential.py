import subprocess
import sys
from io import BytesIO

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned import activations, load_potential, torch_backend
from aiida_msml.engine.potentials.learned.cpu_potential import CpuPotential
from aiida_msml.engine.potentials.learned.descriptor import AniDescriptor
from aiida_msml.engine.potentials.learned.torch_potential import torchani_descriptor
from aiida_msml.engine.records.model import Model, ModelCard, System, read_card, read_model, write_model
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.training import DescriptorSettings, NetworkSettings
from aiida_msml.engine.training.initial import random_layers

KINDS = ["multi-state", "single-state", "multi-output", "diabatic"]
MOLECULE = Molecule((1, 7, 6, 1, 6, 1, 1))
ANI = DescriptorSettings(
    radial_shifts=16, radial_eta=16, angular_cutoff=3.5, angular_shifts=4, angular_eta=8, sections=8, zeta=32
)
ODD = DescriptorSettings(radial_shifts=5, angular_shifts=3, sections=3, zeta=1)


def random_model(kind="multi-state", activation="gelu", descriptor=ODD, seed=0, **fields):
    card = ModelCard(
        elements=["C", "H", "N", "O"],
        states=3,
        descriptor=descriptor,
        network=NetworkSettings(kind=kind, hidden=(37, 20), activation=activation),
        self_energies={"C": -1030.0, "H": -13.6, "N": -1480.0, "O": -2040.0},
        **fields,
    )
    random = np.random.default_rng(seed)
    networks = [random_layers(card, True, random) for _ in card.elements]
    return Model(card, [[(m + random.normal(0, 0.1, m.shape)).astype("f4") for m in net] for net in networks])


def geometries(count, seed=0):
    """A crumpled chain, long enough that some pairs are beyond each cutoff."""
    chain = np.arange(MOLECULE.n_atoms)[:, None] * [0.9, 0, 0] + np.arange(MOLECULE.n_atoms)[:, None] % 2
    return chain + np.random.default_rng(seed).normal(0, 0.25, (count, MOLECULE.n_atoms, 3))


def saved(path, model):
    write_model(path, model)
    return path


@pytest.mark.parametrize("settings", [ANI, ODD, DescriptorSettings()])
def test_descriptor_and_its_derivatives_match_torchani(settings):
    card = random_model(descriptor=settings).card
    ours, positions = AniDescriptor(card, MOLECULE.symbols), geometries(35)
    species = torch.tensor([[card.elements.index(symbol) for symbol in MOLECULE.symbols]] * len(positions))
    tracked = torch.tensor(positions, requires_grad=True)
    expected = torchani_descriptor(card).double()(species, tracked)[:, ours.constants.atoms].transpose(0, 1)
    np.testing.assert_allclose(ours.describe(positions), expected.detach(), atol=2e-5)

    random = np.random.default_rng(1)
    weights, moves = random.normal(size=(2, *expected.shape)), random.normal(size=(35, 2, 7, 3))
    pulled = ours.pull_back(positions, weights)
    for index, own in enumerate(torch.tensor(weights)):
        (gradient,) = torch.autograd.grad(expected, tracked, own, retain_graph=True)
        np.testing.assert_allclose(pulled[:, index], gradient, atol=2e-4)
    pushed = ours.push_forward(positions, moves)
    transposed = np.einsum("bsax,bsax->sb", moves, pulled)
    np.testing.assert_allclose(np.einsum("sabd,sabd->sb", weights, pushed), transposed, atol=2e-4)


@pytest.mark.parametrize("name", activations.ACTIVATIONS)
def test_activations_match_torch_even_when_saturated(name):
    z = np.concatenate([np.linspace(-12, 12, 500), [-1e4, -300, 300, 1e4]]).astype("f4")
    expected = torch_backend.activate(name, torch.tensor(z, dtype=torch.float64))
    np.testing.assert_allclose(activations.activate(name, z), torch.stack(expected), rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("activation", ["gelu", "celu"])
@pytest.mark.parametrize("kind", KINDS)
def test_gradients_match_finite_differences(kind, activation):
    potential = CpuPotential(random_model(kind, activation), MOLECULE)
    positions, steps = geometries(1), 2e-3 * np.eye(21).reshape(21, 7, 3)
    ahead, behind = (potential.evaluate_states(positions + sign * steps, []).energies for sign in (1, -1))
    gradients = potential.evaluate_states(positions, [0, 1, 2]).gradients.reshape(3, 21)
    assert np.abs(gradients).max() > 0.1
    np.testing.assert_allclose(gradients, (ahead - behind).T / 4e-3, atol=2e-3)


@given(st.integers(0, 1000), st.floats(-1e4, 1e4), st.permutations(range(MOLECULE.n_atoms)))
def test_invariant_to_rotation_translation_and_permutation(seed, shift, order):
    model, positions = random_model(), geometries(2, seed)
    rotation = Rotation.random(random_state=seed).as_matrix()
    before = CpuPotential(model, MOLECULE).evaluate_states(positions, [1])
    shuffled = Molecule(tuple(MOLECULE.numbers[atom] for atom in order))
    after = CpuPotential(model, shuffled).evaluate_states(positions[:, order] @ rotation + shift, [1])
    np.testing.assert_allclose(after.energies, before.energies, rtol=0, atol=2e-5)
    np.testing.assert_allclose(after.gradients, before.gradients[:, :, order] @ rotation, atol=5e-5)


@pytest.mark.parametrize(("kind", "activation"), [*zip(KINDS, ["celu", "gelu", "gelu", "gelu"], strict=True)])
@pytest.mark.parametrize("asked", [0, 1, 4])
def test_numba_and_torch_agree(tmp_path, kind, activation, asked, torch_device):
    main = saved(tmp_path / "main", random_model(kind, activation))
    auxiliary = saved(tmp_path / "auxiliary", random_model("diabatic" if asked == 1 else "multi-state", seed=1))
    positions, wanted = geometries(70), np.random.default_rng(0).integers(3, size=(70, asked))
    positions[3, 2, 1], positions[40, 0, 0] = np.nan, np.inf
    ours = load_potential(main, MOLECULE, Runtime(), auxiliary).evaluate(positions, wanted)
    other = load_potential(main, MOLECULE, Runtime(device=torch_device), auxiliary)
    theirs = other.evaluate(other.backend.put(positions), other.backend.put(wanted))
    for name in ("energies", "gradients", "auxiliary_energies"):
        values = getattr(ours, name)
        assert values.dtype == np.float64 and getattr(theirs, name).dtype == torch.float64
        assert np.isnan(values[[3, 40]]).all() and np.isfinite(np.delete(values, [3, 40], axis=0)).all()
        np.testing.assert_allclose(values, other.backend.get(getattr(theirs, name)), rtol=0, atol=1e-4)
    assert np.nanmax(np.abs(ours.energies - ours.auxiliary_energies)) > 0.1


@pytest.mark.parametrize("kind", ["multi-state", "diabatic"])
def test_a_geometry_does_not_feel_its_batch(kind):
    potential, positions = CpuPotential(random_model(kind), MOLECULE), geometries(50)
    together = potential.evaluate_states(positions, [2, 0])
    for row in (0, 17, 49):
        alone = potential.evaluate_states(positions[row : row + 1], [0])
        np.testing.assert_array_equal(alone.energies[0], together.energies[row])
        np.testing.assert_array_equal(alone.gradients[0, 0], together.gradients[row, 1])
    assert potential.evaluate_states(positions[:0], [0]).gradients.shape == (0, 1, 7, 3)


@pytest.mark.parametrize("kind", ["multi-state", "diabatic"])
def test_wrong_shapes_and_states_are_refused(kind):
    potential = CpuPotential(random_model(kind), MOLECULE)
    with pytest.raises(ValueError, match="shape"):
        potential.evaluate_states(geometries(1)[:, :5], [0])
    with pytest.raises(ValueError, match="state"):
        potential.evaluate_states(geometries(1), [3])


def test_the_cpu_path_does_not_import_torch():
    modules = "aiida_msml.engine.training.learning_curve, aiida_msml.engine.formats.mlatom_model"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no GPU"):
        load_potential(saved(tmp_path / "model", random_model()), MOLECULE, Runtime(device="cuda"))


def test_the_card_refuses_what_the_model_has_not_learned():
    system = System(
        formula="C2H4N", charge=1, multiplicity=1, level="", states=2, single_reference=True, energy_offset=0
    )
    card, cation = random_model(systems=[system]).card, Molecule(MOLECULE.numbers, charge=1)
    card.check(cation, 2)
    assert (card.states_for(cation), card.states_for(Molecule((6, 8)))) == (2, 3)
    assert card.single_reference_for(cation)
    for molecule, states, message in [
        (cation, 3, "no state 2"),
        (MOLECULE, 1, "charge 1"),
        (Molecule((1, 9)), 1, "contains F"),
    ]:
        with pytest.raises(InputError, match=message):
            card.check(molecule, states)


def test_an_auxiliary_model_must_share_the_descriptor(tmp_path):
    main, other = saved(tmp_path / "a", random_model()), saved(tmp_path / "b", random_model(descriptor=ANI))
    with pytest.raises(InputError, match="another descriptor"):
        load_potential(main, MOLECULE, Runtime(), other)


def test_files_that_are_no_model_are_refused(tmp_path):
    model = random_model()
    content = saved(tmp_path / "model", model).read_bytes()
    assert read_card(BytesIO(content)) == model.card
    for wrong in (b"", b"3\nwater\n", b"\x02\0\0\0\0\0\0\0{}", content[:50]):
        with pytest.raises(InputError, match="not an aiida-msml model"):
            read_card(BytesIO(wrong))
    with pytest.raises(InputError, match="upgrade"):
        read_card(saved(tmp_path / "future", random_model(format_version=99)))
    (tmp_path / "cut").write_bytes(content[:-9])
    for damaged in (
        tmp_path / "cut",
        saved(tmp_path / "mixed", Model(model.card, random_model(descriptor=ANI).layers)),
    ):
        with pytest.raises(InputError, match="damaged"):
            read_model(damaged)
