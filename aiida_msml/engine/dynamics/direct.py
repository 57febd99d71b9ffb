"""Direct dynamics: the same ensemble, on a reference method."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Array
from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.dynamics.ensemble import run_ensemble
from aiida_msml.engine.potentials.base import Potential, Prediction, Runtime
from aiida_msml.engine.records.ensemble import Ensemble
from aiida_msml.engine.records.frames import Extra, Frames, make_origins
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.settings.direct_dynamics import DirectEnsembleSettings
from aiida_msml.engine.settings.stand_ins import ModelReferenceSettings, MorseSettings

DIRECT = "direct"  # the reason in a snapshot's origin
PROGRESS_SECONDS = 5.0


class _CountingFailures(Potential):
    def __init__(self, inner: Potential) -> None:
        self._inner, self.n_states, self.backend, self.offers = inner, inner.n_states, inner.backend, inner.offers
        self.failures: Counter[str] = Counter()

    def include(self, extras: Iterable[Extra]) -> None:
        super().include(extras)
        self._inner.include(self.extras)

    def evaluate(self, positions: Array, gradient_states: Array) -> Prediction:
        found = self._inner.evaluate(positions, gradient_states)
        self.failures.update(reason.partition(":")[0] for reason in found.failures or () if reason)
        return found


def run_direct(
    potential: Potential,
    starts: InitialConditions | Ensemble,
    settings: DirectEnsembleSettings,
    output: Path,
    runtime: Runtime,
) -> dict[str, Any]:
    """Give how many steps were `recalled`, and why steps failed."""
    counting, recalled = _CountingFailures(potential), list[int]()
    is_stand_in = isinstance(settings.reference, ModelReferenceSettings | MorseSettings)

    def make_potential() -> Potential:
        return settings.reference.build(starts.molecule, runtime) if is_stand_in else counting

    # Any other method has been lent the cores, and shares a batch among them itself.
    own = runtime if is_stand_in else replace(runtime, cores=1)
    if potential.has_journal:
        # Starting in mid-run would lose each trajectory's orbitals, so a restart replays all steps from the journal.
        own = replace(own, checkpoints=Checkpoints(interval=PROGRESS_SECONDS))
    run_ensemble(make_potential, starts, settings, output, own, on_recall=recalled.append)
    return {"recalled": potential.recalled + sum(recalled), "failures": dict(counting.failures.most_common())}


def snapshots(ensemble: Ensemble, every: int) -> Frames:
    """Each trajectory's geometry after every so many steps, a multiple of the stride, until it ends or breaks."""
    skip = every // ensemble.stride
    own = [np.arange(skip, frames, skip) for frames in ensemble.stored_frames(certain_only=False)]
    rows, columns = np.repeat(np.arange(len(own)), list(map(len, own))), np.concatenate(own)
    numbers = ensemble.endings["trajectory"][rows]
    origins = make_origins(len(rows), DIRECT, ensemble.iteration, numbers, columns * ensemble.stride)
    return Frames.unlabelled(ensemble.molecule, ensemble.gather(ensemble.positions, rows, columns), origins)
