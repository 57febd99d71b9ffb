"""What the trajectories become: isomer populations over time, and quantum yields.

A trajectory's label is its class of geometry together with its phase, so that one that is lost follows the others
that were in the same place. Only the settled ones count towards a yield.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aiida_msml.engine.analysis.bonding import BondingClasses, lasting
from aiida_msml.engine.analysis.histories import LOST, Histories, changes
from aiida_msml.engine.analysis.intervals import binomial
from aiida_msml.engine.analysis.populations import MAX_TIMES, STOPPED
from aiida_msml.engine.analysis.rules import RuleClasses
from aiida_msml.engine.analysis.species import Reactant, Species
from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.records.ensemble import VALID_TO_END, Ensemble, Outcome
from aiida_msml.engine.records.kinetics import Record
from aiida_msml.engine.settings.kinetics import MAX_RULES, KineticsSettings

PHASES = EXCITED, SETTLING, SETTLED = range(3)
FRAME_INTERVAL = 2.0  # fs, a fifth of the quickest vibration
BLOCK_NUMBERS = 2**20
MAX_SURPLUS = 8  # HDF5 reads this many frames faster than it skips them
MAX_PRODUCTS = MAX_RULES + 2
RARE = Species("rare", "rarer products")
LEAST_FOLLOWED = 0.1  # yields are taken when this share of the trajectories is still followed, if not at the end


class _Block(NamedTuple):
    """Some trajectories (rows) at the analysed frames (columns)."""

    positions: Floats  # after a trajectory's end, its last geometry
    real: Bools  # not after its end
    phases: Ints  # or LOST


def find_products(
    ensemble: Ensemble, included: Bools, states: Histories, reactant: Reactant, settings: KineticsSettings, until: float
) -> dict[str, Record]:
    """By `rules`, if there are any, and by `bonding`. `states` are the histories of the whole ensemble."""
    interval = ensemble.stride * ensemble.time_step
    every = max(int(FRAME_INTERVAL / interval + 1e-6), -(-ensemble.positions.shape[1] // (MAX_TIMES - 1)))
    steps = np.union1d(np.arange(0, ensemble.steps, every * ensemble.stride), ensemble.steps)
    time, by_rules, by_bonding = steps * ensemble.time_step, RuleClasses(settings.products), BondingClasses(reactant)
    schemes = ["rules"] * bool(settings.products) + ["bonding"]
    parts: dict[str, list[Histories]] = {scheme: [] for scheme in schemes}
    last_seen: dict[str, list[Ints]] = {scheme: [] for scheme in schemes}
    for block in _blocks(ensemble, included, states, steps, every, settings.settling_time):
        for scheme in schemes:
            classes = (by_rules if scheme == "rules" else by_bonding)(block.positions)
            last_seen[scheme].append(classes[block.phases[:, -1] == LOST, -1])
            if scheme == "bonding":
                classes = lasting(classes, block.real, every * interval)
            labels = np.where(block.phases == LOST, LOST, len(PHASES) * classes + block.phases)
            parts[scheme].append(Histories(len(labels), 0, changes(labels, time)))
    species = {"rules": [Species(name, name) for name in by_rules.names], "bonding": by_bonding.species}
    listed, time = {"rules": len(settings.products), "bonding": 1}, time[time <= until + 1e-6]
    return {
        scheme: {
            **_shares(*_commonest(Histories.pooled(parts[scheme]), species[scheme], listed[scheme], time), time),
            "lost_as": _count_names(np.concatenate(last_seen[scheme]), species[scheme]),
        }
        for scheme in schemes
    }


def _blocks(
    ensemble: Ensemble, included: Bools, states: Histories, steps: Ints, every: int, settling_time: float
) -> Iterator[_Block]:
    size, time = max(1, BLOCK_NUMBERS // (len(steps) * 3 * ensemble.molecule.n_atoms)), steps * ensemble.time_step
    skip = every if every > MAX_SURPLUS else 1
    for start in range(0, len(ensemble), size):
        if not len(own := np.flatnonzero(included[start : start + size])):
            continue
        endings = ensemble.endings[start + own]
        stored = ensemble.positions[start : start + size, : (len(steps) - 1) * every : skip][own, :: every // skip]
        ends, positions = endings["step"][:, None], np.concatenate([stored, stored[:, -1:]], axis=1)
        earlier = positions[np.arange(len(own)), np.maximum((steps < ends).sum(axis=1) - 1, 0)]
        is_geometry = (abs(endings["positions"]) < 1e6).all(axis=(1, 2), keepdims=True)
        last = np.where(is_geometry, endings["positions"], earlier).astype(positions.dtype)
        positions = np.where((steps >= ends)[..., None, None], last[:, None], positions)
        # The step at which a trajectory broke still has its state, but no geometry to trust.
        rows, frames = np.nonzero((steps == ends) & ~np.isin(endings["outcome"], VALID_TO_END)[:, None])
        positions[rows, frames] = earlier[rows]

        end_times = ends * ensemble.time_step
        events = states.latest(start + own, np.minimum(time, end_times))
        # The step of the hop counts, as it does for `stop_after_ground_state`.
        stayed = np.minimum(time, end_times) - events["time"] + 1.001 * ensemble.time_step
        phases = np.where(events["target"] > 0, EXCITED, np.where(stayed < settling_time, SETTLING, SETTLED))
        # Other programs stop a trajectory some time after its decay too, and need not say so.
        is_stopped = np.isin(endings["outcome"], STOPPED)
        is_stopped |= (endings["outcome"] == Outcome.CUT_OFF) & (phases[:, -1] == SETTLED)
        yield _Block(positions, steps <= ends, np.where((steps > ends) & ~is_stopped[:, None], LOST, phases))


def _commonest(
    histories: Histories, species: list[Species], listed: int, time: Floats
) -> tuple[Histories, list[Species]]:
    """Keep the first `listed`, and those that occur, by their number at the end and then at any time."""
    final = histories.latest(np.arange(histories.size), time[-1:])["target"]
    at_end, ever = (
        np.bincount(labels[labels != LOST] // len(PHASES), minlength=len(species))
        for labels in (final, histories.events["target"])
    )
    is_listed = np.arange(len(species)) < listed
    order = np.lexsort((-ever, -at_end, ~is_listed))[: (is_listed | (ever > 0)).sum()]
    kept = [species[index] for index in order[:MAX_PRODUCTS]] + [RARE] * (len(order) > MAX_PRODUCTS)
    places = np.full(len(species), len(kept) - 1)
    places[order[:MAX_PRODUCTS]] = np.arange(len(order[:MAX_PRODUCTS]))
    labels = len(PHASES) * places[:, None] + np.array(PHASES)
    return histories.relabelled(labels.ravel(), len(PHASES) * len(kept)), kept


def _shares(histories: Histories, species: list[Species], time: Floats) -> Record:
    count, each_phase = len(species), np.eye(len(PHASES))
    groups = [
        np.kron(np.eye(count), np.ones(len(PHASES))),
        np.kron(np.eye(count), each_phase[SETTLED]),
        np.kron(np.ones(count), each_phase),
    ]
    found = histories.estimate(time, np.vstack(groups))
    end = np.flatnonzero(found.observed >= LEAST_FOLLOWED * histories.size)[-1]
    excited, settling, settled = found.populations[2 * count :, end]
    known = found.counts[-1, end]
    # Of a decay that has mostly not settled, the settled part is the quickest, and no fair sample.
    has_yields = bool(known and settled > settling)

    def quantum_yield(row: int) -> Record:
        value, least = found.populations[row, end], found.counts[row, end] / histories.size
        return {
            "value": value,
            "lower": found.lower[row, end],
            "upper": found.upper[row, end],
            "count": int(found.counts[row, end]),
            "least": least,
            "most": least + 1 - known / histories.size,
            "highest": found.populations[row, : end + 1].max(),
            "highest_at": time[found.populations[row, : end + 1].argmax()],
            "of_settled": binomial(value / settled, known),
        }

    products = [
        {
            **vars(one),
            **{name: getattr(found, name)[index] for name in ("populations", "lower", "upper")},
            "yield": quantum_yield(count + index) if has_yields else None,
        }
        for index, one in enumerate(species)
    ]
    return {
        "time": time,
        "yields_at": time[end],
        "followed": int(found.observed[end]),
        "excited": excited,
        "settling": settling,
        "has_yields": has_yields,
        "products": sorted(products, key=lambda product: -product["populations"][end]),
    }


def _count_names(classes: Ints, species: list[Species]) -> list[Record]:
    counts = np.bincount(classes, minlength=1)
    order = np.argsort(-counts, kind="stable")[:MAX_PRODUCTS]
    return [{"name": species[index].name, "count": counts[index]} for index in order if counts[index]]
