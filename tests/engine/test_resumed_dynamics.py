"""Trajectories that are interrupted and taken up again equal those that ran at once."""

from itertools import count

import numpy as np
import pytest

from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.dynamics import recorder
from aiida_msml.engine.errors import TerminatedError
from tests.engine.molecules import Altered, morse

COMMON = {"trajectories": 12, "duration": 30, "thresholds": [0.05, 0.05], "hop_probability_tolerance": 0.01}
RECIPES = {
    "landau-zener": {"stop_after_ground_state": 3},
    "gap-driven": {"gap_driven": {}},
    "zhu-nakamura": {"hopping": "zhu-nakamura", "thermostat": {"temperature": 2000}, "energy_interval": 0.75},
    "vectors": {"hopping": "fewest-switches", "thermostat": {"temperature": 2000}, "stop_after_ground_state": 8},
    "curvature": {"hopping": "fewest-switches", "fewest_switches": {"couplings": "curvature"}},
}


class KilledError(Exception):
    pass


def doubted(on_call=lambda: None):
    """The Morse model with a second opinion that differs where the bonds stretch."""

    def change(positions, found):
        on_call()
        stretch = np.linalg.norm(positions[:, 1] - positions[:, 0], axis=1, keepdims=True) - 1
        return {"auxiliary_energies": found.energies + stretch * [0, 0.15]}

    return Altered(morse(), change)


def after_calls(calls, action):
    counter = count(1)
    return doubted(lambda: action() if next(counter) == calls else None)


def kill():
    raise KilledError


def series_and_tables(ensemble):
    [file] = ensemble.files
    return {name: values[()].tobytes() for name, values in file.items()}


def contents(run, ensemble):
    return series_and_tables(ensemble) | {name: values.tobytes() for name, values in run.candidates.arrays().items()}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(recorder, "BUFFER_BYTES", 1)
    monkeypatch.setattr(recorder, "LEAST_TRAJECTORY_BYTES", 1300)


@pytest.mark.parametrize("recipe", RECIPES)
def test_cancelled_and_killed_jobs_add_up_to_an_unbroken_one(run, tmp_path, recipe):
    settings, folder = COMMON | RECIPES[recipe], tmp_path / "checkpoint"
    whole = run(doubted(), **settings)
    expected, steps = contents(run, whole), whole.summary()["steps_taken"]
    assert len(run.candidates) and run.recalled == [0]

    cancelled = Checkpoints(folder)
    with pytest.raises(TerminatedError):
        run(after_calls(15, cancelled.terminate), cores=3, checkpoints=cancelled, **settings)
    with pytest.raises(KilledError):
        run(after_calls(50, kill), checkpoints=Checkpoints(folder), **settings)
    assert contents(run, run(doubted(), cores=2, checkpoints=Checkpoints(folder), **settings)) == expected
    assert 0 < run.recalled[0] < steps

    # A finished job's output is written again without the potential.
    assert contents(run, run(after_calls(1, kill), checkpoints=Checkpoints(folder), **settings)) == expected
    assert run.recalled == [steps]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_continued_ensemble_equals_a_longer_one(run, tmp_path, recipe):
    settings, folder = COMMON | RECIPES[recipe], tmp_path / "checkpoint"
    expected = series_and_tables(run(doubted(), **settings))
    short = run(doubted(), cores=2, **settings | {"duration": 4.25})
    longer = run(doubted(), short, **settings | {"duration": 8})
    with pytest.raises(KilledError):
        run(after_calls(45, kill), longer, checkpoints=Checkpoints(folder), **settings)
    assert series_and_tables(run(doubted(), longer, checkpoints=Checkpoints(folder), **settings)) == expected
    assert 0 < run.recalled[0] <= 12 * 45


@pytest.mark.parametrize("damaged", ["batches", "trajectories-0-6", "trajectories-6-12-1"])
def test_a_damaged_checkpoint_is_computed_again(run, tmp_path, damaged):
    folder = tmp_path / "checkpoint"
    whole = run(doubted(), cores=2, checkpoints=Checkpoints(folder), **COMMON)
    expected, (first, second) = contents(run, whole), whole.endings["step"].reshape(2, 6).sum(axis=1)
    (folder / damaged).write_bytes((folder / damaged).read_bytes()[:-1])
    assert contents(run, run(doubted(), checkpoints=Checkpoints(folder), **COMMON)) == expected
    assert run.recalled == [{"batches": 0, "trajectories-0-6": second, "trajectories-6-12-1": first}[damaged]]
