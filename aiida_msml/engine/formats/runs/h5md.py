"""H5MD, as MLatom and Newton-X NS write it. Neither states its units."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any

import h5py
import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.file_units import ATOMIC_VELOCITY
from aiida_msml.engine.formats.reading import unless_zero
from aiida_msml.engine.formats.runs.run import Files, Run, molecule_of, of_state, restart_notes, spread, time_grid
from aiida_msml.engine.formats.runs.text import latest
from aiida_msml.engine.phases import count_pairs
from aiida_msml.engine.units import BOHR, HARTREE

PARTICLES = "particles/all"
NEWTON_X_STATE = "observables/nstatdyn"


class _Elements:
    """The time series of a file, each at the steps of the positions."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        times = np.ravel(file[f"{PARTICLES}/position/time"]).astype(float)[: len(file[f"{PARTICLES}/position/value"])]
        kept = latest(times)
        self.steps, self.time_step = time_grid(times[kept], 1e-6 * max(times.max(), 1))
        self.notes = restart_notes(kept)
        atoms = file[PARTICLES]
        names = np.ravel(atoms["species" if "species" in atoms else "names"]).astype(str)
        self.molecule = molecule_of(names.tolist(), np.ravel(atoms["mass"]).astype(float) if "mass" in atoms else None)

    def get(self, name: str, unit: float = 1.0) -> Any:
        """None if the file lacks it."""
        group = self._file.get(f"{PARTICLES}/{name}") or self._file.get(f"observables/{name}")
        if group is None or not len(group["value"]):
            return None
        count = min(len(group["value"]), len(group["time"]))
        own = np.rint(np.ravel(group["time"])[:count] / (self.time_step or 1)).astype(int)
        kept = latest(own)
        return unit * spread(group["value"][:count][kept], own[kept], self.steps)

    def run(self, states: Floats, **series: Any) -> Run:
        known = np.isfinite(states := states.ravel())
        whole = np.where(known, states, -1).astype(int)
        return Run(self.molecule, self.time_step, self.steps, whole, notes=self.notes, **series)[known]


def _reader(read: Callable[[_Elements], Run]) -> Callable[[Files, bool], Iterator[Run]]:
    @wraps(read)
    def read_file(files: Files, labels: bool) -> Iterator[Run]:
        try:
            with h5py.File(files["h5"]) as file:
                yield read(_Elements(file))
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
            raise InputError(f"it lacks a part of a trajectory ({error})") from None

    return read_file


@_reader
def read_mlatom(file: _Elements) -> Run:
    """Angstrom, fs and Hartree. States count from 0, and a run on one surface has none."""
    active, energies = file.get("potential_energy", HARTREE).reshape(-1, 1), file.get("state_energies", HARTREE)
    gradients = file.get("state_gradients", HARTREE)
    if energies is None:
        energies, gradients = active, file.get("gradients", HARTREE)
        gradients = None if gradients is None else gradients[:, None]
    if (states := file.get("current_state")) is None:
        states = abs(energies - active).argmin(axis=1)
    if (couplings := file.get("nacv")) is not None:
        lower, upper = np.triu_indices(energies.shape[1], 1)
        couplings = unless_zero(couplings[:, lower, upper]) * (energies[:, upper] - energies[:, lower])[..., None, None]
    run = file.run(
        states,
        positions=file.get("position"),
        velocities=file.get("velocities"),
        energies=energies,
        kinetic_energies=file.get("kinetic_energy", HARTREE),
        forces=None if gradients is None else -unless_zero(gradients),
        couplings=couplings,
        probabilities=file.get("hopping_probabilities"),
    )
    if run.probabilities is None or run.probabilities.shape != (len(run.states), run.n_states):
        return replace(run, probabilities=None)
    return replace(run, probabilities=of_state(run.probabilities, run.states))


@_reader
def read_newtonx(file: _Elements) -> Run:
    """Atomic units and fs. States count from 1, and oscillator strengths are those from the ground state."""
    energies, kinetic = file.get("potential_energy", HARTREE), file.get("kinetic_energy", HARTREE)
    states = energies.shape[1]
    strengths = file.get("oscillator_strengths")
    if strengths is not None and strengths.shape[1:] == (states - 1,):
        strengths = np.pad(strengths, ((0, 0), (0, count_pairs(states - 1))), constant_values=np.nan)
    else:
        strengths = None
    return file.run(
        file.get("nstatdyn") - 1,
        positions=file.get("position", BOHR),
        velocities=file.get("velocities", ATOMIC_VELOCITY),
        energies=energies,
        kinetic_energies=None if kinetic is None else kinetic.ravel(),
        oscillator_strengths=strengths,
    )
