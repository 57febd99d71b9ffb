"""A user's command as the reference method, and the script that calls it."""

import numpy as np
import pytest

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.external.batch import OUT_OF_TIME, REPORT_FILE, RESULTS_FILE, DamagedResultsError
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.external import CommandSettings
from tests.engine import springs
from tests.engine.programs import PYTHON, frames_of, run_batch, run_script

DEUTERIDE = Molecule((9, 1), masses=(19.0, 2.014))


def batch_of(*lengths, **settings):
    reference = CommandSettings(**{"level_of_theory": "springs", "multireference": False, **settings})
    frames = frames_of(DEUTERIDE, *([[0, 0, 1 / 3], [length, 0, 1 / 3]] for length in lengths))
    return reference.batch({}, [frames], [], False)


def reasons(outcome):
    return [reason for block in outcome.failed for reason in block.failure_reasons()]


def test_only_right_answers_become_labels(tmp_path):
    faults = {
        "3": "crashed",
        "96": "not converged",
        "skip": "missing frame",
        "move": "missing frame",
        "atoms": "other atoms",
        "one": "wrong number of states",
        "nan": "not finite",
        "swap": "states out of order",
    }
    lengths = 1 + 0.02 * np.arange(len(faults))
    arguments = [f"{fault}:{length:.2f}" for fault, length in zip(faults, lengths, strict=True)]
    outcome = run_batch(tmp_path / "a job's folder", batch_of(*lengths, 0.9, arguments=arguments), PYTHON, cores=2)
    assert reasons(outcome) == list(faults.values())
    assert outcome.failed[0].failures[0] == b"crashed: exit status 3, no luck"
    [good] = outcome.labelled
    assert (good.molecule, good.level, good.single_reference) == (DEUTERIDE, "springs", True)
    assert good.positions[0, 0, 2] == 1 / 3 and good.origins["step"] == 7
    assert good.forces[0, :, 1, 0] == pytest.approx(springs.STIFFNESS * (np.array(springs.LENGTHS) - 0.9))


def test_a_frame_that_is_left_out_shifts_no_other(tmp_path):
    outcome = run_batch(tmp_path, batch_of(0.9, 1.1, 1.4, arguments=["skip:0.90"], frames_per_call=5), PYTHON)
    assert reasons(outcome) == ["missing frame"]
    assert outcome.labelled[0].energies[:, 0] == pytest.approx([0, 0.9])


def test_missing_extras_fail_the_label(tmp_path):
    assert reasons(run_batch(tmp_path, batch_of(1.0, extras=["couplings"]), PYTHON)) == ["not finite"]


def test_a_program_that_does_not_start_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"did not start.*No such file"):
        run_batch(tmp_path, batch_of(1.0), [str(tmp_path / "lost")])


def test_only_whole_checkpoints_of_the_same_work_are_recalled(tmp_path):
    def recalled(batch):
        assert len(run_batch(tmp_path, batch, PYTHON).labelled[0]) == 3
        return int((tmp_path / REPORT_FILE).read_text().split()[1])

    batch = batch_of(0.9, 1.0, 1.1)
    assert recalled(batch) == 0
    for path in (tmp_path / RESULTS_FILE, tmp_path / "checkpoint" / batch.fingerprint() / "1.tgz"):
        path.write_bytes(path.read_bytes()[: 1700 if path.suffix == ".tar" else -4])
    with pytest.raises(DamagedResultsError):
        batch.read(tmp_path / RESULTS_FILE, batch.fingerprint())
    assert recalled(batch) == 2
    assert recalled(batch_of(0.9, 1.0, 1.2)) == 0


def test_the_script_stops_in_time_and_goes_on(tmp_path):
    batch, slow = batch_of(0.9, 1.0), ["bash", "-c", 'sleep 4; exec "$@"', "slow", *PYTHON]
    assert run_script(tmp_path, batch, slow, seconds=3) == OUT_OF_TIME
    assert (tmp_path / "saved").exists()
    assert len(run_batch(tmp_path, batch, PYTHON).labelled[0]) == 2
    assert (tmp_path / REPORT_FILE).read_text().split()[1] == "1"
