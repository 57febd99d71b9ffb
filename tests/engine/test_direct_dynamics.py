"""The direct-dynamics task, on real CASSCF and on a method from another package."""

from itertools import pairwise
from typing import ClassVar

import numpy as np
import pytest

from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.dynamics.direct import run_direct
from aiida_msml.engine.errors import TerminatedError
from aiida_msml.engine.jobs.dynamics_tasks import run_direct_dynamics
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.quantum_chemistry.method import Method
from aiida_msml.engine.records.ensemble import Outcome, open_ensemble
from aiida_msml.engine.records.frames import read_dataset
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.settings.direct_dynamics import DirectEnsembleSettings
from aiida_msml.engine.settings.jobs import JobDescription
from aiida_msml.engine.settings.reference import ReferenceSettings
from tests.engine.molecules import Altered, LinearCrossing, collision
from tests.engine.test_resumed_dynamics import series_and_tables

REFERENCE = {"basis": "6-31g", "active_space": {"electrons": 2, "orbitals": 2}}
SETTINGS = {"reference": REFERENCE, "hopping": "fewest-switches", "time_step": 0.1, "duration": 0.4}


def hydrogen_job(folder):
    """The second of two molecules starts with its atoms so close that no calculation can be made."""
    folder.mkdir(exist_ok=True)
    positions, ones = np.array([[[0, 0, 0], [length, 0, 0]] for length in (0.8, 0.05)]), np.ones(2, int)
    InitialConditions(Molecule((1, 1)), positions, 0 * positions, ones, 0 * ones, ones).write(folder / "starts.h5")
    settings = {**SETTINGS, "geometry_interval": 0.1, "snapshot_interval": 0.2}
    return Job(JobDescription(task="direct", settings=settings, files={"initial_conditions": ["starts.h5"]}), folder)


def test_direct_trajectories_carry_orbitals_survive_failures_and_resume(tmp_path, monkeypatch):
    requests, attempt, cancelled = [], Method.attempt, hydrogen_job(tmp_path / "cancelled")

    def watched(method, request):
        requests.append(request)
        if len(requests) == 8:
            cancelled.checkpoints.terminate()
        return attempt(method, request)

    monkeypatch.setattr(Method, "attempt", watched)
    summary = run_direct_dynamics(hydrogen_job(tmp_path / "whole"))
    assert len(requests) == 5 and list(summary["failures"].values()) == [1]
    for earlier, later in pairwise(requests):
        np.testing.assert_array_equal(later.guides[0].positions, earlier.positions)
    with open_ensemble(tmp_path / "whole" / "ensemble.h5") as ensemble:
        assert list(ensemble.endings["outcome"]) == [Outcome.COMPLETED, Outcome.NON_FINITE]
        assert np.ptp(ensemble.conserved_energies(0)) < ensemble.kinetic_energies[0, -1] / 100
        assert (ensemble.oscillator_strengths[0] > 0.1).all()
        [snapshots] = read_dataset(tmp_path / "whole" / "candidates.h5")
        np.testing.assert_array_equal(snapshots.positions, ensemble.positions[0, 2::2])
        expected = series_and_tables(ensemble)

    with pytest.raises(TerminatedError):
        run_direct_dynamics(cancelled)
    assert run_direct_dynamics(hydrogen_job(tmp_path / "cancelled"))["recalled"] == 3 and len(requests) == 10
    with open_ensemble(tmp_path / "cancelled" / "ensemble.h5") as ensemble:
        assert series_and_tables(ensemble) == expected


class OwnMethod(ReferenceSettings):
    """As another package would add one. Its potential knows nothing of checkpoints."""

    level: ClassVar[str] = "own"

    def build(self, molecule, runtime):
        return LinearCrossing(1.0, 0.1)


def test_a_method_without_a_journal_stops_when_asked_and_goes_on_from_there(tmp_path):
    settings = DirectEnsembleSettings(reference=OwnMethod(method="own"), hopping="none", duration=5)
    starts, cancelled = collision(1, 0.1, 1), Checkpoints(tmp_path / "checkpoint")

    def cancel_midway(positions, found):
        if positions[0, 1, 0] > 1.6:
            cancelled.terminate()
        return {}

    def run(potential, checkpoints):
        return run_direct(potential, starts, settings, tmp_path / "ensemble.h5", Runtime(checkpoints=checkpoints))

    potential = settings.reference.build(starts.molecule, Runtime())
    with pytest.raises(TerminatedError):
        run(Altered(potential, cancel_midway), cancelled)
    assert 0 < run(potential, Checkpoints(cancelled.folder))["recalled"] < settings.steps
