"""How far two models of the same training are from each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aiida_msml.engine.analysis.accuracy import errors, match, quantities
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.records.model import Model


def weight_distance(original: Model, other: Model) -> dict[str, float | None]:
    """The largest difference, and the norm of all over that of the weights. None if the models differ in form."""
    first, second = _matrices(original), _matrices(other)
    if [matrix.shape for matrix in first] != [matrix.shape for matrix in second]:
        return {"max": None, "relative": None}
    weights, others = (np.concatenate([matrix.ravel() for matrix in side], dtype=float) for side in (first, second))
    change = others - weights
    return {"max": float(abs(change).max()), "relative": float(np.linalg.norm(change) / np.linalg.norm(weights))}


def _matrices(model: Model) -> list[Floats]:
    groups = [model.layers, *(model.extras_layers[extra] for extra in model.card.extras)]
    return [matrix for networks in groups for network in networks for matrix in network]


def prediction_distance(original: Sequence[Frames], other: Sequence[Frames]) -> dict[str, Any]:
    """The mean and the largest difference on the frames that both hold, in eV and eV/Angstrom per component."""
    pairs = list(match(original, other))
    mean = errors(pairs)
    largest: dict[str, float | None] = dict.fromkeys(("energy", "gap", "force"))
    for first, second in pairs:
        for (name, values), others in zip(quantities(first).items(), quantities(second).values(), strict=True):
            if values.size:
                largest[name] = max(largest[name] or 0.0, float(abs(values - others).max()))
    return {"frames": mean["frames"], "mean": mean["mae"], "max": largest}
