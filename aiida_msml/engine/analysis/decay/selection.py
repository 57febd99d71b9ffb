"""Steps 3 and 4: the hotspots that predict a target, and the internal coordinates that predict those."""

from collections.abc import Sequence

import numpy as np

from aiida_msml.engine.analysis.decay.halves import Halves, features_of, target_values
from aiida_msml.engine.analysis.decay.motions import Motions
from aiida_msml.engine.analysis.decay.search import Map
from aiida_msml.engine.records.decay import Channel, Motion, Sample, Selection, TargetFindings
from aiida_msml.engine.settings.decay import DecayModesSettings, Target


def _select(candidates: Sequence[Motion], halves: Halves) -> Selection:
    features = features_of(candidates, halves.sample)
    fits = halves.search(features).run()
    return Selection(
        candidates=len(candidates),
        motions=[candidates[column] for column in fits[-1].columns],
        weights=fits[-1].weights.tolist(),
        curve=halves.curve(fits, features, [motion.name for motion in candidates]),
    )


def select_pairs(
    channel: Channel, target: Target, sample: Sample, settings: DecayModesSettings, mapping: Map
) -> TargetFindings:
    hotspots = channel.hotspots
    if hotspots is None or not hotspots.kept:
        return TargetFindings()
    motions = Motions(sample.molecule, channel.bonds, settings.fold_equivalent)
    terms = motions.coulomb_terms(pair for index in hotspots.kept for pair in hotspots.pairs[index])
    return TargetFindings(
        pairs=_select(terms, Halves(sample, target_values(sample)[target][None], settings.imbalance, mapping))
    )


def internal_coordinates(
    channel: Channel, target: Target, sample: Sample, settings: DecayModesSettings
) -> list[Motion]:
    """With those that join the atoms of the pairs that step 3 chose."""
    pairs = channel.targets[target].pairs
    hotspots = [pair for motion in pairs.motions for pair in motion.members] if pairs else []
    return Motions(sample.molecule, channel.bonds, settings.fold_equivalent).internal(sample.positions, hotspots)


def select_coordinates(
    channel: Channel, target: Target, sample: Sample, settings: DecayModesSettings, mapping: Map
) -> TargetFindings:
    found = channel.targets[target]
    if found.pairs is None:
        return found
    # With step 3's weights, a term that says little about the target counts for little here too.
    terms = features_of(found.pairs.motions, sample).values * np.array(found.pairs.weights)[:, None]
    halves = Halves(sample, terms.astype(np.float32), settings.imbalance, mapping)
    chosen = _select(internal_coordinates(channel, target, sample, settings), halves)
    return found.model_copy(update={"coordinates": chosen})
