"""The nearest minimum-energy crossing point."""

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import OptimisationError
from aiida_msml.engine.paths.surfaces import PenalisedGap, gap_below
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.sampling.minimum import optimise
from aiida_msml.engine.settings.paths import PathSettings

# With 0.5, the search goes down the upper state, as the molecule would. On a wide gap, more would tear bonds apart.
STRENGTHS = (0.5, *(3.5 * 4.0 ** np.arange(7)))
FAR_STAGES, FAR_TRUST, NEAR_TRUST = 2, 0.1, 0.02  # in Angstrom; only the first optimisations have far to go


def find_crossing(potential: Potential, molecule: Molecule, positions: Floats, settings: PathSettings) -> Floats:
    """Raise the penalty on the gap until the gap closes or, where the cone is rounded, stops closing.

    A still higher penalty would seek the least rounded part of the seam, not the lowest.
    """
    limits, upper, before = settings.crossing, settings.state, np.inf
    for stage, strength in enumerate(STRENGTHS):
        surface, trust = PenalisedGap(potential, upper, strength), FAR_TRUST if stage < FAR_STAGES else NEAR_TRUST
        positions = optimise(
            surface, molecule, positions, settings.max_steps, "crossing point", trust=trust, tmax=FAR_TRUST
        )
        gap = abs(gap_below(potential, positions, upper))
        if min(gap, before - gap) < limits.gap_tolerance:
            if gap <= limits.max_gap:
                return positions
            break
        before = gap
    raise OptimisationError(
        f"States {upper - 1} and {upper} stay {gap:.2f} eV apart: start from a structure nearer to where they cross."
    )
