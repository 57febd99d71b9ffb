"""An ensemble in which the components of a multiplet, such as SHARC's T1(-1), T1(0) and T1(+1), are one state.

They share their surface. Taken apart, a move between them would pass for a hop and a decay, and only one component
of a doublet would be the ground state.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from aiida_msml.engine.records.ensemble import Ensemble, Series

COMPONENT = re.compile(r"\((0|[-+]\d+(/2)?)\)$")


def with_multiplets_joined(ensemble: Ensemble) -> Ensemble:
    multiplets = [COMPONENT.sub("", name) for name in ensemble.state_names]
    return ensemble if len(set(multiplets)) == len(multiplets) else _Joined(ensemble, multiplets)


class _Converted(Series):
    """To be indexed by rows and frames only."""

    def __init__(self, series: Series, convert: Callable[[Any], Any]) -> None:
        self._series, self._convert = series, convert
        self.shape, self.dtype = (len(series), *self[:0].shape[1:]), series.dtype

    def __getitem__(self, key: Any) -> Any:
        return self._convert(self._series[key])


class _Joined(Ensemble):
    """A multiplet has the energy and the oscillator strengths of its first component."""

    def __init__(self, ensemble: Ensemble, multiplets: list[str]) -> None:
        super().__init__(ensemble.files)
        self._names = list(dict.fromkeys(multiplets))
        firsts = [multiplets.index(name) for name in self._names]
        # The last entry keeps the -1 that follows a trajectory's end.
        numbers = np.array([*map(self._names.index, multiplets), -1], self.states.dtype)
        self.states = _Converted(self.states, lambda states: numbers[states])
        self.energies = _Converted(self.energies, lambda energies: energies[..., firsts])
        if self.oscillator_strengths is not None:
            pairs = np.isin(np.triu_indices(len(multiplets), 1), firsts).all(axis=0)
            self.oscillator_strengths = _Converted(self.oscillator_strengths, lambda strengths: strengths[..., pairs])
        for end in ("source", "target"):
            self.hops[end] = numbers[self.hops[end]]
        self.hops = self.hops[self.hops["source"] != self.hops["target"]]

    @property
    def state_names(self) -> list[str]:
        return self._names
