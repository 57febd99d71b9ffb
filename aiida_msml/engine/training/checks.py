"""What makes a dataset trainable. Light enough to run before submission."""

from itertools import combinations

import numpy as np

from aiida_msml.engine.arrays import Bools
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.phases import MAX_COUPLED_STATES
from aiida_msml.engine.records.distance_terms import MAX_DISTANCE_ATOMS
from aiida_msml.engine.records.frames import Extra, Frames
from aiida_msml.engine.records.model import ModelCard
from aiida_msml.engine.settings.training import INVERSE_DISTANCE, TrainingSettings
from aiida_msml.engine.training.parity import signed_terms
from aiida_msml.engine.training.symmetry import find_symmetry

MIN_FRAMES_PER_SIDE = 2
# Labels from a smooth model are a little out of order near its crossings. Those of several spins are far more so.
DISORDER_GAP, MAX_DISORDERED_SHARE = -0.2, 0.1


def _has_label(block: Frames) -> Bools:
    """(frames, states)"""
    return np.isfinite(block.energies) | np.isfinite(block.forces).any(axis=(2, 3))


def labelled_frames(dataset: list[Frames]) -> list[Frames]:
    """The frames that have at least one energy or force."""
    blocks = (block[np.flatnonzero(_has_label(block).any(axis=1))] for block in dataset)
    return [block for block in blocks if len(block)]


def labelled_states(block: Frames) -> int:
    """The number of states up to the highest that has a label."""
    return int(np.flatnonzero(_has_label(block).any(axis=0))[-1]) + 1


def split_dataset(dataset: list[Frames], fraction: float) -> tuple[list[Frames], list[Frames]]:
    """Training and validation frames. The lowest hashes are held out, so new frames move no old one.

    Only in a dataset too small to fill both sides that way does the boundary shift.
    """
    keys = [block.keys() for block in dataset]
    distinct = np.unique(np.concatenate(keys))
    held_out = int(np.count_nonzero(distinct / 2.0**64 < fraction))
    boundary = distinct[min(max(held_out, MIN_FRAMES_PER_SIDE), len(distinct) - MIN_FRAMES_PER_SIDE)]
    training = [block[own >= boundary] for block, own in zip(dataset, keys, strict=True)]
    validation = [block[own < boundary] for block, own in zip(dataset, keys, strict=True)]
    return [block for block in training if len(block)], [block for block in validation if len(block)]


def check_trainable(dataset: list[Frames], settings: TrainingSettings, start: ModelCard | None) -> None:
    """Raise an InputError if `train` could not work on these inputs."""
    labelled = labelled_frames(dataset)
    if not labelled:
        raise InputError("The dataset has no energies or forces: label its frames first.")
    distinct = len(np.unique(np.concatenate([block.keys() for block in labelled])))
    if distinct < 2 * MIN_FRAMES_PER_SIDE:
        raise InputError(
            f"Training needs at least {2 * MIN_FRAMES_PER_SIDE} different labelled frames, but the dataset "
            f"has {distinct}: add frames."
        )
    for formula in sorted({block.molecule.formula for block in labelled}):
        blocks = [block for block in labelled if block.molecule.formula == formula]
        _check_system(formula, blocks)
        if settings.network.kind == "diabatic":
            _check_order(formula, blocks)
    if start is not None:
        _check_start(labelled, settings, start)
    elif settings.descriptor.kind == INVERSE_DISTANCE:
        _check_one_molecule(labelled, settings)
    for extra in settings.extras:
        _check_extra(labelled, extra, settings.validation_fraction)


def _check_one_molecule(dataset: list[Frames], settings: TrainingSettings) -> None:
    molecule = dataset[0].molecule
    for block in dataset:
        if block.molecule.numbers != molecule.numbers:
            raise InputError(
                "An inverse-distance model serves one molecule in one atom order, but the dataset has "
                f"{' '.join(molecule.symbols)} and {' '.join(block.molecule.symbols)}: keep one, or use `ani`."
            )
    if molecule.n_atoms > MAX_DISTANCE_ATOMS:
        raise InputError(
            f"An inverse-distance model takes up to {MAX_DISTANCE_ATOMS} atoms, not {molecule.n_atoms}: use `ani`."
        )
    positions = np.concatenate([block.positions for block in dataset])
    if settings.network.odd_atoms:
        signed_terms(molecule, positions, settings.network.odd_atoms)
    elif settings.descriptor.invariant:
        find_symmetry(molecule, positions)


