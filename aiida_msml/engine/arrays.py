"""Array types, and where arrays live."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
# A numpy array or a torch tensor, as a `Backend` decides.
type Array = Any


class Backend:
    """Arrays in main memory. A subclass keeps them on a device, with `xp` set to torch."""

    xp: Any = np
    on_device = False

    def put(self, values: NDArray[Any]) -> Array:
        return values

    def get(self, values: Array) -> NDArray[Any]:
        return np.asarray(values)
