from pathlib import Path

import numpy as np
import pytest
from aiida import orm

from aiida_msml.engine.potentials.morse import MorsePotential
from aiida_msml.engine.records.ensemble import Outcome


def assignments(**settings):
    return [word for name, value in settings.items() for word in ("--set", f"{name.replace('__', '.')}={value}")]


def report_on(msml, result, folder):
    return Path(msml("report", result["pk"], "-o", folder / "dynamics.html")["report"]).read_text()


def test_direct_dynamics_gives_an_ensemble_and_its_snapshots(msml, folder):
    settings = assignments(
        reference__method="morse", hopping="fewest-switches", trajectories=3, time_step=0.1, duration=11
    )
    result = msml("dynamics", "--direct", "--structure", folder / "water.xyz", *settings)
    [snapshots] = orm.load_node(result["snapshots"]).frames()
    assert snapshots.origins[["trajectory", "step", "reason"]].tolist() == [
        (trajectory, step, b"direct") for trajectory in range(3) for step in (50, 100)
    ]
    node = orm.load_node(result["uuid"])
    assert node.creator.outputs.summary["couplings"] == "vectors"
    with node.open() as ensemble:
        exact = MorsePotential(ensemble.molecule, 2, 0.1).evaluate_states(snapshots.positions, [])
        np.testing.assert_allclose(ensemble.energies[:, 50::50].reshape(6, 2), exact.energies, atol=1e-4)
    refusal = msml("dynamics", "--continue", result["pk"], "--set", "duration=20", succeeds=False)
    assert "lacks the state" in refusal["error"]
    assert "Direct dynamics at Morse" in report_on(msml, result, folder)


def test_a_studys_ensemble_runs_on(msml, result, folder):
    longer = msml("dynamics", "--continue", result["uuid"], "--set", "duration=30")
    assert "H2O" in report_on(msml, longer, folder)
    with orm.load_node(result["uuid"]).outputs.ensemble.open() as short, orm.load_node(longer["uuid"]).open() as long:
        assert (len(long), long.steps) == (len(short), 120)
        np.testing.assert_array_equal(long.energies[:, :101], short.energies[:])
        running = short.endings["outcome"] == Outcome.COMPLETED
        assert (long.endings["step"][running] > 100).all() and (long.endings[~running] == short.endings[~running]).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (assignments(duration=25), "longer total time"),
        (assignments(duration=40, time_step=0.1), "leave `time_step` as it was"),
        (["--direct"], "exactly one"),
        (["--protocol", "fast"], "leave out"),
    ],
)
def test_a_continuation_that_would_be_another_ensemble_is_refused(msml, result, arguments, cause):
    assert cause in msml("dynamics", "--continue", result["uuid"], *arguments, succeeds=False)["error"]


def test_coupling_vectors_that_a_model_lacks_are_refused(msml, result, folder):
    settings = assignments(hopping="fewest-switches", fewest_switches__couplings="vectors")
    refusal = msml("dynamics", result["uuid"], "--structure", folder / "water.xyz", *settings, succeeds=False)
    assert "no coupling vectors" in refusal["error"]
