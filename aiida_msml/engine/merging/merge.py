"""The steps of a merge. A model tells molecules apart by formula alone, so a merge does too."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.merging.duplicates import drop_duplicates
from aiida_msml.engine.merging.pool import UNKNOWN_LEVEL, Pool, level_of
from aiida_msml.engine.merging.shifts import shift_onto
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.settings.merging import MergeSettings
from aiida_msml.engine.training.checks import labelled_frames

SYSTEM_KEYS = ("formula", "charge", "multiplicity", "level", "states")


def merge_frames(dataset: Sequence[Frames], settings: MergeSettings) -> tuple[list[Frames], dict[str, Any]]:
    """What is left of each block, which is the block itself if nothing changed, and a report."""
    blocks = [_labelled(block) for block in dataset]
    pool = Pool(blocks)
    if not len(pool):
        raise InputError("These datasets have no energies or forces: label their frames first.")
    counts = Counter(unlabelled=sum(map(len, dataset)) - len(pool))
    _rename_levels(pool, settings)
    left_out, shifts = [], []
    for formula, molecule in sorted(pool.by(lambda block: block.molecule.formula).items()):
        if not all(np.isfinite(block.positions).all() for block in molecule.blocks):
            raise InputError(f"A position of {formula} is not a finite number: remove that frame.")
        left_out += _keep_one_electron_state(molecule, settings)
        levels = molecule.by(level_of)
        target = _choose_level(formula, levels, settings)
        if target not in settings.shift_to:
            left_out += _leave_out(levels, but=target)
        for level in molecule.by(level_of).values():
            counts.update(drop_duplicates(level, settings))
        # Dropping the copies that disagree may have emptied a level.
        if len(remaining := molecule.by(level_of)) > 1:
            before = len(molecule)
            shifts += shift_onto(molecule, _choose_level(formula, remaining, settings), settings.max_residual)
            counts.update(duplicates=before - len(molecule))
    if not len(pool):
        raise InputError("The copies of every geometry disagree, so nothing is left: merge other datasets.")
    return blocks, {"frames": len(pool), **counts, "systems": _systems(pool), "left_out": left_out, "shifts": shifts}


def _labelled(block: Frames) -> Frames:
    [kept] = labelled_frames([block]) or [block[:0]]
    return block if len(kept) == len(block) else kept


def _rename_levels(pool: Pool, settings: MergeSettings) -> None:
    """Also refuse a choice that names no level of the data."""
    _check_known(settings.rename_levels, pool)
    for old, own in pool.by(level_of).items():
        if (new := settings.rename_levels.get(old, old)) != old:
            name = "" if new == UNKNOWN_LEVEL else new
            own.change(lambda block, name=name: replace(block, level=name))  # type: ignore[misc]
    _check_known([*settings.keep_levels, *settings.shift_to], pool)


def _check_known(names: Iterable[str], pool: Pool) -> None:
    levels = pool.by(level_of)
    for name in names:
        if name not in levels:
            raise InputError(f"No frame has the level `{name}`: name one of {_listed(levels)}.")


def _keep_one_electron_state(molecule: Pool, settings: MergeSettings) -> list[dict[str, Any]]:
    choices: list[tuple[str, str, Callable[[Frames], int], tuple[int, ...]]] = [
        ("charge", "charges", lambda block: block.molecule.charge, settings.keep_charges),
        ("multiplicity", "multiplicities", lambda block: block.molecule.multiplicity, settings.keep_multiplicities),
    ]
    left_out = []
    for name, plural, key, preferred in choices:
        groups = molecule.by(key)
        if (chosen := _first_present(preferred, groups)) is None:
            raise InputError(
                f"{molecule.blocks[0].molecule.formula} comes with the {plural} {_listed(groups)}, which a model "
                f"cannot tell apart: choose one with `--keep-{name}`, and train another model for the rest."
            )
        left_out += _leave_out(groups, but=chosen)
    return left_out


def _choose_level(formula: str, levels: dict[str, Pool], settings: MergeSettings) -> str:
    kept, target = (_first_present(names, levels) for names in (settings.keep_levels, settings.shift_to))
    if len(levels) > 1 and kept and target:
        raise InputError(f"`--keep-level` and `--shift-to` both name a level of {formula}: give only one of them.")
    if (chosen := kept or target) is None:
        raise InputError(
            f"{formula} comes at the levels {_listed(levels)}, which a model cannot tell apart: keep one with "
            "`--keep-level LEVEL`, shift the others onto one with `--shift-to LEVEL`, or if only their names differ "
            "give `--rename-level OLD NEW`."
        )
    return chosen


def _first_present[T](preferred: Iterable[T], groups: dict[T, Pool]) -> T | None:
    return next((value for value in (groups if len(groups) == 1 else preferred) if value in groups), None)


def _leave_out[T](groups: dict[T, Pool], but: T) -> list[dict[str, Any]]:
    systems = []
    for value, pool in groups.items():
        if value != but:
            systems += _systems(pool)
            pool.keep(np.zeros(len(pool), bool))
    return systems


def _systems(pool: Pool) -> list[dict[str, Any]]:
    def system(block: Frames) -> tuple[Any, ...]:
        molecule = block.molecule
        return molecule.formula, molecule.charge, molecule.multiplicity, level_of(block), block.n_states

    groups = sorted(pool.by(system).items())
    return [{**dict(zip(SYSTEM_KEYS, values, strict=True)), "frames": len(own)} for values, own in groups]


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(f"`{value}`" for value in sorted(values))
