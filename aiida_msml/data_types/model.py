"""Learned models, and the thresholds that say when one is uncertain."""

from collections.abc import Iterable
from typing import Any, Self

from aiida_msml.data_types.base import RecordData
from aiida_msml.data_types.dataset import system_attributes
from aiida_msml.engine.records.model import ModelCard, read_card
from aiida_msml.engine.records.thresholds import Thresholds


class ModelData(RecordData):
    """One safetensors file. A trained model also has the attributes `errors`, `size` and `iteration`."""

    suffix = ".safetensors"

    @property
    def card(self) -> ModelCard:
        with self.stream() as stream:
            return read_card(stream)

    def describe(self) -> dict[str, Any]:
        card = self.card
        return {
            **system_attributes([system.model_dump() for system in card.systems]),
            "elements": card.elements,
            "states": card.states,
            "network": card.network.resolved(),
        }


class ThresholdsData(RecordData):
    """The largest uncertainties at which a frame still counts as certain: see `Thresholds`."""

    suffix = ".json"

    @classmethod
    def from_values(cls, values: Iterable[float], force: float | None = None, coupling: float | None = None) -> Self:
        return cls.from_bytes(Thresholds(list(values), force, coupling).encode())

    @property
    def values(self) -> list[float]:
        return list(self.base.attributes.get("values"))

    def read(self) -> Thresholds:
        with self.stream() as stream:
            return Thresholds.decode(stream.read())

    def describe(self) -> dict[str, Any]:
        thresholds = self.read()
        return {**vars(thresholds), "states": len(thresholds.values)}
