"""The composite initial set on the Morse toy."""

from dataclasses import replace

import numpy as np
import pytest
from aiida.engine import run_get_node

from aiida_msml.data_types import DatasetData, NormalModesData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.settings.study import StudySettings
from aiida_msml.workchains.builders import staged_builder
from aiida_msml.workchains.composite_set import CompositeSetWorkChain, check_composite_set
from tests.engine.molecules import WATER, WATER_POSITIONS, water_modes

COMPOSITE = {"wigner_points": 10, "path_steps": 3, "displacements": 2, "trajectories": 2, "duration": 4}


def settings(reference=None, max_labels=1000, **composite):
    initial_set = {"composite": {**COMPOSITE, "time_step": 0.1, "snapshot_interval": 1, **composite}}
    learning = {"initial_set": initial_set, "max_labels": max_labels, "trust": {"frames": 4}}
    return StudySettings.parse({"reference": reference or {"method": "morse"}, "learning": learning})


def test_the_set_reaches_the_crossing_point_and_a_resumed_one_labels_nothing_twice(code):
    modes = water_modes()
    builder = staged_builder(CompositeSetWorkChain, code, None)
    builder.update(settings=settings(), modes={"water": NormalModesData.from_record(modes)})
    builder["products"] = {"wide": NormalModesData.from_record(replace(modes, positions=modes.positions * [1, 2, 1]))}
    with pytest.raises(ValueError, match="take 50 labels"):
        run_get_node(CompositeSetWorkChain, **{**builder, "settings": settings(max_labels=40)})
    outputs, node = run_get_node(builder)
    assert node.is_finished_ok, node.exit_message

    counts = {"interpolation": 6, "path_wigner": 12, "wigner": 10, "product_wigner": 10, "direct": 8}
    assert outputs["dataset"].base.attributes.get("reasons") == counts and outputs["failed"].size == 0
    assert settings().learning.initial_set.composite.labels(minima=2) == sum(counts.values())
    [frames] = outputs["dataset"].frames()
    gaps = np.diff(frames.energies)[frames.origins["reason"] == b"interpolation", 0]
    assert gaps.argmin() == 2 and gaps[2] == pytest.approx(0.2, abs=0.01)  # twice the toy's coupling

    earlier = {port: outputs[port] for port in ("dataset", "failed")}
    builder.update(settings=settings(trajectories=0), crossing=outputs["crossings"]["water"], earlier=earlier)
    again, node = run_get_node(builder)
    assert node.is_finished_ok and again["dataset"].uuid == outputs["dataset"].uuid


def test_what_cannot_work_is_refused(code):
    with pytest.raises(InputError, match="take 31 labels"):
        settings(max_labels=30)
    external = {"method": "openmolcas"}
    for study, isomers, cause in (
        (settings(max_labels=60), 2, "take 68 labels"),
        (settings(crossing_state=2), 1, "crossing_state"),
        (settings({"method": "cis"}), 1, "cannot describe a crossing"),
        (settings(external, trajectories=0), 1, "can neither search"),
        (settings(external, path_steps=0), 1, "can neither search"),
    ):
        with pytest.raises(InputError, match=cause):
            check_composite_set(study, WATER, isomers, {})
    crossing = DatasetData.from_frames([Frames.unlabelled(WATER, 1.3 * WATER_POSITIONS, make_origins(1, ""))])
    check_composite_set(settings(external, trajectories=0), WATER, 1, {"crossing": crossing})
    with pytest.raises(InputError, match="other atoms"):
        check_composite_set(settings(), replace(WATER, numbers=(1, 8, 1)), 1, {"crossing": crossing})
