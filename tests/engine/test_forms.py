from dataclasses import replace

import numpy as np
import pytest

from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.forms import CONICAL_FORM, with_best_form


def chain(atoms, gap=1.0):
    positions = np.arange(atoms)[:, None] * [1.4, 0, 0] + np.arange(4)[:, None, None]
    frames = Frames.unlabelled(Molecule([6] * atoms), positions, make_origins(4, "test"))
    return replace(frames, energies=np.tile([0, gap], (4, 1)), forces=np.zeros((4, 2, atoms, 3)))


@pytest.mark.parametrize(
    ("training", "dataset", "form"),
    [
        ({}, [chain(24)], ("inverse-distance", "diabatic")),
        ({"network": {"hidden": [8]}, "descriptor": None}, [chain(3)], ("inverse-distance", "diabatic")),
        ({}, [chain(25)], ("ani", "multi-state")),
        ({}, [chain(3), chain(4)], ("ani", "multi-state")),
        ({}, [chain(3, gap=-1.0)], ("ani", "multi-state")),
        ({"network": {"kind": "multi-state"}}, [chain(3)], ("ani", "multi-state")),
        ({"descriptor": {"radial_cutoff": 7}}, [chain(3)], ("ani", "multi-state")),
        ({"descriptor": {"kind": "inverse-distance"}}, [chain(3)], ("inverse-distance", "multi-output")),
    ],
)
def test_a_study_gets_true_cones_where_they_can_be_had_and_nothing_else_is_asked_for(training, dataset, form):
    settings = TrainingSettings.parse(with_best_form(training, dataset))
    assert (settings.descriptor.kind, settings.network.kind) == form


def test_only_odd_atoms_that_the_user_did_not_name_are_given_up():
    conical = TrainingSettings.parse(CONICAL_FORM)
    assert conical.without_forced_cones() == conical.changed(network={"odd_atoms": []}) != conical
    for kept in (conical.changed(network={"odd_atoms": [1]}), TrainingSettings()):
        assert kept.without_forced_cones() == kept
