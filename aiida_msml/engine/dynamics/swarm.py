"""The state of a batch of trajectories at one step."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Array, Backend


@dataclass(slots=True)
class Swarm:
    """Every array has one row per running trajectory, and lives on the potential's backend."""

    slots: Array  # the trajectory's place in its batch, which stays as others leave
    index: Array  # 0, 1, 2, ...: for picking one entry from each row
    states: Array
    positions: Array
    velocities: Array
    forces: Array = None
    kinetic: Array = None
    energies: Array = None
    auxiliary_energies: Array = None
    energy_spread: Array = None  # a committee's standard deviations
    force_spread: Array = None  # (rows,): the largest, of the forces that move it
    coupling_spread: Array = None  # (rows,): the largest, if couplings are in use
    couplings: Array = None
    oscillator_strengths: Array = None
    chains: Array = None  # (rows, 2, links): the places and speeds of a thermostat
    bath_energies: Array = None  # what a thermostat adds to the conserved energy

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def potential_energy(self) -> Array:
        return self.energies[self.index, self.states]

    def by_slot(self, size: int, backend: Backend) -> dict[str, NDArray[Any]]:
        """Its arrays in main memory, with zeros for the trajectories that have left."""
        arrays = {}
        for name in self.__slots__:
            if name not in ("slots", "index") and (values := getattr(self, name)) is not None:
                values = backend.get(values)
                arrays[name] = np.zeros((size, *values.shape[1:]), values.dtype)
                arrays[name][backend.get(self.slots)] = values
        return arrays

    def __getitem__(self, rows: Array) -> Self:
        part = {name: values[rows] for name in self.__slots__ if (values := getattr(self, name)) is not None}
        return type(self)(**{**part, "index": self.index[: len(part["slots"])]})

    def __setitem__(self, rows: Array, part: Self) -> None:
        for name in self.__slots__:
            if name != "index" and (values := getattr(part, name)) is not None:
                getattr(self, name)[rows] = values
