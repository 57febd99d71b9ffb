"""How a batch's state becomes a table with one row per trajectory, from which it can go on."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Array

Table = NDArray[np.void]


class Part:
    """Something that plugs into the propagator.

    Whatever it carries from step to step is in the attributes that `remembers` names. Each is an array with one
    row per slot, on the backend or in main memory, and has its full shape from the outset.
    """

    remembers: ClassVar[tuple[str, ...]] = ()

    def memory(self) -> Iterator[tuple[str, Array]]:
        for name in self.remembers:
            yield f"{type(self).__name__}.{name.lstrip('_')}", getattr(self, name)


def as_table(columns: Mapping[str, NDArray[Any]]) -> Table:
    size = len(next(iter(columns.values())))
    table = np.empty(size, [(name, values.dtype, values.shape[1:]) for name, values in columns.items()])
    for name, values in columns.items():
        table[name] = values
    return table
