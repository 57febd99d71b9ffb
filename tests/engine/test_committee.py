"""A committee's spread as the measure of uncertainty."""

from dataclasses import replace

import numpy as np
import pytest

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.committee import Committee
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.records.ensemble import Outcome
from aiida_msml.engine.records.thresholds import Thresholds
from aiida_msml.engine.sampling.thresholds import thresholds_for
from aiida_msml.engine.sampling.wigner import sample_geometries
from aiida_msml.engine.settings.dynamics import WignerSettings
from aiida_msml.engine.settings.learning import LearningSettings
from aiida_msml.engine.settings.study import StudySettings
from tests.engine.molecules import morse, water_modes

ROOT_TWO = np.sqrt(2)  # two values that differ by d have the sample standard deviation d / sqrt(2)


def off_by(**shifts):
    member = morse()
    exact = member.evaluate

    def evaluate(positions, states):
        found = exact(positions, states)
        present = {name: shift for name, shift in shifts.items() if getattr(found, name) is not None}
        return replace(found, **{name: getattr(found, name) + shift for name, shift in present.items()})

    member.evaluate = evaluate
    return member


@pytest.mark.parametrize("quantity", ["energies", "gradients", "couplings"])
@pytest.mark.parametrize("excess", [0.9, 1.1])
def test_each_spread_stops_a_trajectory_at_its_threshold(run, quantity, excess):
    committee = Committee(morse(), [off_by(**{quantity: excess * ROOT_TWO * 1e-3})])
    settings = {"trajectories": 3, "duration": 1, "stop_factor": 1, "hopping": "fewest-switches"}
    ensemble = run(committee, thresholds=Thresholds([1e-3, 1e-3], 1e-3, 1e-3), **settings)
    assert set(ensemble.endings["outcome"]) == {Outcome.UNCERTAIN_CURRENT if excess > 1 else Outcome.COMPLETED}
    assert len(run.candidates) == (3 if excess > 1 else 0)


def test_thresholds_follow_the_validation_spreads_whatever_the_couplings_signs():
    potential, geometries = morse(), sample_geometries([water_modes()], WignerSettings(), np.arange(8))
    potential.include(["couplings"])
    main = label(potential, geometries, 2)[0]
    signs = np.resize([1, -1], 8)[:, None, None, None]
    other = replace(main, energies=main.energies + np.array([0.1, 0.4]), forces=main.forces - 0.2)
    other = replace(other, couplings=signs * (main.couplings + 1e-3))
    free = LearningSettings.parse({"threshold_floor": 0, "committee": {"force_floor": 0}})
    found = thresholds_for("H2O", 2, [main], [[other]], free)
    assert [*found.values, found.force, found.coupling] == pytest.approx(np.array([0.1, 0.4, 0.2, 1e-3]) / ROOT_TWO)
    assert Thresholds.decode(found.encode()) == found
    floored = thresholds_for("H2O", 2, [main], [[other]], LearningSettings.parse({"committee": {}}))
    assert floored == Thresholds([0.3, 0.3], 1.5, 1.5)


def test_only_exploration_is_hot_and_its_thermostat_follows():
    dynamics = {"temperature": 300, "thermostat": {"temperature": 300}}
    study = StudySettings.parse({"dynamics": dynamics, "learning": {"temperature": 1200}})
    hot = study.exploration(1, 0)
    assert (hot.temperature, hot.thermostat.temperature) == (1200, None)
    assert study.production().temperature == study.trust_ensemble(1).temperature == 300


def test_a_study_learns_the_extras_that_it_labels_and_refuses_dynamics_that_lacks_them():
    reference = {"method": "morse", "extras": ["couplings", "oscillator_strengths"]}
    study = StudySettings.parse({"reference": reference, "learning": {"committee": {"members": 3}}})
    members = study.auxiliary_trainings(1)
    assert study.training.extras == study.reference.extras and {each.extras for each in members} == {("couplings",)}
    assert len({each.network.hidden for each in (study.training, *members)}) == 3
    vectors = {"hopping": "fewest-switches", "fewest_switches": {"couplings": "vectors"}}
    for settings in ({"dynamics": vectors}, {"training": {"extras": ["couplings"]}}):
        with pytest.raises(InputError, match=r"`reference\.extras`"):
            StudySettings.parse(settings)
