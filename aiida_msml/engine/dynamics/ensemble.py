"""Runs an ensemble: shares batches of trajectories among threads, and gathers what they found."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise, starmap
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from aiida_msml.engine.arrays import Backend
from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.dynamics import stops
from aiida_msml.engine.dynamics.assembly import assemble
from aiida_msml.engine.dynamics.continuation import copy_series, last_frames, take_up
from aiida_msml.engine.dynamics.parts import Table
from aiida_msml.engine.dynamics.propagator import Propagator
from aiida_msml.engine.dynamics.recorder import Recorder, offer_type
from aiida_msml.engine.dynamics.resumption import BatchCheckpoints
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.potentials.base import Potential, Runtime
from aiida_msml.engine.records.ensemble import FINAL_STATE, Ensemble, Outcome, create_ensemble
from aiida_msml.engine.records.frames import LEAST_CERTAIN, Frames, make_origins
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.records.thresholds import Thresholds
from aiida_msml.engine.settings.dynamics import EnsembleSettings

# Atoms per batch: enough to hide the loop's own cost, or to fill a GPU.
CPU_BATCH_ATOMS = 3072
DEVICE_BATCH_ATOMS = 131_072


@dataclass
class _BatchResult:
    endings: Table
    hops: Table
    offers: Table
    state: Table
    recalled: int


def run_ensemble(
    make_potential: Callable[[], Potential],
    starts: InitialConditions | Ensemble,
    settings: EnsembleSettings,
    output: Path,
    runtime: Runtime,
    thresholds: Thresholds | None = None,
    on_recall: Callable[[int], None] = lambda steps: None,
) -> Frames:
    """Write the ensemble to `output`, and return the frames that its trajectories offer for labelling.

    `starts` may be a shorter ensemble from one such call, which is copied and continued. Each thread makes a potential
    of its own. With `thresholds`, it must give auxiliary energies. `on_recall` is told how many steps came from an
    earlier job's checkpoints.
    """
    earlier, starts = (starts, last_frames(starts)) if isinstance(starts, Ensemble) else (None, starts)
    first = make_potential()
    extras = settings.extras(first.offers) if first.n_states > 1 else set()
    threads = 1 if first.backend.on_device else min(runtime.cores, len(starts))
    edges = _batch_edges(starts, threads, first.backend, runtime.checkpoints)
    own, reached = threading.local(), dict.fromkeys(edges, 0)

    def run_batch(rows: slice) -> _BatchResult:
        def show_progress() -> None:
            reached[rows.start] = len(recorder.endings) * settings.steps
            reached[rows.start] -= len(propagator.now) * (settings.steps - propagator.step)
            runtime.progress(sum(reached.values()), len(starts) * settings.steps)

        runtime.checkpoints.stop_if_needed()
        if not hasattr(own, "potential"):
            own.potential = first if threads == 1 else make_potential()
            own.potential.include(extras)
        recorder = Recorder(file, rows, settings.first_trajectory + np.arange(rows.start, rows.stop), first.backend)
        propagator = assemble(own.potential, starts[rows], settings, recorder, thresholds)
        saved = BatchCheckpoints(runtime.checkpoints, f"trajectories-{rows.start}-{rows.stop}", propagator)
        # Trajectories that blow up are caught by `stops.Broken`, and need no warning.
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            if earlier:
                take_up(propagator, earlier, rows)
            inherited = propagator.steps_taken if earlier else 0
            if not saved.restore() and not earlier:
                propagator.start(_swarm(starts[rows], first.backend))
            recalled = propagator.steps_taken - inherited
            saved.run(settings.steps, show_progress)
            return _finish(propagator, recalled)

    with (
        create_ensemble(output, starts.molecule, first.n_states, len(starts), settings, extras) as file,
        threadpool_limits(1),
        ThreadPoolExecutor(threads) as pool,
    ):
        if earlier:
            copy_series(earlier, file)
        results = list(pool.map(run_batch, starmap(slice, pairwise(edges))))
        endings = np.concatenate([result.endings for result in results])
        endings["isomer"], endings["n_modes"] = starts.isomers, starts.n_modes
        file["endings"], file[FINAL_STATE] = endings, np.concatenate([result.state for result in results])
        hops = np.concatenate([*([earlier.hops] if earlier else []), *(result.hops for result in results)])
        file["hops"] = hops[np.lexsort((hops["step"], hops["trajectory"]))]
    on_recall(sum(result.recalled for result in results))

    offers = np.concatenate([result.offers for result in results])
    offers = offers[np.lexsort((offers["step"], offers["trajectory"], offers["reason"]))]
    origins = make_origins(len(offers), offers["reason"], settings.iteration, offers["trajectory"], offers["step"])
    return Frames.unlabelled(starts.molecule, offers["positions"].copy(), origins)


def _batch_edges(starts: InitialConditions, threads: int, backend: Backend, checkpoints: Checkpoints) -> list[int]:
    """A job that resumes keeps the batches of the first, whatever its own cores."""
    if (plan := checkpoints.load("batches")) is None:
        most = max(1, (DEVICE_BATCH_ATOMS if backend.on_device else CPU_BATCH_ATOMS) // starts.molecule.n_atoms)
        count = min(len(starts), threads * -(-len(starts) // (most * threads)))
        checkpoints.save("batches", plan := {"edges": np.linspace(0, len(starts), count + 1).astype(int)})
    return list(plan["edges"].tolist())


def _swarm(starts: InitialConditions, backend: Backend) -> Swarm:
    arrays = (np.arange(len(starts)), np.arange(len(starts)), starts.states.astype(np.int64))
    return Swarm(*map(backend.put, (*arrays, starts.positions.copy(), starts.velocities.copy())))


def _finish(propagator: Propagator, recalled: int) -> _BatchResult:
    state, recorder, backend = propagator.state(), propagator.recorder, propagator.integrator.potential.backend
    propagator.finish()
    recorder.write(recorder.take())
    endings = recorder.endings
    uncertain = next((stop for stop in propagator.stops if isinstance(stop, stops.Uncertain)), None)
    endings["uncertain_step"] = backend.get(uncertain.first_steps) if uncertain else -1
    offers = np.concatenate([*recorder.tables["offers"], _final_offers(endings, uncertain, backend)])
    return _BatchResult(endings, np.concatenate(recorder.tables["hops"]), offers, state, recalled)


def _final_offers(endings: Table, uncertain: stops.Uncertain | None, backend: Backend) -> Table:
    """The frames where trajectories ended for want of labels, and the most uncertain frame of each."""
    offers = [
        (Outcome(ending["outcome"]).name.lower(), ending["trajectory"], ending["step"], ending["positions"])
        for ending in endings[np.isin(endings["outcome"], (Outcome.NEGATIVE_GAP, Outcome.ENERGY_DRIFT))]
    ]
    if uncertain:
        peaks = uncertain.peaks, uncertain.peak_is_current, uncertain.peak_steps, uncertain.peak_positions
        rows = zip(endings["trajectory"], *map(backend.get, peaks), strict=True)
        for trajectory, peak, is_current, step, positions in rows:
            outcome = Outcome.UNCERTAIN_CURRENT if is_current else Outcome.UNCERTAIN_ADJACENT
            reason = outcome.name.lower() if peak > 1 else LEAST_CERTAIN
            offers += [(reason, trajectory, step, positions)] if step >= 0 else []
    return np.array(offers, offer_type(endings["positions"].shape[1]))
