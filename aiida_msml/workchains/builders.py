"""What the builders of all workchains do alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from aiida import orm
from aiida.engine import ProcessBuilder

from aiida_msml.calculations.inputs import numbered
from aiida_msml.data_types import ModelData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import merge
from aiida_msml.workchains.base import MAX_JOBS, StagedWorkChain
from aiida_msml.workchains.resources import default_options


def staged_builder(
    workchain: type[StagedWorkChain],
    code: orm.AbstractCode,
    options: Mapping[str, Any] | None,
    structures: orm.StructureData | Sequence[orm.StructureData] | None = None,
) -> ProcessBuilder:
    builder = workchain.get_builder()
    for stage in workchain.stages:
        builder[stage] = {"code": code, "options": default_options(code, options)}
    if structures is not None:
        isomers = [structures] if isinstance(structures, orm.StructureData) else list(structures)
        if len(isomers) > MAX_JOBS:  # their minima are all sought at once
            raise InputError(f"There are {len(isomers)} starting structures: give at most {MAX_JOBS}.")
        builder["structures"] = numbered(isomers, "isomer_")
    return builder


def attributes_of(structures: Mapping[str, orm.Data]) -> list[tuple[str, Mapping[str, Any]]]:
    return [(node.label or name, node.base.attributes.all) for name, node in structures.items()]


def with_stated_electrons(
    settings: Mapping[str, Any], structures: Iterable[tuple[str, Mapping[str, Any]]]
) -> dict[str, Any]:
    """Add the charge and multiplicity that structures (name, attributes) state, and refuse a contradiction."""
    completed = dict(settings)
    for source, attributes in structures:
        for name in ("charge", "multiplicity"):
            stated = attributes.get(name)
            if stated is not None and str(completed.setdefault(name, stated)).removeprefix("+") != str(stated):
                raise InputError(
                    f"{source} has {name} {stated}, but the settings or another "
                    f"structure have {completed[name]}: make them agree."
                )
    return completed


def with_form_of(model: ModelData | None, training: Mapping[str, Any]) -> dict[str, Any]:
    """Training settings with the network and descriptor of the model that training starts from."""
    if model is None:
        return dict(training)
    card = model.card
    form: dict[str, Any] = {"network": card.network.resolved(), "descriptor": card.descriptor.resolved()}
    if card.extras_network:
        form["extras_hidden"] = list(card.extras_network.hidden)
    return merge(training, form)
