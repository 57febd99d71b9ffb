"""Makes one level of theory of several, by a constant shift of the energies."""

from dataclasses import replace
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.merging.pool import Pool, geometry_numbers, level_of

MIN_SHARED = 3  # geometries; with fewer, the residual says nothing
SHIFTED = " + shifted "


def energy_scale(level: str) -> str:
    """The level whose total energies the labels at `level` match."""
    return level.partition(SHIFTED)[0]


def shift_onto(pool: Pool, target: str, max_residual: float) -> list[dict[str, Any]]:
    """Shift one molecule's other levels, which hold no duplicates, and describe each shift.

    A geometry keeps the target's labels, or else those of the level that comes first.
    """
    levels = pool.by(level_of)
    # The mixture gets a name of its own, so that a shifted label never passes for one of the target level.
    mixture = SHIFTED.join(dict.fromkeys(name for level in (target, *levels) for name in level.split(SHIFTED)))
    anchor = levels.pop(target)
    pools = [anchor, *levels.values()]
    numbers = geometry_numbers([block for own in pools for block in own.blocks])
    taken, *others = np.split(numbers, np.cumsum([len(own) for own in pools])[:-1])
    anchored, shifts = taken, []
    for other, own in zip(levels.values(), others, strict=True):
        _, anchor_rows, rows = np.intersect1d(anchored, own, return_indices=True)
        shifts.append(_fit(anchor, anchor_rows, other, rows, max_residual))
        other.change(lambda block: replace(block, energies=block.energies + shifts[-1]["offset"], orbitals=None))
        other.keep(~np.isin(own, taken))
        taken = np.concatenate([taken, own])
    pool.change(lambda block: replace(block, level=mixture))
    return shifts


def _fit(anchor: Pool, anchor_rows: Ints, other: Pool, rows: Ints, max_residual: float) -> dict[str, Any]:
    """The least-squares offset. It is one for all states, so gaps and forces stay as they are."""

    def differences(name: str) -> Floats:
        wanted, given = anchor.labels(name)[anchor_rows], other.labels(name)[rows]
        states = min(wanted.shape[1], given.shape[1])
        return wanted[:, :states] - given[:, :states]

    formula, level, onto = other.blocks[0].molecule.formula, level_of(other.blocks[0]), level_of(anchor.blocks[0])
    energies = differences("energies")
    shared = int(np.isfinite(energies).any(axis=(1, 2)).sum())
    if shared < MIN_SHARED:
        raise InputError(
            f"{formula} has {shared} geometries with energies at both `{level}` and `{onto}`, but an offset is fitted "
            f"on at least {MIN_SHARED}: label some at the other level with `msml label`, and merge those too."
        )
    offset = float(np.nanmean(energies))
    residual = _root_mean_square(energies - offset) or 0.0
    if residual > max_residual:
        raise InputError(
            f"Shifted by {offset:.3f} eV, {formula} at `{level}` still differs from `{onto}` by {residual:.3f} eV "
            f"(RMS), over the limit of {max_residual:g}: give `--keep-level`, or raise `--max-residual`."
        )
    fit = {"offset": offset, "residual": residual, "force_residual": _root_mean_square(differences("forces"))}
    return {"formula": formula, "level": level, "onto": onto, "shared": shared, **fit}


def _root_mean_square(values: Floats) -> float | None:
    known = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(known**2))) if len(known) else None
