"""Where training starts: the new model's card, and its first weights."""

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.potentials.learned.cpu_potential import CpuPotential
from aiida_msml.engine.records.distance_terms import DistanceTerms, find_bonds
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.records.model import Model, ModelCard, Quantity, System
from aiida_msml.engine.settings.training import INVERSE_DISTANCE, TrainingSettings
from aiida_msml.engine.training.checks import labelled_states
from aiida_msml.engine.training.parity import signed_terms
from aiida_msml.engine.training.symmetry import distance_terms

# Spreads of the first layer's weights, chosen so that centred descriptors and the state number each move
# its sums by a good part of the activation's bend.
DESCRIPTOR_SPREAD = 0.3
STATE_SPREAD = 0.5
OUTPUT_SHRINK = 0.1  # the first energies lie near the mean


def make_card(dataset: list[Frames], settings: TrainingSettings, start: Model | None) -> ModelCard:
    """Self energies explain what they can of each formula's mean energy, and its offset the rest."""
    formulas = sorted({block.molecule.formula for block in dataset})
    groups = [[block for block in dataset if block.molecule.formula == formula] for formula in formulas]
    if start is None:
        elements = sorted({symbol for block in dataset for symbol in block.molecule.symbols})
        counts = np.array([[blocks[0].molecule.symbols.count(name) for name in elements] for blocks in groups])
        means = np.array([_mean([block.energies for block in blocks]) for blocks in groups])
        fitted = np.linalg.lstsq(counts, means, rcond=None)[0]
        self_energies = dict(zip(elements, fitted.tolist(), strict=True))
        offsets = (means - counts @ fitted).tolist()
    else:
        elements, self_energies = start.card.elements, start.card.self_energies
        offsets = [_warm_offset(blocks, start) for blocks in groups]
    systems = [
        System(
            formula=blocks[0].molecule.formula,
            charge=blocks[0].molecule.charge,
            multiplicity=blocks[0].molecule.multiplicity,
            level=blocks[0].level,
            states=max(labelled_states(block) for block in blocks),
            single_reference=any(block.single_reference for block in blocks),
            energy_offset=offset,
        )
        for blocks, offset in zip(groups, offsets, strict=True)
    ]
    extras_network = settings.network.changed(kind="multi-output", hidden=settings.extras_hidden, odd_atoms=None)
    return ModelCard(
        elements=elements,
        states=max(system.states for system in systems),
        descriptor=settings.descriptor,
        network=settings.network,
        self_energies=self_energies,
        systems=systems,
        extras=list(settings.extras),
        extras_network=extras_network if settings.extras else None,
        distances=_distances(dataset, settings, start),
    )


def _distances(dataset: list[Frames], settings: TrainingSettings, start: Model | None) -> DistanceTerms | None:
    """A warm start keeps its terms, and with them its function, but may come to know more bonds."""
    if settings.descriptor.kind != INVERSE_DISTANCE:
        return None
    positions = np.concatenate([block.positions for block in dataset])
    if start and (terms := start.card.distances):
        bonded = np.flatnonzero(find_bonds(dataset[0].molecule, positions).any(axis=0)).tolist()
        return terms.model_copy(update={"bonded": sorted({*terms.bonded, *bonded})})
    if settings.has_signed_images():
        return signed_terms(dataset[0].molecule, positions, settings.network.odd_atoms)
    return distance_terms(dataset[0].molecule, positions, settings.descriptor.invariant)


def _mean(arrays: list[Floats]) -> float:
    values = np.concatenate([array[np.isfinite(array)] for array in arrays])
    return float(values.mean())


def _warm_offset(blocks: list[Frames], start: Model) -> float:
    """A known system keeps its offset. A new molecule, charge or level gets the one that fits best."""
    molecule = blocks[0].molecule
    known = start.card.system_for(molecule)
    identity = (molecule.charge, molecule.multiplicity, blocks[0].level)
    if known and (known.charge, known.multiplicity, known.level) == identity:
        return known.energy_offset
    residuals = []
    for block in blocks:
        states = labelled_states(block)
        bare = start.card.model_copy(update={"systems": [], "states": max(states, start.card.states)})
        predicted = CpuPotential(Model(bare, start.layers), block.molecule).evaluate_states(block.positions, [])
        residuals.append(block.energies[:, :states] - predicted.energies[:, :states])
    return _mean(residuals)


def random_layers(
    card: ModelCard, standardise: bool, random: np.random.Generator, quantity: Quantity = "energies"
) -> list[Floats]:
    """One network's matrices: either scaled for centred inputs, or uniform as in the paper's program."""
    shapes = card.layer_shapes(quantity)
    if not standardise:
        return [random.uniform(-1, 1, shape) / np.sqrt(shape[1] - 1) for shape in shapes]
    layers: list[Floats] = [random.standard_normal(shape) for shape in shapes]
    for depth, matrix in enumerate(layers):
        matrix *= 1 / np.sqrt(matrix.shape[1]) if depth else DESCRIPTOR_SPREAD
        matrix[:, -1] = 0
    if card.network_for(quantity).kind == "multi-state":
        layers[0][:, -2] *= STATE_SPREAD / DESCRIPTOR_SPREAD
        layers[0][:, -1] = -layers[0][:, -2] * (card.states - 1) / 2
    layers[-1] *= OUTPUT_SHRINK
    return layers


def reexpress(layers: list[Floats], shift: Floats, factor: float) -> list[Floats]:
    """The same function, for descriptors less `shift`, and with outputs multiplied by `factor`."""
    layers = [matrix.astype(np.float64) for matrix in layers]
    layers[0][:, -1] += shift @ layers[0][:, : len(shift)]
    layers[-1] *= factor
    return [matrix.astype(np.float32) for matrix in layers]
