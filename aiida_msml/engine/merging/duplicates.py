"""Keeps one copy of each geometry of a molecule at one level."""

import numpy as np

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.merging.pool import Pool, geometry_numbers, level_of
from aiida_msml.engine.records.frames import EXTRAS, Frames
from aiida_msml.engine.settings.merging import MergeSettings

# Above what rounding and convergence thresholds cause, and below the distance between two CASSCF solutions.
TOLERANCES = {"energies": (0.01, "eV"), "forces": (0.05, "eV/Angstrom")}


def drop_duplicates(pool: Pool, settings: MergeSettings) -> dict[str, int]:
    """Give the number of frames dropped as `duplicates`, and of geometries whose copies were `disagreeing`."""
    numbers = geometry_numbers(pool.blocks)
    order = np.lexsort((-np.concatenate([_worth(block) for block in pool.blocks]), numbers))
    firsts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    disagreeing = _disagreeing(pool, order, firsts, refuse=settings.disagreeing == "refuse")
    wanted = np.zeros(len(pool), bool)
    wanted[order[firsts[~disagreeing] if settings.disagreeing == "drop" else firsts]] = True
    pool.keep(wanted)
    return {"duplicates": int((~wanted).sum()), "disagreeing": int(disagreeing.sum())}


def _worth(block: Frames) -> Floats:
    """Each frame's labels, by state or pair. Among equals, orbitals count, and then a known iteration."""
    labels = (getattr(block, name) for name in ("energies", "forces", *EXTRAS))
    count = sum(
        np.isfinite(values).mean(axis=tuple(range(2, values.ndim))).sum(axis=1)
        for values in labels
        if values is not None
    )
    return np.asarray(count + 2e-6 * (block.orbitals is not None) + 1e-6 * (block.origins["iteration"] >= 0))


def _disagreeing(pool: Pool, order: Ints, firsts: Ints, refuse: bool) -> Bools:
    """By geometry. Couplings are not compared, since their signs are arbitrary."""
    found = np.zeros(len(firsts), bool)
    for name, (tolerance, unit) in TOLERANCES.items():
        labels = pool.labels(name)[order]
        spreads = np.nan_to_num(np.fmax.reduceat(labels, firsts) - np.fmin.reduceat(labels, firsts)).max(axis=(1, 2))
        found |= spreads > tolerance
        if refuse and found.any():
            block = pool.blocks[0]
            raise InputError(
                f"The copies of {found.sum()} geometries of {block.molecule.formula} at `{level_of(block)}` differ in "
                f"their {name}, by up to {spreads.max():.3g} {unit}: give `--disagreeing drop` to leave those "
                "geometries out, or `--disagreeing keep` to keep one copy of each."
            )
    return found