def _check_extra(dataset: list[Frames], extra: Extra, validation_fraction: float) -> None:
    """Every element and pair of states that the model will answer for must have been learned."""
    states, name = max(map(labelled_states, dataset)), extra.replace("_", " ")
    if extra == "couplings" and states > MAX_COUPLED_STATES:
        raise InputError(f"Couplings are learned for up to {MAX_COUPLED_STATES} states, not {states}: use fewer.")
    sides = split_dataset(dataset, validation_fraction)
    training, validation = (_labelled_pairs(side, extra) for side in sides)
    if states < 2 or not training | validation:
        raise InputError(f"The dataset has no {name}: label them, or remove `{extra}` from `extras`.")
    if missing := sorted(set(combinations(range(states), 2)) - training):
        raise InputError(
            f"No training frame has {name} between states {missing[0][0]} and {missing[0][1]}: "
            f"label them, or remove `{extra}` from `extras`."
        )
    seen = {symbol for block in sides[0] if _labelled_pairs([block], extra) for symbol in block.molecule.symbols}
    if unseen := sorted({symbol for block in dataset for symbol in block.molecule.symbols} - seen):
        raise InputError(
            f"No training frame with {unseen[0]} has {name}: label some, or remove `{extra}` from `extras`."
        )
    if not validation:
        raise InputError(f"No held-out frame has {name}: label more frames, or raise `validation_fraction`.")


def _labelled_pairs(dataset: list[Frames], extra: Extra) -> set[tuple[int, int]]:
    return {
        pair
        for block in dataset
        if (labels := getattr(block, extra)) is not None
        for index, pair in enumerate(combinations(range(block.n_states), 2))
        if np.isfinite(labels[:, index]).any()
    }


def _check_system(formula: str, blocks: list[Frames]) -> None:
    if not all(np.isfinite(block.positions).all() for block in blocks):
        raise InputError(f"A position of {formula} is not a finite number: remove that frame.")
    if not any(np.isfinite(block.energies).any() for block in blocks):
        raise InputError(f"{formula} has forces but no energies: give at least one frame an energy.")
    variations = {
        "levels of theory": {block.level or "unknown" for block in blocks},
        "charges": {str(block.molecule.charge) for block in blocks},
        "multiplicities": {str(block.molecule.multiplicity) for block in blocks},
    }
    for name, values in variations.items():
        if len(values) > 1:
            raise InputError(
                f"The dataset holds {formula} with different {name} ({', '.join(sorted(values))}), which a "
                "model cannot tell apart: keep one of them."
            )


def _check_order(formula: str, blocks: list[Frames]) -> None:
    disordered = np.concatenate([(np.diff(block.energies) < DISORDER_GAP).any(axis=1) for block in blocks]).mean()
    if disordered > MAX_DISORDERED_SHARE:
        raise InputError(
            f"A diabatic network gives states in order of energy, which {disordered:.0%} of the frames of {formula} "
            "are not in: sort their states, or use another `network.kind`."
        )


def _check_start(dataset: list[Frames], settings: TrainingSettings, start: ModelCard) -> None:
    for block in dataset:
        start.check_atoms(block.molecule)
    if start.distances:
        start.check_bonds(dataset[0].molecule, np.concatenate([block.positions for block in dataset]))
    differences = [
        f"`{group}.{name}` to {value}"
        for group in ("network", "descriptor")
        for name, value in getattr(start, group).resolved().items()
        if getattr(settings, group).resolved()[name] != value
    ]
    network = start.extras_network if set(start.extras) & set(settings.extras) else None
    if network and network.hidden != settings.extras_hidden:
        differences.append(f"`extras_hidden` to {list(network.hidden)}")
    if differences:
        raise InputError(
            f"The starting model has another form than the training settings: set {', '.join(differences)}, "
            "or train from scratch."
        )
    states = max(labelled_states(block) for block in dataset)
    if start.network.kind != "multi-state" and states != start.states:
        raise InputError(
            f"The starting model is {start.network.kind} with {start.states} states, but the dataset has "
            f"{states}: train from scratch."
        )
