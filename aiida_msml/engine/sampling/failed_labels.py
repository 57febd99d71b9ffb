"""Where and why the reference method fails."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.geometry import pair_distances, shape_vectors
from aiida_msml.engine.records.frames import Frames

# A geometry lies in a failing region when this many of its nearest attempted geometries all failed.
FAILED_NEIGHBOURS = 3
DISTANCE_BLOCK = 256


def in_failing_region(candidates: Floats, labelled: Floats, failed: Floats) -> Bools:
    hopeless = np.zeros(len(candidates), dtype=bool)
    if len(failed) < FAILED_NEIGHBOURS:
        return hopeless
    attempted = shape_vectors(np.concatenate([failed, labelled]))
    norms = (attempted**2).sum(axis=1)
    for start in range(0, len(candidates), DISTANCE_BLOCK):
        block = slice(start, start + DISTANCE_BLOCK)
        remoteness = norms - 2 * shape_vectors(candidates[block]) @ attempted.T
        nearest = np.argpartition(remoteness, FAILED_NEIGHBOURS - 1, axis=1)[:, :FAILED_NEIGHBOURS]
        hopeless[block] = (nearest < len(failed)).all(axis=1)
    return hopeless


def count_failures(failed: Sequence[Frames]) -> dict[str, int]:
    """How many labels failed for each reason, the commonest first."""
    return dict(Counter(reason for block in failed for reason in block.failure_reasons()).most_common())


def describe_failures(failed: Sequence[Frames], minimum: Floats) -> list[dict[str, Any]]:
    """Group failed frames by reason and by the distance that is furthest from its value at the minimum."""
    groups: dict[tuple[str, str], list[float]] = {}
    for block in failed:
        distances = pair_distances(block.positions)
        extreme = abs(np.log(distances / pair_distances(minimum))).argmax(axis=1)
        for reason, pair, row in zip(block.failure_reasons(), extreme, distances, strict=True):
            groups.setdefault((reason, block.molecule.pair_name(pair)), []).append(float(row[pair]))
    return [
        {"reason": reason, "atoms": atoms, "count": len(found), "distances": [min(found), max(found)]}
        for (reason, atoms), found in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
