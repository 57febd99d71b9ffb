import numpy as np
import pytest
from ase.build import molecule as g2
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.geometry import shape_vectors
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.potentials.learned.cpu_potential import CpuPotential
from aiida_msml.engine.potentials.learned.descriptor import DistanceDescriptor
from aiida_msml.engine.records.frames import EXTRAS
from aiida_msml.engine.records.model import Model, read_model
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.checks import check_trainable
from aiida_msml.engine.training.initial import make_card
from aiida_msml.engine.training.loop import fit
from aiida_msml.engine.training.symmetry import distance_terms, find_symmetry
from tests.engine.learned_models import DISTANCES, ETHANE, ethane, labelled, random_model, water
from tests.engine.test_learned_potential import saved
from tests.engine.test_training import AMMONIA, KINDS, errors, predict, springs


@pytest.mark.parametrize(
    ("name", "twins", "images"),
    [("H2O", [2], 1), ("CH3CH2OH", [2, 3], 1), ("C2H6", [3, 3], 2), ("C6H6", [], 12), ("isobutane", [3, 3, 3], 6)],
)
def test_equivalent_atoms_are_found(name, twins, images):
    atoms = g2(name)
    groups, found = find_symmetry(Molecule(tuple(atoms.numbers)), atoms.positions[None])
    assert (sorted(len(group) for group in groups if len(group) > 1), len(found)) == (twins, images)


def test_the_papers_descriptor_is_the_inverse_distances():
    positions = ethane(20).positions
    [columns] = DistanceDescriptor(distance_terms(ETHANE, positions, invariant=False)).describe(positions)
    centred = shape_vectors(positions) - shape_vectors(positions).mean(axis=0)
    np.testing.assert_allclose(columns / columns.std(), centred / centred.std(), atol=1e-5)


@given(st.integers(0, 1000), st.permutations([2, 3, 4]), st.permutations([5, 6, 7]), st.booleans())
def test_invariant_to_turning_shifting_and_swapping_equivalent_atoms(seed, left, right, reverse):
    order = [1, 0, *right, *left] if reverse else [0, 1, *left, *right]
    potential, positions = CpuPotential(random_model(), ETHANE), ethane(2, seed).positions
    rotation = Rotation.random(random_state=seed).as_matrix()
    before = potential.evaluate_states(positions, [1])
    after = potential.evaluate_states(positions[:, order] @ rotation + 100.0, [1])
    np.testing.assert_allclose(after.energies, before.energies, rtol=0, atol=2e-5)
    np.testing.assert_allclose(after.gradients, before.gradients[:, :, order] @ rotation, atol=1e-4)


def test_other_swaps_are_told_apart():
    positions = ethane(1).positions
    for invariant, order in ((True, [0, 1, 5, 3, 4, 2, 6, 7]), (False, [0, 1, 3, 2, 4, 5, 6, 7])):
        potential = CpuPotential(random_model(descriptor={"invariant": invariant}), ETHANE)
        energies = potential.evaluate_states(np.concatenate([positions, positions[:, order]]), []).energies
        assert abs(energies[0] - energies[1]).max() > 1e-3


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_match_finite_differences(kind):
    potential = CpuPotential(random_model(network={"kind": kind, "activation": "leaky-softplus"}), ETHANE)
    positions, steps = ethane(1).positions, 2e-3 * np.eye(24).reshape(24, 8, 3)
    ahead, behind = (potential.evaluate_states(positions + sign * steps, []).energies for sign in (1, -1))
    gradients = potential.evaluate_states(positions, [0, 1, 2]).gradients.reshape(3, 24)
    assert np.abs(gradients).max() > 0.1
    np.testing.assert_allclose(gradients, (ahead - behind).T / 4e-3, atol=2e-3)


def test_a_geometry_does_not_feel_its_batch():
    model = random_model(descriptor={"invariant": False}, network={"hidden": [100, 70]}, extras=EXTRAS)
    potential, positions = CpuPotential(model, ETHANE), ethane(110).positions
    potential.include(EXTRAS)
    together = potential.evaluate_states(positions, [2, 0])
    for row in (0, 95, 109):
        alone = potential.evaluate_states(positions[row : row + 1], [0])
        np.testing.assert_array_equal(alone.gradients[0, 0], together.gradients[row, 1])
        for name in ("energies", *EXTRAS):
            np.testing.assert_array_equal(getattr(alone, name)[0], getattr(together, name)[row])
    assert potential.evaluate_states(positions[:0], [0]).couplings.shape == (0, 3, 8, 3)


