"""Which frames of trajectories get labels, and which start new trajectories."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.geometry import pair_distances, shape_vectors
from aiida_msml.engine.records.ensemble import Ensemble, Outcome
from aiida_msml.engine.records.frames import HOP_PROBABILITY, TRUST_HOP, TRUST_RANDOM, Frames, make_origins
from aiida_msml.engine.records.starts import InitialConditions

# A geometry lies in a failing region when this many of its nearest attempted geometries all failed.
FAILED_NEIGHBOURS = 3
DISTANCE_BLOCK = 256


def spawn(ensemble: Ensemble, count: int, rng: np.random.Generator) -> InitialConditions:
    """Starts for gap-driven dynamics: a random certain frame from each trajectory in turn.

    A trajectory that was uncertain from the outset gives none, so there may be no starts at all.
    """
    frames = ensemble.stored_frames(certain_only=True)
    parents = rng.permutation(np.flatnonzero(frames > 0))
    rows = np.resize(parents, count) if len(parents) else parents
    columns = rng.integers(frames[rows])
    return InitialConditions(
        ensemble.molecule,
        ensemble.gather(ensemble.positions, rows, columns),
        ensemble.gather(ensemble.velocities, rows, columns),
        ensemble.gather(ensemble.states, rows, columns * ensemble.stride).astype(int),
        ensemble.endings["isomer"][rows],
        ensemble.endings["n_modes"][rows],
    )


def draw_trust_frames(ensemble: Ensemble, count: int, hop_share: float, rng: np.random.Generator) -> list[Frames]:
    """Frames drawn evenly over all the time that trajectories ran, and points where they changed state."""
    hops = ensemble.hops[~ensemble.hops["frustrated"]]
    decays = ensemble.endings[ensemble.endings["outcome"] == Outcome.DECAYED]
    trajectories, steps, positions = (
        np.concatenate([hops[name], decays[name]]) for name in ("trajectory", "step", "positions")
    )
    chosen = rng.permutation(len(steps))[: round(hop_share * count)]
    origins = make_origins(len(chosen), TRUST_HOP, ensemble.iteration, trajectories[chosen], steps[chosen])
    at_hops = Frames.unlabelled(ensemble.molecule, positions[chosen], origins)

    firsts = np.concatenate([[0], np.cumsum(ensemble.stored_frames(certain_only=False))])
    drawn = np.sort(rng.choice(firsts[-1], min(count - len(chosen), firsts[-1]), replace=False))
    rows = np.searchsorted(firsts, drawn, side="right") - 1
    columns = drawn - firsts[rows]
    numbers = ensemble.endings["trajectory"][rows]
    origins = make_origins(len(rows), TRUST_RANDOM, ensemble.iteration, numbers, columns * ensemble.stride)
    return [
        Frames.unlabelled(ensemble.molecule, ensemble.gather(ensemble.positions, rows, columns), origins),
        at_hops,
    ]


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


def select(
    candidates: Frames,
    labelled: Sequence[Frames],
    failed: Sequence[Frames],
    most: int,
    most_for_probability: int,
    rng: np.random.Generator,
) -> tuple[Frames, int]:
    """Up to `most` new frames at random, and how many candidates lay in regions that keep failing."""
    molecule = candidates.molecule

    def positions_in(dataset: Sequence[Frames]) -> Floats:
        own = [block.positions for block in dataset if block.molecule.numbers == molecule.numbers]
        return np.concatenate([candidates.positions[:0], *own])

    keys, first_rows = np.unique(candidates.keys(), return_index=True)
    known = np.concatenate([keys[:0], *(block.keys() for block in (*labelled, *failed))])
    fresh = candidates[rng.permutation(first_rows[~np.isin(keys, known)])]
    fresh = fresh[~molecule.overlapping(fresh.positions)]
    hopeless = in_failing_region(fresh.positions, positions_in(labelled), positions_in(failed))
    fresh = fresh[~hopeless]
    for_probability = fresh.origins["reason"] == HOP_PROBABILITY.encode()
    # The few frames for hop probabilities go first, or a flood of uncertain ones would crowd them out.
    first = np.flatnonzero(for_probability)[:most_for_probability]
    order = np.concatenate([first, np.flatnonzero(~for_probability)])
    return fresh[np.sort(order[:most])], int(hopeless.sum())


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
