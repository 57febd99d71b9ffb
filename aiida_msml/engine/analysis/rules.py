"""The user's coordinates, and the classes of geometries that ranges of them define."""

import numpy as np

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.geometry import measure
from aiida_msml.engine.settings.kinetics import NO_RULE, Coordinate, Range, Rules


def values_of(coordinate: Coordinate, positions: Floats) -> Floats:
    """In Angstrom or degrees, for geometries (..., atoms, 3)."""
    values = measure(positions[..., np.array(coordinate.chains), :])
    if coordinate.periodic:
        return np.degrees(np.arctan2(np.sin(values).sum(axis=-1), np.cos(values).sum(axis=-1)))
    if coordinate.size > 2:
        values = abs(np.degrees(values))
    if coordinate.dihedral == "folded":
        values = np.minimum(values, 180 - values)
    return np.asarray(getattr(values, coordinate.combine)(axis=-1))


def _within(limits: Range, values: Floats) -> Bools:
    above, below = limits.above or 0, np.inf if limits.below is None else limits.below
    if limits.periodic:
        return np.asarray((values - above) % 360 < (below - above) % 360)
    return (values >= above) & (values < below)


class RuleClasses:
    """A geometry that fits several rules is a class of its own, so that the order of the rules does not matter."""

    def __init__(self, rules: Rules) -> None:
        self._rules = dict(sorted(rules.items()))
        self._indices = {1 << bit: bit for bit in range(len(rules))}  # by the set of rules that fit
        self.names = list(self._rules)

    def __call__(self, positions: Floats) -> Ints:
        """The index into `names` of each geometry (..., atoms, 3)."""
        fitting, measured = np.zeros(positions.shape[:-2], int), {}
        for bit, ranges in enumerate(self._rules.values()):
            fits = np.ones(fitting.shape, bool)
            for limits in ranges:
                if (key := (limits.atoms, limits.combine, limits.dihedral)) not in measured:
                    measured[key] = values_of(limits, positions)
                fits &= _within(limits, measured[key])
            fitting[fits] += 1 << bit
        sets, inverse = np.unique(fitting, return_inverse=True)
        return np.array([self._index(found) for found in sets.tolist()], dtype=int)[inverse].reshape(fitting.shape)

    def _index(self, fitting: int) -> int:
        if fitting not in self._indices:
            self._indices[fitting] = len(self.names)
            names = [name for bit, name in enumerate(self._rules) if fitting >> bit & 1]
            self.names.append(" and ".join(names) or NO_RULE)
        return self._indices[fitting]
