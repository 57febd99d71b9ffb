"""A dataset as training wants it: grouped by formula, and described once."""

from dataclasses import dataclass, replace

import numpy as np

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.phases import count_pairs, pairs_among
from aiida_msml.engine.potentials.learned.descriptor import Descriptor, make_descriptor, sort_by_element
from aiida_msml.engine.records.frames import Extra, Frames
from aiida_msml.engine.records.model import ModelCard


@dataclass(frozen=True, eq=False)
class Examples:
    """The frames of one formula, in one atom order. Missing labels and states are NaN."""

    descriptor: Descriptor
    positions: Floats  # (frames, atoms, 3)
    descriptors: Floats  # (sites, frames, length)
    energies: Floats  # (frames, states), less the model's offset
    gradients: Floats  # (frames, states, atoms, 3)
    extras: dict[Extra, Floats]  # those that the model learns, for all its pairs of states

    def __len__(self) -> int:
        return len(self.positions)

    def having(self, extra: Extra) -> Examples:
        """Only the frames with a label of that kind."""
        rows = np.flatnonzero(np.isfinite(self.extras[extra]).reshape(len(self), -1).any(axis=1))
        arrays = {name: getattr(self, name)[rows] for name in ("positions", "energies", "gradients")}
        return replace(self, **arrays, descriptors=self.descriptors[:, rows], extras={extra: self.extras[extra][rows]})


def make_examples(dataset: list[Frames], card: ModelCard, unit: float) -> list[Examples]:
    """Energies, gradients and couplings are given in `unit` (eV)."""
    by_formula: dict[str, list[Frames]] = {}
    for block in dataset:
        by_formula.setdefault(block.molecule.formula, []).append(block)
    return [_examples(by_formula[formula], card, unit) for formula in sorted(by_formula)]


def _examples(blocks: list[Frames], card: ModelCard, unit: float) -> Examples:
    molecule = blocks[0].molecule
    parts = []
    for block in blocks:
        atoms = np.arange(molecule.n_atoms) if card.distances else sort_by_element(card, block.molecule.symbols)[0]
        labels = (_with_states(values, card.states) for values in (block.energies, block.forces[:, :, atoms]))
        paired = (_with_pairs(block, extra, card.states, atoms, unit) for extra in card.extras)
        parts.append((block.positions[:, atoms], *labels, *paired))
    positions, energies, forces, *extras = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    descriptor = make_descriptor(card, sorted(molecule.symbols, key=card.elements.index))
    shifted, by_name = energies - card.offset_for(molecule), dict(zip(card.extras, extras, strict=True))
    return Examples(descriptor, positions, descriptor.describe(positions), shifted / unit, -forces / unit, by_name)


def _with_pairs(block: Frames, extra: Extra, states: int, atoms: Ints, unit: float) -> Floats:
    vectors = extra == "couplings"
    padded = np.full((len(block), count_pairs(states), *((len(atoms), 3) if vectors else ())), np.nan)
    if (labels := getattr(block, extra)) is not None:
        padded[:, pairs_among(block.n_states, states)] = labels[:, pairs_among(states, block.n_states)]
    padded[np.isinf(padded)] = np.nan
    return padded[:, :, atoms] / unit if vectors else padded


def _with_states(labels: Floats, states: int) -> Floats:
    padded = np.full((len(labels), states, *labels.shape[2:]), np.nan)
    padded[:, : labels.shape[1]] = np.where(np.isfinite(labels), labels, np.nan)[:, :states]
    return padded


def descriptor_means(examples: list[Examples], card: ModelCard) -> Floats:
    """(networks, length); zero for an element without atoms."""
    sums = np.zeros((len(card.network_names), card.descriptor_length))
    counts = np.zeros((len(sums), 1))
    for group in examples:
        for element, span in group.descriptor.spans.items():
            sums[element] += group.descriptors[span].sum(axis=(0, 1), dtype=np.float64)
            counts[element] += (span.stop - span.start) * len(group)
    return (sums / np.maximum(counts, 1)).astype(np.float32)


def centre(examples: list[Examples], means: Floats) -> None:
    for group in examples:
        for element, span in group.descriptor.spans.items():
            group.descriptors[span] -= means[element]
