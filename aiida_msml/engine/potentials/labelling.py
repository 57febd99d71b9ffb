"""Labelling is evaluating a potential, and setting aside the geometries where that fails."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from aiida_msml.engine.phases import pairs_among
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.records.frames import PATH_REASONS, Frames


def label_batches(frames: Frames, carries_orbitals: bool) -> Iterator[Frames]:
    """The frames all at once or, if they are a path, one by one, so that each starts from the orbitals of the last."""
    if carries_orbitals and np.isin(frames.origins["reason"], PATH_REASONS).all():
        yield from (frames[row : row + 1] for row in range(len(frames)))
    else:
        yield frames


def label(
    potential: Potential, frames: Frames, states: int, level: str = "", single_reference: bool = False
) -> tuple[Frames, Frames]:
    """Give the labelled frames, and the failed ones with their reasons. Earlier labels are not kept."""
    states = min(states, potential.n_states)
    found = potential.evaluate_states(frames.positions, range(states))
    energies = found.energies[:, :states]
    finite = np.isfinite(energies).all(axis=1) & np.isfinite(found.gradients).all(axis=(1, 2, 3))
    kept_pairs = pairs_among(states, potential.n_states)
    extras = {name: getattr(found, name)[:, kept_pairs] for name in potential.extras}
    for values in extras.values():
        finite &= np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
    reasons = found.failures or [""] * len(frames)
    failures = np.array(
        [(why or ("" if ok else "not finite")).encode() for why, ok in zip(reasons, finite, strict=True)]
    )
    good = failures == b""
    bare = replace(Frames.unlabelled(frames.molecule, frames.positions, frames.origins), level=level)
    labelled = replace(
        bare,
        energies=energies,
        forces=-found.gradients,
        orbitals=found.orbitals,
        single_reference=single_reference,
        **extras,
    )
    return labelled[good], replace(bare, failures=failures)[~good]
