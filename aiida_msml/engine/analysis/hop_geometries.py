"""Where trajectories hop: the gaps, the classes of the geometries, and their maps."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.analysis.intervals import binomial
from aiida_msml.engine.analysis.rules import RuleClasses, values_of
from aiida_msml.engine.analysis.species import Reactant
from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.geometry import measure
from aiida_msml.engine.records.ensemble import Ensemble, Outcome
from aiida_msml.engine.records.kinetics import Record
from aiida_msml.engine.records.molecule import Chain
from aiida_msml.engine.settings.kinetics import MAX_CHAINS, Coordinate, KineticsSettings
from aiida_msml.engine.topology import bonded_chains

MAX_MAPS = 4
MAX_POINTS = 10_000  # that a map stores; its statistics come from all
CHOOSING_HOPS = 500
# By its number of atoms, the least spread of a coordinate at the start: a few starts may agree by chance.
LEAST_SPREADS = {2: 0.04, 3: 4.0, 4: 8.0}
MAX_CORRELATION = 0.8  # between the two axes


def hop_points(ensemble: Ensemble) -> NDArray[np.void]:
    """The hops that took place. A stop at a small gap counts as one to the ground state."""
    rows = np.flatnonzero(ensemble.endings["outcome"] == Outcome.DECAYED)
    endings, decays = ensemble.endings[rows], np.zeros(len(rows), ensemble.hops.dtype)
    for name in ("trajectory", "step", "positions"):
        decays[name] = endings[name]
    decays["source"], decays["gap"] = 1, np.nan
    if len(rows):
        stored = endings["step"] % ensemble.energy_stride == 0
        energies = ensemble.gather(ensemble.energies, rows[stored], endings["step"][stored] // ensemble.energy_stride)
        decays["gap"][stored] = energies[:, 1] - energies[:, 0]
    points = np.concatenate([ensemble.hops[~ensemble.hops["frustrated"]], decays])
    return points[np.lexsort((points["step"], points["trajectory"]))]


def describe_hops(
    ensemble: Ensemble, included: Bools, reactant: Reactant, starts: Floats, settings: KineticsSettings
) -> list[Record]:
    """One entry for each pair of states that trajectories hop between, the commonest first."""
    points = hop_points(ensemble)
    points = points[np.isin(points["trajectory"], ensemble.endings["trajectory"][included])]
    entries, maps, spins = [], 0, [name[0] for name in ensemble.state_names]
    for (source, target), count in Counter(points[["source", "target"]].tolist()).most_common():
        own = points[(points["source"] == source) & (points["target"] == target)]
        _, firsts, counts = np.unique(own["trajectory"], return_index=True, return_counts=True)
        own = own[{"first": firsts, "last": firsts + counts - 1, "all": np.arange(count)}[settings.counted_hops]]
        gaps = own["gap"][np.isfinite(own["gap"])]
        entry = {
            "source": source,
            "target": target,
            "hops": count,
            "trajectories": len(firsts),
            "counted": len(own),
            "median_time": np.median(own["step"]) * ensemble.time_step,
            "gap": {"mean": gaps.mean(), "quartiles": np.quantile(gaps, [0.25, 0.5, 0.75])} if len(gaps) else None,
            "classes": [],
            "map": None,
        }
        # States of different spins are not numbered in order of energy.
        if (source > target or spins[source] != spins[target]) and maps < MAX_MAPS:
            maps += 1
            entry |= _map_and_classes(own, len(firsts), ensemble.time_step, reactant, starts, settings)
        entries.append(entry)
    return entries


def _map_and_classes(
    hops: NDArray[np.void], size: int, time_step: float, reactant: Reactant, starts: Floats, settings: KineticsSettings
) -> Record:
    """`size` counts their trajectories, since the hops of one are not independent."""
    classifier = RuleClasses(settings.hop_classes)
    classes, shown = classifier(hops["positions"]), hops[:MAX_POINTS]
    counts = np.bincount(classes, minlength=len(classifier.names)).tolist() if settings.hop_classes else []
    axes = _axes(list(settings.hop_map), reactant, starts, hops["positions"][:CHOOSING_HOPS])
    return {
        "classes": [
            {"name": name, "count": count, **binomial(count / len(hops), size)}
            for name, count in zip(classifier.names, counts, strict=False)
        ],
        "map": {
            "axes": [
                {
                    "title": axis.title(reactant.molecule),
                    "coordinate": axis.resolved(),
                    "chosen": index >= len(settings.hop_map),
                    "starts": values_of(axis, starts),
                    "hops": values_of(axis, shown["positions"]),
                }
                for index, axis in enumerate(axes)
            ],
            "trajectory": shown["trajectory"],
            "time": shown["step"] * time_step,
            "gap": shown["gap"],
            "class": classes[:MAX_POINTS],
        },
    }


def _axes(given: list[Coordinate], reactant: Reactant, starts: Floats, hops: Floats) -> list[Coordinate]:
    """Fill up to two with those that move furthest, in units of their spread at the start, and say different things."""

    def movement(coordinate: Coordinate) -> float:
        before = values_of(coordinate, starts)
        moved = np.median(abs(values_of(coordinate, hops) - np.median(before)))
        return float(moved / max(float(before.std()), LEAST_SPREADS[coordinate.size]))

    def repeats(first: Coordinate, second: Coordinate) -> bool:
        if first.size == second.size and _middles(first) & _middles(second):
            return True
        a, b = (values - values.mean() for values in (values_of(first, hops), values_of(second, hops)))
        return len(hops) >= 10 and bool(abs(a @ b) > MAX_CORRELATION * np.linalg.norm(a) * np.linalg.norm(b))

    axes = given[:]
    for candidate in sorted(_candidates(reactant, starts), key=movement, reverse=True) if len(axes) < 2 else []:
        if len(axes) < 2 and not any(repeats(axis, candidate) for axis in axes):
            axes.append(candidate)
    return axes


def _middles(coordinate: Coordinate) -> set[frozenset[int]]:
    """The bonds themselves, the apexes of angles, or the axes of dihedrals."""
    return {frozenset(chain[1:-1] or chain) for chain in coordinate.chains}


def _candidates(reactant: Reactant, starts: Floats) -> Iterator[Coordinate]:
    """Bonds, angles and dihedrals. Equivalent ones are one coordinate, which is the same whichever moves."""
    equivalent: dict[tuple[str, ...], list[Chain]] = {}
    bonds, angles, dihedrals = bonded_chains(reactant.bonds)
    for chain in [*(bonds or [(0, 1)]), *dihedrals, *angles]:
        kinds = tuple(reactant.kinds[atom] for atom in chain)
        equivalent.setdefault(min(kinds, kinds[::-1]), []).append(chain)
    for chains in equivalent.values():
        atoms = tuple(chains[:MAX_CHAINS])
        # The mean of a cis and a trans dihedral would stay at 90 degrees, however they turn.
        is_mixed = len(atoms[0]) == 4 and np.ptp(abs(measure(starts[0][np.array(atoms)]))) > np.pi / 2
        yield Coordinate(atoms=atoms, dihedral="folded" if is_mixed else "absolute")
        if len(atoms) > 1 and len(atoms[0]) == 2:
            yield Coordinate(atoms=atoms, combine="max")
