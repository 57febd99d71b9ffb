"""Step 5: the final ranking, how far to trust it, and the searches that it is compared with."""

from collections.abc import Sequence

import numpy as np

from aiida_msml.engine.analysis.decay.halves import Halves, features_of, target_values
from aiida_msml.engine.analysis.decay.imbalance import Features
from aiida_msml.engine.analysis.decay.motions import motion_values
from aiida_msml.engine.analysis.decay.search import SCREENING_ROWS, GreedySearch, Map
from aiida_msml.engine.analysis.decay.selection import internal_coordinates
from aiida_msml.engine.analysis.decay.significance import SWAPS, judge, swapped_frames
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.geometry import align
from aiida_msml.engine.records.decay import LEADERS, Channel, Curve, Mode, Motion, Sample, TargetFindings
from aiida_msml.engine.settings.decay import DecayModesSettings, Target

RIVALS = 10  # the best single coordinates, which a greedy search drops if they resemble the winner
SCATTER_FRAMES = 600


def rank(
    channel: Channel, target: Target, sample: Sample, settings: DecayModesSettings, mapping: Map
) -> TargetFindings:
    found, values = channel.targets[target].model_copy(), target_values(sample)[target]
    halves = Halves(sample, values[None], settings.imbalance, mapping)
    pool = list(selected := found.coordinates.motions if found.coordinates else [])
    if selected:
        features = features_of(selected, sample)
        found.five_steps = halves.curve(halves.search(features).run(), features, [motion.name for motion in selected])
    if settings.direct_search:
        everything = internal_coordinates(channel, target, sample, settings)
        search = halves.search(features := features_of(everything, sample))
        fits = search.run()
        found.direct = halves.curve(fits, features, [motion.name for motion in everything])
        columns = dict.fromkeys(column for fit in (*fits, *search.singles[:RIVALS]) for column in fit.columns)
        pool += [everything[column] for column in columns if everything[column] not in selected]
    if settings.principal_components:
        found.principal_components = _with_principal_components(halves, np.array(channel.geometry), settings)
    if pool:
        found.modes = _modes(pool, selected, halves, settings, mapping)
        shown = motion_values(
            [mode.motion for mode in found.modes[:LEADERS]], sample.molecule, sample.positions[:SCATTER_FRAMES]
        )
        found.scatter = np.vstack([values[:SCATTER_FRAMES], shown]).round(5).tolist()
    return found


def _with_principal_components(halves: Halves, geometry: Floats, settings: DecayModesSettings) -> Curve:
    """Of the Cartesian coordinates, once each frame is laid on the starting geometry."""
    sample = halves.sample
    flat = np.array([align(positions, geometry)[0].ravel() for positions in sample.positions.astype(float)])
    flat -= flat[~sample.held_out].mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(flat[~sample.held_out].T))
    count = min(settings.principal_components, max(len(variances) - 6, 1))
    features = Features.standardised((flat @ axes[:, ::-1][:, :count]).T, np.zeros(count))
    shares = variances[::-1] / (variances.sum() or 1)
    names = [f"PC{index + 1} ({shares[index]:.0%})" for index in range(count)]
    return halves.curve(halves.search(features).run(), features, names)


def _modes(
    pool: Sequence[Motion], selected: Sequence[Motion], halves: Halves, settings: DecayModesSettings, mapping: Map
) -> list[Mode]:
    sample, features, random = halves.sample, features_of(pool, halves.sample), np.random.default_rng(settings.seed)
    ranking = halves.search(features, beam=1).run()  # nested, so that each place adds one coordinate
    unseen, trajectories = features.frames(sample.held_out), sample.trajectories[sample.held_out]
    swaps = [swapped_frames(trajectories, sample.times[sample.held_out], random) for _ in range(SWAPS)]
    leaders = _resampled_leaders(features, halves, settings, mapping)
    modes = []
    for fit, verdict in zip(ranking, judge(ranking, unseen, halves.tested, trajectories, swaps), strict=True):
        motion = pool[column := fit.columns[-1]]
        modes.append(
            Mode(
                motion=motion,
                **vars(verdict),
                alone=halves.tested.dii(unseen.chosen([column]), np.ones(1)),
                imbalance=halves.tested.imbalance(unseen.chosen(fit.columns), fit.weights, SCREENING_ROWS),
                first_share=float(np.mean([top[0] == column for top in leaders])),
                top_share=float(np.mean([column in top for top in leaders])),
                from_five_steps=motion in selected,
                at_start=_typical(motion, sample, sample.starts),
                at_hops=_typical(motion, sample, sample.hops),
            )
        )
    return modes


def _resampled_leaders(
    features: Features, halves: Halves, settings: DecayModesSettings, mapping: Map
) -> list[tuple[int, ...]]:
    """The first coordinates on random halves of the trajectories, which vary as much as bootstrap samples do."""
    trajectories = halves.sample.trajectories
    quick = settings.imbalance.changed(features=LEADERS, beam=1, exhaustive=False, backend="msml")

    def leaders(index: int) -> tuple[int, ...]:
        drawn = np.random.default_rng([settings.seed, index]).permutation(np.unique(trajectories))
        frames = np.isin(trajectories, drawn[: len(drawn) // 2])
        return GreedySearch(halves.space(frames, 3 * SCREENING_ROWS), features.frames(frames), quick).run()[-1].columns

    return list(mapping(leaders, range(settings.resamples)))


def _typical(motion: Motion, sample: Sample, positions: Floats) -> float:
    [values] = motion_values([motion], sample.molecule, positions)
    return float(np.median(abs(values) if motion.period else values))
