"""Whether forces are the slopes of the energies, in sign and unit."""

from dataclasses import dataclass, replace

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.checking.steps import Steps
from aiida_msml.engine.formats.file_units import FORCES
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.units import BOHR

LEAST_RISE = 0.02  # eV: above the rounding of energies
TOLERANCE = 1.4  # a factor between 1, which is right, and 1.89, the smallest mistake of units
# So few pairs convict only if they all show one mistake of sign or unit. So many convict by their majority.
FEW_PAIRS, MANY_PAIRS = 3, 30
SAME_FACTOR = 0.12
# A frame is suspect if scaling its forces mends this much of what they miss, and they miss by this much.
MENDED, LEAST_MISS, TIMES_USUAL_MISS = 0.85, 0.05, 8.0
STRETCHES, LEAST_STRETCH, MOST_STRETCH = 20, 25, 300  # how many parts of a file are tested alone, and their frames
MISTAKES = np.array([sign * one / other for sign in (1, -1) for one in FORCES.values() for other in FORCES.values()])


@dataclass(frozen=True)
class Slope:
    """What one state's forces have to be multiplied by to give the energy differences of near frames."""

    pairs: int
    factor: float = np.nan  # NaN if the forces do not follow the energies by any factor
    wrong: bool = False

    @property
    def right(self) -> bool:
        return 1 / TOLERANCE < self.factor < TOLERANCE


def slopes_of(steps: Steps) -> list[Slope]:
    """By state. Noise can make a few pairs ask for a factor near 2, but hardly while another state asks for none."""
    slopes = [_slope(steps, state) for state in range(steps.rises.shape[2])]
    if not any(slope.right for slope in slopes):
        return slopes
    return [replace(s, wrong=False) if s.pairs < MANY_PAIRS and 1 / 3 < s.factor < 3 else s for s in slopes]


def _slope(steps: Steps, state: int) -> Slope:
    rows, columns = np.nonzero(steps.near)
    ends = np.sort([rows, steps.to[rows, columns]], axis=0)
    once = np.unique(ends[0] * len(steps.to) + ends[1], return_index=True)[1]
    rises, predicted = (values[rows[once], columns[once], state] for values in (steps.rises, steps.predicted))
    telling = (np.maximum(abs(rises), abs(predicted)) > LEAST_RISE) & (predicted != 0)
    rises, predicted = rises[telling], predicted[telling]
    if len(rises) < FEW_PAIRS:
        return Slope(0)
    # The larger half are the surer, judged alike by energies and forces, since either may be in the wrong unit.
    sizes = abs(rises) / (abs(rises).mean() or 1) + abs(predicted) / abs(predicted).mean()
    ratios = (rises / predicted)[np.argsort(-sizes)[: max(FEW_PAIRS, len(sizes) // 2)]]
    factor = float(np.median(ratios))
    if (slope := Slope(len(rises), factor)).right:
        return slope
    alike = (abs(ratios - factor) < 2 * SAME_FACTOR * abs(factor)).mean()
    known = (abs(MISTAKES - factor) < SAME_FACTOR * abs(MISTAKES)).any()
    right = ((ratios > 1 / TOLERANCE) & (ratios < TOLERANCE)).mean()
    wrong = (known and alike > 0.7) or (len(rises) >= MANY_PAIRS and right < 0.25)
    return Slope(len(rises), factor if alike > 0.5 else np.nan, bool(wrong))


def wrong_stretch(frames: Frames) -> tuple[int, int, float] | None:
    """The first and last row, and the factor, of a run of frames with wrong forces, as in files that were joined."""
    count = min(STRETCHES, len(frames) // LEAST_STRETCH)
    wrong = []
    for rows in np.array_split(np.arange(len(frames)), count) if count > 1 else ():
        slopes = [slope for slope in slopes_of(Steps.of(frames[rows[:MOST_STRETCH]])) if slope.pairs]
        # So many small tests would sometimes convict by chance, were it not for all states and one factor.
        if slopes and all(slope.wrong and slope.pairs >= MANY_PAIRS / 2 for slope in slopes):
            factors = np.array([slope.factor for slope in slopes])
            if np.ptp(factors) < 2 * SAME_FACTOR * abs(factors).max():
                wrong.append((int(rows[0]), int(rows[-1]), float(factors.mean())))
    return (wrong[0][0], wrong[-1][1], wrong[0][2]) if wrong else None


def unit_for(factor: float, read_as: str) -> str | None:
    """The unit of force that is nearest to `factor` times the one that was assumed, if any is near."""
    misfits = {name: abs(np.log(size / FORCES[read_as] / abs(factor))) for name, size in FORCES.items()}
    best = min(misfits, key=misfits.__getitem__)
    return best if misfits[best] < 2 * SAME_FACTOR else None


def wrong_forces(steps: Steps) -> dict[int, str]:
    """Frames whose forces are off by a factor, alone or with their neighbours', in a file that is right as a whole."""
    usable = steps.near[..., None] & np.isfinite(steps.rises + steps.predicted)
    tested = np.flatnonzero(usable.any(axis=2).sum(axis=1) > 2)
    if not len(tested):
        return {}
    rises, own, other = (np.where(usable, values, 0)[tested] for values in (steps.rises, steps.by_own, steps.by_other))
    missing = rises - (own + other) / 2
    misses = _size(missing)
    # Against every neighbour, since a sound frame misses too where its neighbour is wrong.
    large = misses.min(axis=1) > max(LEAST_MISS, TIMES_USUAL_MISS * float(np.median(misses)))
    # Forces jump at an intersection, but their sum over the states does not.
    large &= (abs(missing.sum(axis=2)) > misses / 2).sum(axis=1) > 1
    found = {}
    for scaled in (own / 2, (own + other) / 2):
        excess = (missing * scaled).sum(axis=(1, 2)) / (scaled**2).sum(axis=(1, 2)).clip(min=1e-30)
        mended = (_size(missing - excess[:, None, None] * scaled) < (1 - MENDED) * misses).all(axis=1)
        factors = 1 + excess
        # Forces that are many times too large are outliers.
        mistaken = (factors < -0.5) | (factors > 1.7) | (abs(factors - BOHR) < 0.05)
        for row in np.flatnonzero(large & mended & mistaken):
            found[int(tested[row])] = f"forces: near frames' energies need them multiplied by {factors[row]:.2g}"
    return found


def _size(by_state: Floats) -> Floats:
    return np.asarray(np.linalg.norm(by_state, axis=2))
