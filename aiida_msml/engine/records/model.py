"""A learned model: one safetensors file, with a JSON card in its metadata."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import Extra
from aiida_msml.engine.records.hdf5 import FORMAT_VERSION, check_format_version
from aiida_msml.engine.records.molecule import MAX_STATES, Molecule
from aiida_msml.engine.settings.training import DescriptorSettings, NetworkSettings

CARD_KEY = "aiida_msml_model"
MAX_HEADER_BYTES = 1 << 24
CELU_ALPHA = 0.1


class System(BaseModel):
    """A molecule that a model was trained on."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    formula: str
    charge: int
    multiplicity: int
    level: str
    states: int
    single_reference: bool
    energy_offset: float  # eV, on top of the self energies


class ModelCard(BaseModel):
    """Everything about a model but its weights."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    elements: list[str] = Field(min_length=1)  # in the descriptor's order
    states: int = Field(ge=1, le=MAX_STATES)
    descriptor: DescriptorSettings
    network: NetworkSettings
    self_energies: dict[str, float]  # eV per atom
    systems: list[System] = []  # empty for an imported model
    extras: list[Extra] = []  # what it has learned beside energies

    def system_for(self, molecule: Molecule) -> System | None:
        formula = molecule.formula
        return next((system for system in self.systems if system.formula == formula), None)

    def states_for(self, molecule: Molecule) -> int:
        system = self.system_for(molecule)
        return system.states if system else self.states

    def single_reference_for(self, molecule: Molecule) -> bool:
        """For a new molecule: whether any of the training labels were single-reference."""
        system = self.system_for(molecule)
        return system.single_reference if system else any(known.single_reference for known in self.systems)

    def offset_for(self, molecule: Molecule) -> float:
        """What is added to the networks' sum, in eV."""
        system = self.system_for(molecule)
        atoms = sum(self.self_energies[symbol] for symbol in sorted(molecule.symbols))
        return atoms + (system.energy_offset if system else 0.0)

    def check_elements(self, molecule: Molecule) -> None:
        if unseen := sorted(set(molecule.symbols) - set(self.elements)):
            raise InputError(
                f"The model knows {', '.join(self.elements)}, but {molecule.formula} contains "
                f"{', '.join(unseen)}: use a model that was trained with every element of the molecule."
            )

    def check(self, molecule: Molecule, states: int = 1) -> None:
        """Refuse a molecule for which the model cannot give the lowest `states` states."""
        self.check_elements(molecule)
        system = self.system_for(molecule)
        if system and (system.charge, system.multiplicity) != (molecule.charge, molecule.multiplicity):
            raise InputError(
                f"The model learned {system.formula} with charge {system.charge} and multiplicity "
                f"{system.multiplicity}, not {molecule.charge} and {molecule.multiplicity}: "
                "change the molecule's, or use another model."
            )
        if states > (known := self.states_for(molecule)):
            raise InputError(
                f"The model has no state {states - 1} for {molecule.formula}: "
                f"choose a state up to {known - 1} (states count from 0)."
            )

    def layer_shapes(self) -> list[tuple[int, int, int]]:
        """(variants, rows, outputs) of each layer's matrix. The variants are one per state, or one for all.

        The rows belong to the inputs, then (first multi-state layer only) the state number, then the bias.
        """
        kind, hidden = self.network.kind, self.network.hidden
        inputs = [self.descriptor.length(len(self.elements)) + (kind == "multi-state"), *hidden]
        variants = [self.states if kind == "single-state" else 1] * len(hidden)
        variants.append(1 if kind == "multi-state" else self.states)
        return [(v, size + 1, out) for v, size, out in zip(variants, inputs, [*hidden, 1], strict=True)]


@dataclass(frozen=True, eq=False)
class Model:
    card: ModelCard
    layers: list[list[Floats]]  # by element and depth, as in `layer_shapes`; plain descriptors in, eV out


def read_card(source: Path | BinaryIO) -> ModelCard:
    """Read the header only, so that a stream from the repository will do."""
    if isinstance(source, Path):
        with source.open("rb") as stream:
            return read_card(stream)
    try:
        length = min(int.from_bytes(source.read(8), "little"), MAX_HEADER_BYTES)
        card = json.loads(json.loads(source.read(length))["__metadata__"][CARD_KEY])
        check_format_version(card["format_version"], "model")
        return ModelCard.model_validate(card)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError("This file is not an aiida-msml model: give a file that is one.") from None


def read_model(source: Path) -> Model:
    card = read_card(source)
    shapes = card.layer_shapes()
    damaged = InputError(f"The weights in {source.name} are damaged: export or train the model again.")
    try:
        tensors = load_file(source)
        layers = [[tensors[f"{name}.{depth}"] for depth in range(len(shapes))] for name in card.elements]
    except (SafetensorError, KeyError, TypeError):
        raise damaged from None
    # The kernels check no bounds, so the card and the weights must agree.
    if any([matrix.shape for matrix in network] != shapes for network in layers):
        raise damaged
    return Model(card, layers)


def write_model(target: Path, model: Model) -> None:
    tensors = {
        f"{name}.{depth}": np.ascontiguousarray(matrix, dtype=np.float32)
        for name, network in zip(model.card.elements, model.layers, strict=True)
        for depth, matrix in enumerate(network)
    }
    target.write_bytes(save(tensors, {CARD_KEY: model.card.model_dump_json()}))
