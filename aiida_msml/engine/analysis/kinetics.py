"""The kinetics of an ensemble, for each starting isomer."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from aiida_msml.engine.analysis.histories import Histories, Shares
from aiida_msml.engine.analysis.hop_geometries import describe_hops
from aiida_msml.engine.analysis.lifetimes import Lifetimes, find_lifetimes
from aiida_msml.engine.analysis.multiplets import with_multiplets_joined
from aiida_msml.engine.analysis.populations import half_life, isomer_masks, state_histories, times_of
from aiida_msml.engine.analysis.products import find_products
from aiida_msml.engine.analysis.species import Reactant
from aiida_msml.engine.analysis.spectrum import find_spectrum
from aiida_msml.engine.analysis.traces import find_traces
from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.randomness import derive_seed
from aiida_msml.engine.records.ensemble import Ensemble, Outcome
from aiida_msml.engine.records.kinetics import Record, as_json_data
from aiida_msml.engine.settings.kinetics import Coordinate, KineticsSettings

MAX_STARTS = 200  # that show the reactant's bonds and spread


class Isomer(NamedTuple):
    """The trajectories from one starting isomer."""

    included: Bools
    starts: Floats
    reactant: Reactant
    states: Histories
    populations: Shares
    lifetimes: Lifetimes
    products: dict[str, Record]


def follow_isomers(
    ensemble: Ensemble,
    states: Histories,
    settings: KineticsSettings,
    purpose: str = "bootstrap",
    until: float = np.inf,
    like: Reactant | None = None,
) -> Iterator[Isomer]:
    """Each `purpose` has resamples of its own. Lifetimes and yields are those of a run that ends at `until` (fs)."""
    settings.check(ensemble.molecule, ensemble.n_states)
    time = times_of(ensemble)
    for number, included in enumerate(isomer_masks(ensemble)):
        rows, own = np.flatnonzero(included)[:MAX_STARTS], states.select(included)
        starts = ensemble.gather(ensemble.positions, rows, np.zeros_like(rows))
        reactant, populations = Reactant(ensemble.molecule, starts, like), own.estimate(time[time <= until + 1e-6])
        like = like or reactant
        random = np.random.default_rng(derive_seed(settings.seed, purpose, number))
        lifetimes = find_lifetimes(own, populations, ensemble.time_step, settings.resamples, random)
        products = find_products(ensemble, included, states, reactant, settings, until)
        yield Isomer(included, starts, reactant, own, populations, lifetimes, products)


def _measured(reactant: Reactant, settings: KineticsSettings) -> dict[str, bool]:
    """The atoms that the rules name, and whether they can be meant: atoms counted from 1 seldom follow the bonds."""
    rules = (*settings.products.values(), *settings.hop_classes.values())
    chains = (limits.chains[0] for rule in rules for limits in rule)
    return {
        reactant.molecule.chain_name(chain): len(chain) == 2 or all(reactant.bonds[pair] for pair in pairwise(chain))
        for chain in chains
    }


def analyse_kinetics(ensemble: Ensemble, settings: KineticsSettings) -> Record:
    """As JSON data. The outer `populations` are those of all the isomers together."""
    ensemble = with_multiplets_joined(ensemble)
    states, time = state_histories(ensemble), times_of(ensemble)
    uncertain = ensemble.endings["uncertain_step"] >= 0
    while_certain = state_histories(ensemble, certain_only=True) if uncertain.any() else None
    isomers = []
    for isomer in follow_isomers(ensemble, states, settings):
        included, endings = isomer.included, ensemble.endings[isomer.included]
        hops = describe_hops(ensemble, included, isomer.reactant, isomer.starts, settings)
        mapped = [Coordinate.parse(axis["coordinate"]) for one in hops if one["map"] for axis in one["map"]["axes"]]
        record = {
            "trajectories": len(endings),
            "outcomes": Counter(Outcome(outcome).name.lower() for outcome in endings["outcome"].tolist()),
            "lost": isomer.states.lost,
            "uncertain": uncertain[included].sum(),
            **{name: getattr(isomer.populations, name) for name in ("observed", "populations", "lower", "upper")},
            **isomer.lifetimes.record,
            "measured": _measured(isomer.reactant, settings),
            "products": isomer.products,
            "hops": hops,
            "traces": find_traces(ensemble, included, states, mapped[:2] or settings.hop_map),
            "spectrum": find_spectrum(ensemble, endings["isomer"][0], settings.spectrum),
        }
        if while_certain:
            curves = while_certain.select(included).estimate(time).populations
            record["half_life"]["while_certain"] = half_life(time, curves[record["initial_state"]])
        isomers.append(record)
    kinetics: Record = as_json_data(
        {
            "formula": ensemble.molecule.formula,
            "states": ensemble.state_names,
            "settings": settings.resolved(),
            "time": time,
            "populations": states.estimate(time).populations,
            "isomers": isomers,
        }
    )
    return kinetics
