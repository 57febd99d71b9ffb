"""A learned model: one safetensors file, with a JSON card in its metadata."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.phases import MAX_COUPLED_STATES, count_pairs
from aiida_msml.engine.records.distance_terms import DistanceTerms
from aiida_msml.engine.records.frames import Extra
from aiida_msml.engine.records.hdf5 import FORMAT_VERSION, check_format_version
from aiida_msml.engine.records.molecule import MAX_STATES, Molecule
from aiida_msml.engine.settings.training import INVERSE_DISTANCE, DescriptorSettings, NetworkSettings

CARD_KEY = "aiida_msml_model"
MAX_HEADER_BYTES = 1 << 24
CELU_ALPHA = 0.1
SOFTPLUS_LEAK = 0.03

Quantity = Literal["energies"] | Extra  # each has networks of its own
Weights = list[list[Floats]]  # by network and depth, as in `ModelCard.layer_shapes`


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
    extras_network: NetworkSettings | None = None
    distances: DistanceTerms | None = None  # the inverse-distance descriptor

    @model_validator(mode="after")
    def _refuse_missing_parts(self) -> Self:
        if (self.descriptor.kind == INVERSE_DISTANCE) != (self.distances is not None):
            raise ValueError("the descriptor's terms do not fit its kind")
        if self.extras and not (self.extras_network and self.extras_network.kind == "multi-output" and self.states > 1):
            raise ValueError("the extras lack their network or their states")
        if "couplings" in self.extras and self.states > MAX_COUPLED_STATES:
            raise ValueError("there are too many states for couplings")
        return self

    @property
    def network_names(self) -> list[str]:
        return ["molecule"] if self.distances else self.elements

    @property
    def descriptor_length(self) -> int:
        return len(self.distances.columns) if self.distances else self.descriptor.length(len(self.elements))

    def network_for(self, quantity: Quantity) -> NetworkSettings:
        return self.network if quantity == "energies" or self.extras_network is None else self.extras_network

    def outputs_for(self, quantity: Quantity) -> int:
        """One per state or pair of states. Couplings have one per pair and atom, where the atoms are fixed."""
        if quantity == "energies":
            return self.states
        per_pair = len(self.distances.symbols) if self.distances and quantity == "couplings" else 1
        return count_pairs(self.states) * per_pair

    def matrix_size(self, quantity: Quantity = "energies") -> int:
        """0 unless the network is diabatic. With signed images, each state has an even and an odd diabatic one."""
        if self.network_for(quantity).kind != "diabatic":
            return 0
        return self.states * (2 if self.distances and self.distances.signs else 1)

    def output_signs(self) -> Floats:
        """(images or 1, outputs): how each site enters a diabatic matrix, whose states are even and odd in turn."""
        rows, columns = np.triu_indices(self.matrix_size())
        by_image = np.array((self.distances and self.distances.signs) or [1], float)
        return np.where((rows + columns) % 2, by_image[:, None], 1.0)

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

    def check_atoms(self, molecule: Molecule) -> None:
        if self.distances:
            self.distances.check_order(molecule)
        if unseen := sorted(set(molecule.symbols) - set(self.elements)):
            raise InputError(
                f"The model knows {', '.join(self.elements)}, but {molecule.formula} contains "
                f"{', '.join(unseen)}: use a model that was trained with every element of the molecule."
            )

    def check_bonds(self, molecule: Molecule, positions: Floats) -> None:
        """Refuse geometries whose atoms of one element are numbered otherwise than the model needs."""
        if self.distances:
            self.distances.check_order(molecule)
            self.distances.check_bonds(molecule, positions.reshape(-1, molecule.n_atoms, 3))

    def check_extras(self, extras: Iterable[Extra]) -> None:
        if missing := sorted(set(extras) - set(self.extras)):
            raise InputError(
                f"The model has not learned {missing[0].replace('_', ' ')}: train one with `{missing[0]}` in `extras`."
            )

    def check(self, molecule: Molecule, states: int = 1) -> None:
        """Refuse a molecule for which the model cannot give the lowest `states` states."""
        self.check_atoms(molecule)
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

    def layer_shapes(self, quantity: Quantity = "energies") -> list[tuple[int, int, int]]:
        """(variants, rows, outputs) of each layer's matrix. The variants are one per output, or one for all.

        The rows belong to the inputs, then (first multi-state layer only) the state number, then the bias.
        A diabatic network's last layer has a column for each element of its matrix's upper triangle.
        """
        network, outputs = self.network_for(quantity), self.outputs_for(quantity)
        kind, hidden = network.kind, network.hidden
        inputs = [self.descriptor_length + (kind == "multi-state"), *hidden]
        variants = [outputs if kind == "single-state" else 1] * len(hidden)
        variants.append(1 if kind in ("multi-state", "diabatic") else outputs)
        widths = [*hidden, count_pairs(self.matrix_size(quantity) + 1) or 1]
        return [(v, size + 1, width) for v, size, width in zip(variants, inputs, widths, strict=True)]


@dataclass(frozen=True, eq=False)
class Model:
    card: ModelCard
    layers: Weights  # plain descriptors in, eV out
    extras_layers: dict[Extra, Weights] = field(default_factory=dict)

    def layers_for(self, quantity: Quantity) -> Weights:
        return self.layers if quantity == "energies" else self.extras_layers[quantity]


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
    except ValueError, KeyError, TypeError, RecursionError:
        raise InputError("This file is not an aiida-msml model: give a file that is one.") from None


def _tensor_names(card: ModelCard, quantity: Quantity) -> list[list[str]]:
    prefix, depths = "" if quantity == "energies" else f"{quantity}.", range(len(card.layer_shapes(quantity)))
    return [[f"{prefix}{name}.{depth}" for depth in depths] for name in card.network_names]


def read_model(source: Path) -> Model:
    card = read_card(source)

    def layers_for(quantity: Quantity) -> Weights:
        layers: Weights = [[tensors[name] for name in names] for names in _tensor_names(card, quantity)]
        # The kernels check no bounds, so the card and the weights must agree.
        if any([matrix.shape for matrix in network] != card.layer_shapes(quantity) for network in layers):
            raise ValueError("the weights have other shapes than the card")
        return layers

    try:
        tensors = load_file(source)
        return Model(card, layers_for("energies"), {extra: layers_for(extra) for extra in card.extras})
    except SafetensorError, KeyError, TypeError, ValueError:
        raise InputError(f"The weights in {source.name} are damaged: export or train the model again.") from None


def write_model(target: Path, model: Model) -> None:
    quantities: list[Quantity] = ["energies", *model.card.extras]
    tensors = {
        name: np.ascontiguousarray(matrix, dtype=np.float32)
        for quantity in quantities
        for names, network in zip(_tensor_names(model.card, quantity), model.layers_for(quantity), strict=True)
        for name, matrix in zip(names, network, strict=True)
    }
    target.write_bytes(save(tensors, {CARD_KEY: model.card.model_dump_json()}))
