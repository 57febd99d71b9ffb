"""Which frames of trajectories get labels, and which start new trajectories."""

from collections.abc import Sequence

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.records.ensemble import Ensemble, Outcome
from aiida_msml.engine.records.frames import (
    HOP_PROBABILITY,
    LEAST_CERTAIN,
    TRUST_HOP,
    TRUST_RANDOM,
    Frames,
    make_origins,
)
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.sampling.failed_labels import in_failing_region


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
    """Frames drawn evenly over all the time that trajectories ran, and points where they changed state.

    A trajectory gives at most one of those points: one that has fallen apart may hop a hundred times.
    """
    hops = ensemble.hops[~ensemble.hops["frustrated"]]
    decays = ensemble.endings[ensemble.endings["outcome"] == Outcome.DECAYED]
    trajectories, steps, positions = (
        np.concatenate([hops[name], decays[name]]) for name in ("trajectory", "step", "positions")
    )
    shuffled = rng.permutation(len(steps))
    one_each = shuffled[np.unique(trajectories[shuffled], return_index=True)[1]]
    chosen = rng.permutation(one_each)[: round(hop_share * count)]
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
    for_probability, spare = (fresh.origins["reason"] == name.encode() for name in (HOP_PROBABILITY, LEAST_CERTAIN))
    uncertain = np.concatenate([np.flatnonzero(~for_probability & ~spare), np.flatnonzero(spare)])
    # Uncertain frames keep the trajectories whole, and those where hops are decided get the populations right.
    kinds = uncertain, np.flatnonzero(for_probability)[:most_for_probability]
    in_turn = np.concatenate(kinds)[np.argsort(np.concatenate([np.arange(len(rows)) for rows in kinds]), kind="stable")]
    return fresh[np.sort(in_turn[:most])], int(hopeless.sum())
