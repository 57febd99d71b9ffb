"""Step 2: the pairs of atoms whose Coulomb term is distributed differently in the two states."""

from collections.abc import Sequence

import numpy as np
from scipy.special import rel_entr

from aiida_msml.engine.analysis.decay.motions import Motions
from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.records.decay import Channel, Findings, Hotspots, Sample
from aiida_msml.engine.settings.decay import DecayModesSettings

SPLITS, CONFIDENCE = 40, 0.95
MIN_FRAMES, MIN_GROUPS = 50, 2  # in the target state


def jensen_shannon(first: Ints, second: Ints) -> Floats:
    """Between histograms (..., bins), with the natural logarithm: from 0 to ln 2."""
    one, other = (counts / counts.sum(axis=-1, keepdims=True) for counts in (first, second))
    middle = (one + other) / 2
    return np.asarray((rel_entr(one, middle) + rel_entr(other, middle)).sum(axis=-1) / 2)


def _chance_divergence(groups: Ints, random: np.random.Generator) -> float:
    """What the most divergent pair seldom exceeds between two halves of one state's trajectories."""
    total, largest = groups.sum(axis=0), []
    for _ in range(SPLITS):
        half = groups[random.permutation(len(groups))[: len(groups) // 2]].sum(axis=0)
        largest.append(jensen_shannon(half, total - half).max())
    return float(np.quantile(largest, CONFIDENCE))


def add_hotspots(findings: Findings, samples: Sequence[Sample], settings: DecayModesSettings) -> None:
    for channel, sample in zip(findings.analysed, samples, strict=True):
        channel.hotspots = _hotspots(channel, sample, settings)
    findings.step = "hotspots"


def _hotspots(channel: Channel, sample: Sample, settings: DecayModesSettings) -> Hotspots:
    equivalent = Motions(sample.molecule, channel.bonds, settings.fold_equivalent).equivalent_pairs()
    pairs = [[list(pair) for pair in members] for members in equivalent]
    states = [groups[groups[:, 0].any(axis=1)] for groups in sample.histograms]
    if channel.frames[1] < MIN_FRAMES or min(map(len, states)) < MIN_GROUPS:
        # The trajectories end at the hop, so there is nothing to compare with. The widest spreads must do.
        low, high = sample.ranges.T
        kept = np.argsort(low / high)[: settings.max_hotspots].tolist()
        return Hotspots(pairs=pairs, divergences=[], threshold=None, above=0, kept=kept)
    divergences, threshold = jensen_shannon(*(groups.sum(axis=0) for groups in states)), settings.threshold
    if threshold is None:
        random = np.random.default_rng(settings.seed)
        threshold = max(_chance_divergence(groups, random) for groups in states)
    above = int((divergences > threshold).sum())
    kept = np.argsort(-divergences, kind="stable")[: min(above, settings.max_hotspots)].tolist()
    return Hotspots(pairs=pairs, divergences=divergences.tolist(), threshold=threshold, above=above, kept=kept)
