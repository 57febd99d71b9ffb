"""The frames of trajectories as a dataset."""

import os
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.reading import Reading
from aiida_msml.engine.formats.runs.reader import Reader, some_of
from aiida_msml.engine.formats.runs.run import Run
from aiida_msml.engine.formats.runs.sources import EXTENDED_XYZ, MLATOM, NEWTON_X_NS, find_sources, identify
from aiida_msml.engine.phases import MAX_COUPLED_STATES, aligned, pairs_among
from aiida_msml.engine.records.ensemble import VALID_TO_END
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.records.molecule import MAX_STATES
from aiida_msml.engine.settings.importing import DatasetOptions
from aiida_msml.engine.settings.trajectory_import import TrajectoryImportSettings


def holds_trajectories(path: Path) -> bool:
    """A folder, or H5MD. Extended XYZ is a dataset as it stands."""
    return path.is_dir() or (h5py.is_hdf5(path) and identify(path) in ((MLATOM, "h5"), (NEWTON_X_NS, "h5")))


def read_labelled_frames(path: Path, options: DatasetOptions) -> Reading:
    """A block for each trajectory, whose number and steps are in the origins. Missing gradients are NaN."""
    sources = find_sources([path])
    if any(source.format == EXTENDED_XYZ for source in sources):
        raise InputError(f"The folder {path.name} holds extended XYZ files: name those files instead.")
    reader = Reader(TrajectoryImportSettings(charge=options.charge, multiplicity=options.multiplicity), labels=True)
    blocks, places, programs = [], [], set()
    for number, run in enumerate(reader.runs(sources)):
        if run.one_spin:
            reader.note(run.name, f"Only its {run.one_spin} states of the lowest spin are taken.")
        if frames := _frames(run, number):
            blocks.append(replace(frames, level=options.level or ""))
            places += [f"{run.name} step {step}" for step in frames.origins["step"]]
            programs.add(run.program)
        else:
            reader.note(run.name, "Left out, as its files have no energies of all its states.")
    if not blocks:
        raise InputError(f"No frame in {path.name} has the energies of all its states: add SHARC's output.dat.")
    inside = (file for source in sources if not source.excluded for file in source.files.values())
    root = Path(os.path.abspath(path))  # noqa: PTH100 (as in `find_sources`)
    files = [path / file.relative_to(root) for file in inside if root in file.parents]
    notes = [f"{some_of(row['trajectories'])}: {row['problem']}" for row in reader.warnings]
    return Reading(blocks, f"{', '.join(sorted(programs))} trajectories", "the program's own", places, notes, files)


def _frames(run: Run, number: int) -> Frames | None:
    states = min(run.one_spin or run.n_states, MAX_STATES)
    if run.energies is None:
        return None
    rows = run.drawn if run.outcome in (None, *VALID_TO_END) else run.drawn[:-1]
    rows = rows[np.isfinite(run.energies[rows, :states]).all(axis=1)]
    pairs = pairs_among(states, run.n_states)
    forces = np.full((len(rows), states, *run.positions.shape[1:]), np.nan)
    frames = Frames(
        run.molecule,
        run.positions[rows],
        run.energies[rows, :states],
        forces if run.forces is None else run.forces[rows, :states],
        make_origins(len(rows), "imported", trajectory=number, step=run.steps[rows]),
    )
    if run.oscillator_strengths is not None and pairs.any():
        frames = replace(frames, oscillator_strengths=run.oscillator_strengths[rows][:, pairs])
    if run.couplings is not None and np.isfinite(couplings := run.couplings[rows][:, pairs]).any():
        frames = replace(frames, couplings=_continuous(couplings) if states <= MAX_COUPLED_STATES else couplings)
    return frames


def _continuous(couplings: Floats) -> Floats:
    """The states' signs flip at will from step to step. Here each frame has those nearest to the one before."""
    known = couplings[:1]
    for row in range(1, len(couplings)):
        couplings[row] = aligned(couplings[row : row + 1], known)[0]
        known = np.where(np.isnan(couplings[row]), known, couplings[row])
    return couplings
