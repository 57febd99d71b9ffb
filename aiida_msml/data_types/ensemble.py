"""An ensemble of trajectories."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from aiida_msml.data_types.base import RecordData, molecule_attributes
from aiida_msml.engine.records.ensemble import FINAL_STATE, Ensemble, open_ensemble


class EnsembleData(RecordData):
    """One HDF5 part for each job that ran some of the trajectories."""

    @contextmanager
    def open(self) -> Iterator[Ensemble]:
        """Time series are read from the repository only as they are indexed."""
        with ExitStack() as stack:
            streams = [stack.enter_context(self.base.repository.open(name, "rb")) for name in self.filenames]
            yield stack.enter_context(open_ensemble(*streams))

    def describe(self) -> dict[str, Any]:
        with self.open() as ensemble:
            return {
                **molecule_attributes(ensemble.molecule),
                **ensemble.summary(),
                "iteration": ensemble.iteration,
                "has_final_state": all(FINAL_STATE in file for file in ensemble.files),
            }
