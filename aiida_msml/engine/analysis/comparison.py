"""Whether two ensembles differ by more than sampling explains."""

from collections.abc import Iterator
from math import comb

import numpy as np

from aiida_msml.engine.analysis.histories import Histories
from aiida_msml.engine.analysis.intervals import binomial, percentile_interval, share_difference
from aiida_msml.engine.analysis.kinetics import Isomer, follow_isomers
from aiida_msml.engine.analysis.multiplets import with_multiplets_joined
from aiida_msml.engine.analysis.populations import even_times, followed_until, isomer_masks, state_histories
from aiida_msml.engine.analysis.products import RARE
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.randomness import derive_seed
from aiida_msml.engine.records.ensemble import Ensemble
from aiida_msml.engine.records.kinetics import Record, as_json_data
from aiida_msml.engine.settings.kinetics import KineticsSettings

EVEN_TIMES, EVENT_TIMES = 201, 300
SIGNIFICANCE = 0.05
SIDES = ("first", "second")


def check_comparable(first: Ensemble, second: Ensemble, settings: KineticsSettings) -> None:
    for ensemble in (first, second):
        settings.check(ensemble.molecule, ensemble.n_states)
    counts = [len(isomer_masks(ensemble)) for ensemble in (first, second)]
    if counts[0] != counts[1] and min(counts) > 1:
        raise InputError(
            f"One ensemble starts from {counts[0]} isomers and the other from {counts[1]}: compare ensembles with "
            "equally many, or one with a single isomer."
        )


def compare_kinetics(first: Ensemble, second: Ensemble, settings: KineticsSettings) -> Record:
    """As JSON data. Isomers are paired in order, and states by name. A difference is the second less the first.

    Yields and fits depend on the length of a run, so the longer one counts only for as long as the shorter.
    """
    first, second = map(with_multiplets_joined, (first, second))
    check_comparable(first, second, settings)
    ensembles, names = (first, second), list(dict.fromkeys([*first.state_names, *second.state_names]))
    until = min(ensemble.steps * ensemble.time_step for ensemble in ensembles)
    followed: list[list[Isomer]] = []
    for ensemble, side in zip(ensembles, SIDES, strict=True):
        like = followed[0][0].reactant if followed else None
        followed.append(list(follow_isomers(ensemble, state_histories(ensemble), settings, side, until, like)))
    labels = [np.array([names.index(name) for name in ensemble.state_names]) for ensemble in ensembles]
    # The keys of species say which molecule they are; between different reactants, only their names can agree.
    identity, pairs = "key" if first.molecule == second.molecule else "name", []
    for number in range(max(map(len, followed))):
        a, b = (isomers[number % len(isomers)] for isomers in followed)
        sides = [isomer.states.relabelled(own, len(names)) for isomer, own in zip((a, b), labels, strict=True)]
        end = min(followed_until(a.populations), followed_until(b.populations))
        time = _common_times(Histories.pooled(sides), max(first.time_step, second.time_step), end)
        random = np.random.default_rng(derive_seed(settings.seed, "permutation", number))
        starts = [
            int(own[isomer.lifetimes.record["initial_state"]]) for isomer, own in zip((a, b), labels, strict=True)
        ]
        pairs.append(
            {
                "initial_states": starts,
                "trajectories": [side.size for side in sides],
                "lost": [side.lost for side in sides],
                **compare_populations(sides[0], sides[1], time, settings.resamples, random),
                "lifetimes": [row for row in _lifetimes(a, b) if row["name"] != "half_life" or starts[0] == starts[1]],
                "yields_at": [isomer.products["bonding"]["yields_at"] for isomer in (a, b)],
                "yields": yield_differences(a.products, b.products, identity),
            }
        )
    comparison: Record = as_json_data({"states": names, "isomers": pairs})
    return comparison


def _common_times(pooled: Histories, time_step: float, end: float) -> Floats:
    """Even times, and more where the hops are. They do not depend on which trajectory is in which ensemble."""
    events = pooled.events["time"][pooled.events["time"] <= end]
    dense = np.quantile(np.append(events[events > 0], 0), np.linspace(0, 1, EVENT_TIMES))
    steps = np.round(np.append(even_times(time_step, end, EVEN_TIMES), [*dense, end]) / time_step)
    return np.unique(steps[steps * time_step <= end + 1e-6]) * time_step