@pytest.mark.parametrize("kind", ["inverse-distance", "ani"])
def test_numba_and_torch_agree(tmp_path, kind, torch_device):
    main = saved(tmp_path / "main", random_model(descriptor={"kind": kind}, extras=EXTRAS))
    auxiliary = saved(tmp_path / "auxiliary", random_model(descriptor={"kind": kind}, seed=1))
    positions = ethane(5).positions
    positions[3, 2, 1] = np.nan
    found = []
    for device in ("cpu", torch_device):
        potential = load_potential(main, ETHANE, Runtime(device=device), auxiliary)
        potential.include(EXTRAS)
        found.append(potential.evaluate_states(positions, [2, 0]))
    for name in ("energies", "gradients", "auxiliary_energies", *EXTRAS):
        ours, theirs = (getattr(each, name) for each in found)
        assert np.isnan(ours[3]).all() and np.isfinite(ours[:3]).all()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)
    by_itself = load_potential(auxiliary, ETHANE, Runtime()).evaluate_states(positions, [])
    np.testing.assert_array_equal(found[0].auxiliary_energies, by_itself.energies)


def test_it_learns_and_a_warm_start_keeps_its_function():
    frames = springs(AMMONIA, 100)
    result = fit([frames], DISTANCES.changed(steps=300), Runtime())
    energy, force = errors(result.model, result.validation[0])
    assert energy < 0.03 and force < 0.12
    frozen = DISTANCES.changed(steps=2, optimiser={"rate": 1e-12})
    warm = fit([springs(AMMONIA, 30, seed=1)], frozen, Runtime(), result.model).model
    np.testing.assert_allclose(
        predict(warm, frames).energies, predict(result.model, frames).energies, atol=2e-5, rtol=0
    )


def test_the_descriptor_brings_its_own_defaults():
    chosen = {"descriptor": {"kind": "inverse-distance"}}
    settings = TrainingSettings.parse(chosen)
    assert settings.network.kind == "multi-output" and TrainingSettings().changed(**chosen) == settings
    assert TrainingSettings.parse(settings.resolved()) == settings
    assert TrainingSettings.parse({**chosen, "network": {"hidden": [7]}}).network == settings.network.changed(
        hidden=[7]
    )
    with pytest.raises(InputError, match="always invariant"):
        TrainingSettings.parse({"descriptor": {"invariant": False}})


def test_one_molecule_in_one_order_is_all_that_it_serves():
    frames = water(8)
    card = make_card([frames], DISTANCES, None)
    reordered = labelled(Molecule((1, 8, 1)), frames.positions[:, [1, 0, 2]])
    for other in (reordered, springs(AMMONIA, 8)):
        with pytest.raises(InputError, match="one atom order"):
            card.check(other.molecule)
        for dataset, start in (([frames, other], None), ([other], card)):
            with pytest.raises(InputError, match="one atom order"):
                check_trainable(dataset, DISTANCES, start)
    card, positions = random_model().card, ethane(3).positions
    card.check_bonds(ETHANE, positions[:, [1, 0, 6, 5, 7, 2, 3, 4]])
    with pytest.raises(InputError, match="never seen the bond C0-H5"):
        card.check_bonds(ETHANE, positions[:, [0, 1, 5, 3, 4, 2, 6, 7]])


def test_too_many_atoms_or_images_are_refused():
    for atoms, message in ((65, "up to 64 atoms"), (30, "more than 48 symmetric images")):
        angles = np.arange(atoms) * 2 * np.pi / atoms
        ring = 1.4 * atoms / (2 * np.pi) * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
        frames = labelled(Molecule((6,) * atoms), ring + np.arange(4)[:, None, None], extras=())
        with pytest.raises(InputError, match=message):
            check_trainable([frames], DISTANCES, None)


def test_terms_that_point_outside_the_molecule_are_refused(tmp_path):
    model = random_model()
    terms = model.card.distances
    for change in ({"images": [[0] * 8]}, {"centres": terms.centres[:-1]}, {"bonded": [99]}):
        card = model.card.model_copy(update={"distances": terms.model_copy(update=change)})
        with pytest.raises(InputError, match="not an aiida-msml model"):
            read_model(saved(tmp_path / "model", Model(card, model.layers)))
