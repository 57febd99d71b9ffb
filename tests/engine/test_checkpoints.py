"""Work that is stopped and resumed gives what unbroken work gives."""

import json
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.errors import OutOfTimeError, TerminatedError
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.records.frames import Frames, make_origins, read_dataset, write_dataset
from aiida_msml.engine.sampling.wigner import sample_geometries
from aiida_msml.engine.settings.dynamics import WignerSettings
from aiida_msml.engine.settings.jobs import CHECKPOINT_FOLDER, SAVED_FILE
from aiida_msml.engine.settings.quantum_chemistry import CasscfSettings
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.learning_curve import cross_validated_error
from aiida_msml.engine.training.loop import fit
from tests.engine.molecules import morse, water_modes
from tests.waiting import until

ENGINE = Path(sys.executable).with_name("msml-engine")
SMALL = {"network": {"hidden": [8, 8]}, "batch_size": 8}


@pytest.fixture(scope="module")
def frames():
    return label(morse(2), sample_geometries([water_modes()], WignerSettings(), np.arange(30)), 2)[0]


def in_pieces(work, folder):
    """Run `work(checkpoints)` as jobs that each have time for one step, and count those."""
    for jobs in range(1, 1000):
        with suppress(OutOfTimeError):
            return work(Checkpoints(folder, seconds_left=-1)), jobs


@given(st.lists(st.integers(0, 50), min_size=1, max_size=5), st.floats(0, 1), st.binary(max_size=30))
def test_a_torn_journal_keeps_its_whole_entries_and_takes_more(tmp_path_factory, lengths, share, rubbish):
    folder = tmp_path_factory.mktemp("journal")
    journal, ends = Checkpoints(folder), []
    for length in lengths:
        journal.append("j", {"values": np.arange(length)})
        ends.append((folder / "j").stat().st_size)
    cut = int(share * ends[-1])
    whole = (folder / "j").read_bytes()
    (folder / "j").write_bytes(torn := whole[:cut] + rubbish)
    kept = [length for length, end in zip(lengths, ends, strict=True) if torn[:end] == whole[:end]]
    assert [len(entry["values"]) for entry in journal.replay("j")] == kept
    journal.append("j", {"values": np.arange(99)})
    assert [len(entry["values"]) for entry in journal.replay("j")] == [*kept, 99]


@pytest.mark.parametrize(
    "recipe",
    [{"steps": 18}, {"steps": 45, "optimiser": {"kind": "adamw", "schedule": "plateau", "patience": 1, "rate": 0.1}}],
)
def test_resumed_training_equals_uninterrupted_training(frames, tmp_path, recipe):
    settings = TrainingSettings.parse({**SMALL, **recipe})
    whole = fit([frames], settings, Runtime())
    resumed, jobs = in_pieces(lambda saved: fit([frames], settings, Runtime(checkpoints=saved)), tmp_path)
    assert jobs == whole.steps == resumed.steps and resumed.history == whole.history
    assert len({check["rate"] for check in whole.history}) > 1
    for ours, theirs in zip(resumed.model.layers, whole.model.layers, strict=True):
        assert all(np.array_equal(*pair) for pair in zip(ours, theirs, strict=True))


def test_a_resumed_cross_validation_keeps_its_folds(frames, tmp_path):
    settings = TrainingSettings.parse({**SMALL, "steps": 5})
    resumed, jobs = in_pieces(
        lambda saved: cross_validated_error(frames, settings, Runtime(checkpoints=saved)), tmp_path
    )
    assert jobs == 6 and resumed == cross_validated_error(frames, settings, Runtime())


def test_resumed_labels_equal_uninterrupted_ones_and_none_is_computed_twice(tmp_path):
    positions = np.array([[0, 0, 0], [0.6, 0.76, 0], [0.6, -0.76, 0]]) * np.linspace(1, 1.2, 4)[:, None, None]
    frames = Frames.unlabelled(water_modes().molecule, positions, make_origins(4, ""))
    reference = CasscfSettings.parse({"basis": "sto-3g", "active_space": {"indices": [4, 5]}})

    def labels(checkpoints):
        with closing(reference.build(frames.molecule, Runtime(checkpoints=checkpoints))) as method:
            return label(method, frames, 2)[0]

    whole, (resumed, jobs) = labels(Checkpoints()), in_pieces(labels, tmp_path)
    assert len(whole) == 4 and jobs == 6  # one to choose the active space, one a label, and one to finish
    assert all(np.array_equal(values, whole.arrays()[name]) for name, values in resumed.arrays().items())


def test_a_cancelled_job_says_so_and_not_that_its_time_ran_out(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.offer("state", lambda: pytest.fail("nothing is due yet"))
    checkpoints.terminate()
    with pytest.raises(TerminatedError):
        checkpoints.offer("state", lambda: {"step": np.array(7)})
    assert checkpoints.load("state")["step"] == 7


def test_the_engine_survives_sigkill_a_double_start_and_foreign_checkpoints(tmp_path):
    positions = np.array([[0, 0, 0], [0.6, 0.76, 0], [0.6, -0.76, 0]]) * np.linspace(1, 1.1, 12)[:, None, None]
    write_dataset(tmp_path / "in.h5", [Frames.unlabelled(water_modes().molecule, positions, make_origins(12, ""))])

    def start(basis, states=2):
        settings = {"reference": {"method": "cis", "basis": basis, "states": states}}
        job = {"task": "label", "settings": settings, "files": {"geometries": ["in.h5"]}}
        if not (path := tmp_path / f"{basis}.json").exists():
            path.write_text(json.dumps(job))
        return subprocess.Popen([ENGINE, path])

    def recalled():
        return json.loads((tmp_path / "summary.json").read_text())["recalled"]

    first = start("sto-3g")
    until((tmp_path / SAVED_FILE).exists, "a label", every=0.002)
    first.send_signal(signal.SIGKILL)
    twins = [start("sto-3g"), start("sto-3g")]
    assert [twin.wait() for twin in twins] == [0, 0] and first.wait() < 0
    [small] = read_dataset(tmp_path / "dataset.h5")
    [journal] = (tmp_path / CHECKPOINT_FOLDER).glob("*/*")
    assert len(small) == recalled() == len(Checkpoints(journal.parent).replay(journal.name)) == 12
    assert start("3-21g", states=1).wait() == 0 and recalled() == 0
    assert (read_dataset(tmp_path / "dataset.h5")[0].energies[:, 0] < small.energies[:, 0] - 1).all()
