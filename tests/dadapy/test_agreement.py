"""Our DII against DADApy's. The first run installs that, in an environment of its own."""

import numpy as np
import pytest
from ase.build import molecule

from aiida_msml.engine.analysis.decay.imbalance import Features, Neighbourhoods
from aiida_msml.engine.analysis.decay.search import GreedySearch
from aiida_msml.engine.settings.decay import ImbalanceSettings
from benchmarks.peers import dadapy_python
from benchmarks.planted import write_planted
from benchmarks.session import Session
from tests.engine.test_decay_modes import analysed

EQUAL = ImbalanceSettings(features=3, beam=2, neighbours=15, epochs=25, exhaustive=True, exclude_own_trajectory=False)


@pytest.fixture(autouse=True)
def backend(monkeypatch):
    monkeypatch.setenv("MSML_DADAPY_PYTHON", str(dadapy_python()))


def test_the_greedy_search_is_dadapy_s_own(tmp_path):
    random = np.random.default_rng(0)
    values = np.vstack([random.normal(size=(2, 300)), random.uniform(-np.pi, np.pi, 300)])
    target = (0.3 * values[0] + values[1] + np.sin(values[2]))[None]
    features = Features(values, np.array([0, 0, 2 * np.pi]))
    np.savez(problem := tmp_path / "problem.npz", **vars(features), target=target)
    request = {"problem": problem, "settings": EQUAL.resolved()}
    theirs = Session(tmp_path, None, quick=False).measure("DADApy", "dadapy_search", request, dadapy_python())
    ours = GreedySearch(Neighbourhoods(target, None, EQUAL.neighbours), features, EQUAL).run()
    assert [sorted(fit.columns) for fit in ours] == theirs["sets"]
    assert [fit.dii for fit in ours] == pytest.approx(theirs["diis"], abs=1e-3)
    assert ours[-1].weights == pytest.approx(np.take(theirs["weights"], ours[-1].columns), abs=2e-3)


def test_the_protocol_runs_on_dadapy_and_ranks_alike(tmp_path):
    path = write_planted(tmp_path / "e.h5", (0, 1), atoms=molecule("CO"))
    found = [
        analysed(path, frames=200, principal_components=0, imbalance={**EQUAL.resolved(), "backend": backend})
        .channels[0]
        .targets["gap"]
        for backend in ("msml", "dadapy")
    ]
    assert [mode.motion.name for mode in found[1].significant] == ["O0-C1 stretch"]
    assert found[1].five_steps.searched == pytest.approx(found[0].five_steps.searched, abs=1e-3)


def test_dadapy_trains_the_same_weights_as_a_backend():
    random = np.random.default_rng(1)
    features = Features(random.normal(size=(2, 250)), np.zeros(2))
    space = Neighbourhoods(np.array([[1, 0.3], [0.2, 0]]) @ features.values, None, 15)
    ours, theirs = (GreedySearch(space, features, EQUAL.changed(backend=name)).run()[-1] for name in ("msml", "dadapy"))
    assert theirs.dii == pytest.approx(ours.dii, abs=1e-3) and theirs.weights == pytest.approx(ours.weights, abs=2e-3)
