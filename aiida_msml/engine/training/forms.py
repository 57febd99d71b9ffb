"""The form of a study's model, where its settings leave that open."""

from collections.abc import Mapping
from typing import Any

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.settings.base import merge
from aiida_msml.engine.settings.training import INVERSE_DISTANCE, TrainingSettings
from aiida_msml.engine.training.checks import check_trainable

CONICAL_FORM = {"descriptor": {"kind": INVERSE_DISTANCE}, "network": {"kind": "diabatic"}}
MAX_CONICAL_ATOMS = 24  # its lead over MS-ANI shrinks as molecules grow, and is small at this size


def with_best_form(training: Mapping[str, Any], dataset: list[Frames]) -> dict[str, Any]:
    """A diabatic network on inverse distances if that can learn `dataset`, and otherwise the default, MS-ANI."""
    is_open = not training.get("descriptor") and "kind" not in (training.get("network") or {})
    if not is_open or dataset[0].molecule.n_atoms > MAX_CONICAL_ATOMS:
        return dict(training)
    conical = merge(CONICAL_FORM, training)
    try:
        check_trainable(dataset, TrainingSettings.parse(conical), None)
    except InputError:  # several molecules, too many symmetric images, or labels out of order
        return dict(training)
    return conical
