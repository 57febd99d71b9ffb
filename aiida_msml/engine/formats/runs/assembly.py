"""Makes one ensemble file of trajectories that were read. Memory holds one trajectory at a time."""

import pickle
import tempfile
from collections.abc import Iterable
from math import gcd, isclose
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.runs.reader import Reader
from aiida_msml.engine.formats.runs.run import MASS_TOLERANCE, Run, spin_state_names, spread
from aiida_msml.engine.formats.runs.sources import Source
from aiida_msml.engine.records import hdf5
from aiida_msml.engine.records.ensemble import (
    Outcome,
    SeriesLayout,
    add_series,
    ending_type,
    hop_type,
    series_layout,
    series_strides,
)
from aiida_msml.engine.settings.dynamics import MAX_ENSEMBLE_BYTES, MAX_TRAJECTORIES
from aiida_msml.engine.settings.trajectory_import import TrajectoryImportSettings

SMALL_GAP = 0.2  # eV, where single-reference methods fail
SAME_STEP = 1e-4  # PyRAI2MD's usual 20.67 atomic units stand for 0.5 fs
BLOCK_FRAMES = 2**14
OPTIONAL = ("bath_energies", "oscillator_strengths")


class Survey:
    """What the trajectories have in common. One that does not fit the others is refused."""

    def __init__(self) -> None:
        self.count = self.steps = self.stride = self.energy_stride = self.highest_state = 0
        self.sparse = False
        self.present: set[str] = set()
        self.programs: dict[str, None] = {}
        self._firsts: dict[str, tuple[str, Any]] = {}

    def __getitem__(self, what: str) -> Any:
        return self._firsts.get(what, ("", None))[1]

    def _agree(self, run: Run, what: str, value: Any, same: Any = None, shown: Any = str) -> None:
        name, first = self._firsts.setdefault(what, (run.name, value))
        if not (same(first, value) if same else first == value):
            raise InputError(
                f"{name} and {run.name} differ in their {what} ({shown(first)} and {shown(value)}): "
                "import them as separate ensembles."
            )

    def add(self, run: Run) -> None:
        molecule = run.molecule
        self._agree(run, "molecule", molecule, lambda a, b: a.formula == b.formula, lambda each: each.formula)
        self._agree(run, "order of atoms", " ".join(molecule.symbols))
        self._agree(run, "masses", molecule.masses, lambda a, b: np.allclose(a, b, 0, MASS_TOLERANCE))
        self._agree(run, "charge", molecule.charge)
        self._agree(run, "multiplicity", molecule.multiplicity)
        if run.time_step:
            self._agree(run, "time step in fs", run.time_step, lambda a, b: isclose(a, b, rel_tol=SAME_STEP))
        if run.n_states:
            self._agree(run, "number of states", run.n_states)
        if run.state_names:
            self._agree(run, "states", tuple(run.state_names), shown=" ".join)
        self._firsts.setdefault("start", (run.name, run.start_time))
        self.count, self.steps = self.count + 1, max(self.steps, int(run.steps[-1]), run.least_steps)
        self.highest_state = max(self.highest_state, int(run.states.max()))
        # Hops and the end may have geometries of their own, between those at the stride.
        regular = np.setdiff1d(run.drawn[:-1], run.hop_rows)
        self.stride = gcd(self.stride, int(np.gcd.reduce(run.steps[regular], initial=0)))
        self.energy_stride = gcd(self.energy_stride, run.energy_stride, self.stride)
        self.sparse |= bool(2 * len(run.steps) < run.steps[-1])
        self.present |= {name for name in OPTIONAL if getattr(run, name) is not None}
        self.programs[run.program] = None

    @property
    def n_states(self) -> int:
        return int(self["number of states"] or self.highest_state + 1)

    @property
    def strides(self) -> dict[str, int]:
        return {"stride": self.stride or self.energy_stride, "energy_stride": self.energy_stride}

    @property
    def series(self) -> dict[str, tuple[SeriesLayout, int]]:
        """Those that the ensemble gets, each with its number of frames."""
        return {
            name: (layout, self.steps // self.strides.get(layout.stride or "", 1) + 1)
            for name, layout in series_layout(self["molecule"].n_atoms, self.n_states).items()
            if name not in OPTIONAL or (name in self.present and all(layout.shape))
        }

    def check(self) -> None:
        if not self.steps:
            raise InputError("No trajectory has more than its initial geometry: import them when they have run.")
        if self.highest_state >= self.n_states:
            raise InputError(f"Some trajectories have {self.n_states} states, and others more: import them apart.")
        size = sum(frames * np.dtype((layout.dtype, layout.shape)).itemsize for layout, frames in self.series.values())
        if self.count > MAX_TRAJECTORIES or self.count * size > MAX_ENSEMBLE_BYTES:
            raise InputError(
                f"{self.count:,} trajectories of {self.steps:,} steps are over the limits of {MAX_TRAJECTORIES:,} "
                f"trajectories and {MAX_ENSEMBLE_BYTES / 1e9:.0f} GB: import fewer at once."
            )


def check_sources(sources: Iterable[Source], settings: TrajectoryImportSettings) -> None:
    """Raise what `import_ensemble` would."""
    survey = Survey()
    for run in Reader(settings).runs(sources):
        survey.add(run)
    survey.check()


def import_ensemble(
    sources: Iterable[Source], target: Path, settings: TrajectoryImportSettings
) -> list[dict[str, Any]]:
    """Write the file, and give the warnings. Its shape is known only at the end, so the runs wait on disk."""
    reader, survey = Reader(settings), Survey()
    with tempfile.TemporaryFile(dir=target.parent) as spool:
        for run in reader.runs(sources):
            survey.add(run)
            pickle.dump(run, spool)
        survey.check()
        spool.seek(0)
        with hdf5.create_file(target, "ensemble") as file:
            writer = _Writer(file, survey, reader)
            for row in range(survey.count):
                writer.add(row, pickle.load(spool))
    return reader.warnings


class _Writer:
    def __init__(self, file: h5py.File, survey: Survey, reader: Reader) -> None:
        self._file, self._survey, self._reader = file, survey, reader
        molecule = survey["molecule"]
        hdf5.write_molecule(file, molecule)
        file.attrs.update(time_step=survey["time step in fs"], iteration=-1, **survey.strides)
        file.attrs.update(program=", ".join(survey.programs), start_time=survey["start"])
        file.attrs["state_names"] = list(survey["states"] or spin_state_names(1, survey.n_states))
        for name, (layout, frames) in survey.series.items():
            add_series(file, name, layout, survey.count, frames, 1, "gzip" if survey.sparse else None)
        self._strides = series_strides(file)
        file.create_dataset("names", (survey.count,), h5py.string_dtype())
        file.create_dataset("endings", (survey.count,), ending_type(molecule.n_atoms))
        file.create_dataset("hops", (0,), hop_type(molecule.n_atoms), maxshape=(None,), chunks=(16,))

    def add(self, row: int, run: Run) -> None:
        file = self._file
        file["names"][row] = run.name.encode(errors="replace")
        for name, stride in self._strides.items():
            count = run.steps[-1] // stride + 1
            for start in range(0, count, BLOCK_FRAMES) if getattr(run, name) is not None else ():
                frames = np.s_[start : min(start + BLOCK_FRAMES, count)]
                file[name][row, frames] = self._values(run, name, row, frames)
        hops = self._hops(run) if run.hops is None else run.hops[run.hops["step"] <= run.steps[-1]]
        if len(hops):
            hops["trajectory"] = row
            file["hops"].resize(len(file["hops"]) + len(hops), axis=0)
            file["hops"][-len(hops) :] = hops
        file["endings"][row] = self._ending(row, run)

    def _values(self, run: Run, name: str, row: int, frames: slice) -> NDArray[Any]:
        """A state or a geometry stands until the next that was written."""
        steps = np.arange(frames.start, frames.stop) * self._strides[name]
        if name == "states":
            return run.states[np.searchsorted(run.steps, steps, "right") - 1]
        if name != "positions":
            return spread(getattr(run, name), run.steps, steps)
        drawn = run.drawn
        last_written = drawn[np.searchsorted(run.steps[drawn], steps, "right") - 1]
        if (held := run.steps[last_written] != steps).any():
            self._file.require_dataset("held", self._file[name].shape[:2], bool, compression="gzip")[row, frames] = held
            self._reader.note(run.name, "Its geometries are unevenly spaced, so each stands until the next.")
        return run.positions[last_written]

    def _hops(self, run: Run) -> NDArray[np.void]:
        rows, drawn = run.hop_rows, run.drawn
        hops = np.zeros(len(rows), self._file["hops"].dtype)
        hops["step"], hops["source"], hops["target"] = run.steps[rows], run.states[rows - 1], run.states[rows]
        hops["probability"] = np.nan if run.probabilities is None else run.probabilities[rows]
        hops["gap"] = np.nan
        if run.energies is not None:
            hops["gap"] = abs(run.energies[rows, hops["target"]] - run.energies[rows, hops["source"]])
        hops["positions"] = run.positions[following := drawn[np.searchsorted(drawn, rows)]]
        if (following != rows).any():
            self._reader.note(run.name, "A hop has no geometry of its own, so it has the next that was written.")
        elif not run.exact_hops and (run.steps[rows] - run.steps[rows - 1] > 1).any():
            self._reader.note(run.name, "Its output skips steps, so a hop counts from the next frame that was written.")
        return hops

    def _ending(self, row: int, run: Run) -> NDArray[np.void]:
        ending = np.zeros((), self._file["endings"].dtype)
        atoms = run.molecule.n_atoms
        columns = {"trajectory": row, "step": run.steps[-1], "n_modes": max(3 * atoms - 6, 1), "uncertain_step": -1}
        velocities = np.nan if run.velocities is None else run.velocities[-1]
        columns |= {"positions": run.positions[-1], "velocities": velocities, "outcome": self._outcome(run)}
        for name, value in (columns | dict(run.ending)).items():
            ending[name] = value
        return ending

    def _outcome(self, run: Run) -> Outcome:
        settings, last = self._reader.settings, int(run.steps[-1])
        if run.outcome is not None and run.outcome not in (Outcome.COMPLETED, Outcome.CUT_OFF):
            return run.outcome
        if last == self._survey.steps and run.outcome != Outcome.CUT_OFF:
            return Outcome.COMPLETED
        patience = run.relaxed_after if settings.stop_after_ground_state is None else settings.stop_after_ground_state
        if patience is not None and run.states[-1] == 0:
            arrival = run.steps[run.hop_rows[-1]] if len(run.hop_rows) else 0
            # The last steps before the program stopped it may not have been written.
            spacing = np.diff(run.steps[run.drawn]).max(initial=1)
            if (last - arrival + spacing) * self._survey["time step in fs"] >= patience - 1e-6:
                return Outcome.RELAXED
        gap = np.inf if run.energies is None or run.states[-1] != 1 else run.energies[-1, 1] - run.energies[-1, 0]
        if settings.decay_gap is not None and gap < settings.decay_gap:
            return Outcome.DECAYED
        problem = "It ends early, and counts only until then."
        if gap < SMALL_GAP:
            problem += " It ends at the crossing with the ground state: if that is its decay, give `--decay-gap`."
        self._reader.note(run.name, problem)
        return Outcome.CUT_OFF
