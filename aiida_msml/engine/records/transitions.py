"""The table in an ensemble file that its absorption spectrum comes from: an unfiltered Wigner sample's transitions.

An excitation window makes the starts themselves a biased sample, and of imported or given starts nothing is known.
"""

from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.records.ensemble import Ensemble

TABLE = "wigner_transitions"


def transitions_of(isomers: Ints, energies: Floats, strengths: Floats | None) -> NDArray[np.void]:
    """One row per geometry, with the `gaps` and `strengths` from the ground state to each of the others."""
    excited = energies.shape[1] - 1
    table = np.empty(len(isomers), [("isomer", "i4"), ("gaps", "f8", (excited,)), ("strengths", "f8", (excited,))])
    table["isomer"], table["gaps"] = isomers, energies[:, 1:] - energies[:, :1]
    table["strengths"] = np.nan if strengths is None else strengths[:, :excited]
    return table


def first_transitions(ensemble: Ensemble) -> NDArray[np.void]:
    strengths = ensemble.oscillator_strengths
    first = None if strengths is None else strengths[:, 0]
    return transitions_of(ensemble.endings["isomer"], ensemble.energies[:, 0], first)


def stored_transitions(ensemble: Ensemble) -> NDArray[np.void] | None:
    tables = [file[TABLE][:] for file in ensemble.files if TABLE in file]
    return np.concatenate(tables) if tables else None


def add_transitions(path: Path, table: NDArray[np.void] | None) -> None:
    if table is not None and table["gaps"].size:
        with h5py.File(path, "r+") as file:
            file[TABLE] = table
