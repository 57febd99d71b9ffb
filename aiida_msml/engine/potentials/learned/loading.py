"""Reading the model files that serve one molecule."""

from pathlib import Path

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.model import Model, read_model
from aiida_msml.engine.records.molecule import Molecule


def read_models(model: Path, molecule: Molecule, auxiliary: Path | None) -> tuple[Model, Model | None]:
    main = read_model(model)
    main.card.check(molecule)
    if auxiliary is None:
        return main, None
    second = read_model(auxiliary)
    second.card.check(molecule, main.card.states_for(molecule))
    if any(getattr(second.card, name) != getattr(main.card, name) for name in ("elements", "descriptor")):
        raise InputError(
            "The auxiliary model has other elements or another descriptor than the main model: "
            "train both on the same data with the same descriptor."
        )
    return main, second
