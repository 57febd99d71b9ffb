"""Geometries along the way from a minimum through a crossing point to other minima."""

from collections.abc import Sequence

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.records.starts import NormalModes
from aiida_msml.engine.sampling.internal_coordinates import InternalCoordinates, interpolate
from aiida_msml.engine.sampling.wigner import sample_wigner
from aiida_msml.engine.settings.composite_set import CompositeSetSettings
from aiida_msml.engine.settings.dynamics import WignerSettings


def sample_reaction_paths(
    minima: Sequence[NormalModes], crossings: Sequence[Floats], settings: CompositeSetSettings, wigner: WignerSettings
) -> tuple[Frames, Frames]:
    """The interpolated points in order, and the samples around them.

    Crossing point i is reached from minimum i, and leads to each of the others.
    """
    molecule, count = minima[0].molecule, settings.displacements
    points: list[Floats] = []
    samples: list[Floats] = []
    for index, crossing in enumerate(crossings):
        reactant, products = minima[index], [*minima[:index], *minima[index + 1 :]]
        legs = [(reactant, (reactant.positions, crossing)), *((end, (crossing, end.positions)) for end in products)]
        for modes, ends in legs:
            leg = interpolate(molecule, *ends, settings.path_steps)[1:]
            # A mode's Cartesian direction would stretch the bonds of a group that has since turned.
            internal = InternalCoordinates(molecule, np.array(ends))
            at_rest = internal.values(modes.positions)
            for point in leg:
                for vibrating in sample_wigner(modes, wigner, len(samples) + np.arange(count))[0]:
                    displacement = internal.difference(internal.values(vibrating), at_rest)
                    samples.append(internal.fit(internal.values(point) + displacement, point))
            points.extend(leg)

    def frames(positions: list[Floats], reason: str, per_point: int) -> Frames:
        origins = make_origins(len(positions), reason, iteration=0, step=np.arange(len(points)).repeat(per_point))
        drawn = Frames.unlabelled(molecule, np.array(positions), origins)
        return drawn[~molecule.overlapping(drawn.positions)]

    return frames(points, "interpolation", 1), frames(samples, "path_wigner", count)