def compare_populations(
    first: Histories, second: Histories, time: Floats, resamples: int, random: np.random.Generator
) -> Record:
    """The largest difference in any state at any time, against the same largest difference of shuffled trajectories.

    Shuffling is exact for ensembles that are alike in their losses too. Since it is too eager when one has lost
    more, ensembles with losses must also differ by more than their own resamples do.
    """
    a, b = first.estimate(time), second.estimate(time)
    difference, pooled = np.nan_to_num(b.populations - a.populations), Histories.pooled([first, second])
    state, moment = np.unravel_index(abs(difference).round(9).T.argmax(), difference.T.shape)[::-1]
    largest, shuffled = abs(difference[state, moment]), []
    for batch in pooled.batches(len(time), resamples):
        in_first = random.permuted(np.tile(np.arange(pooled.size) < first.size, (batch, 1)), axis=1).T.astype(float)
        shuffled.append(abs(pooled.weighted(time, 1 - in_first) - pooled.weighted(time, in_first)).max(axis=(0, 1)))
    by_chance = [np.concatenate(shuffled)]
    if pooled.lost:
        noise = []
        for batch in pooled.batches(len(time), resamples):
            [one], [other] = (side.bootstrap(time, batch, random) for side in (first, second))
            noise.append(abs(other - one - difference[..., None]).max(axis=(0, 1)))
        by_chance.append(np.concatenate(noise))
    p_value = max((1 + (sample >= largest - 1e-9).sum()) / (1 + resamples) for sample in by_chance)
    return {
        "time": time,
        **{
            side: {name: getattr(found, name) for name in ("populations", "lower", "upper")}
            for side, found in zip(SIDES, (a, b), strict=True)
        },
        "largest_difference": {"value": difference[state, moment], "state": state, "time": time[moment]},
        "mean_difference": np.average(abs(difference[state]), weights=np.gradient(time) if len(time) > 1 else None),
        "by_chance": max(np.quantile(sample, 1 - SIGNIFICANCE, method="higher") for sample in by_chance),
        "p_value": p_value,
        # So few trajectories can be dealt out in so few ways that no difference would ever be significant.
        "differ": p_value <= SIGNIFICANCE if _can_differ(first.size, second.size) else None,
    }


def _can_differ(first: int, second: int) -> bool:
    return comb(first + second, min(first, second, 10)) >= 2 / SIGNIFICANCE


def _lifetimes(first: Isomer, second: Isomer) -> Iterator[Record]:
    for name, (value, resampled) in first.lifetimes.samples.items():
        if name in second.lifetimes.samples:
            other, others = second.lifetimes.samples[name]
            with np.errstate(invalid="ignore"):  # two resamples that never decay have no known difference
                differences = others - resampled if len(others) == len(resampled) else np.empty(0)
            yield {
                "name": name,
                "first": first.lifetimes.record[name],
                "second": second.lifetimes.record[name],
                "difference": percentile_interval(other - value, differences),
            }


def yield_differences(first: Record, second: Record, identity: str = "key") -> list[Record]:
    """Between the `products` of two isomers' kinetics. Products are the same if this entry of theirs is."""
    return [row for scheme in first for row in _yields(scheme, [first[scheme], second[scheme]], identity)]


def _yields(scheme: str, sides: list[Record], identity: str) -> Iterator[Record]:
    if not all(side["has_yields"] for side in sides):
        return
    tables = [{product[identity]: product for product in side["products"]} for side in sides]
    for key in dict.fromkeys([*tables[0], *tables[1]]):
        if any(key not in table and getattr(RARE, identity) in table for table in tables):
            continue  # it may be among that side's rarer products
        a, b = (
            table[key]["yield"] if key in table else binomial(0, side["followed"])
            for table, side in zip(tables, sides, strict=True)
        )
        if a["value"] or b["value"]:
            name = " / ".join(dict.fromkeys(table[key]["name"] for table in tables if key in table))
            yield {"by": scheme, "name": name, "first": a, "second": b, "difference": share_difference(a, b)}
