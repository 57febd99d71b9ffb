"""Runs a batch of calls as a job's script does, without AiiDA."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from aiida_msml.engine.external.batch import CALLS_FILE, RESULTS_FILE, SCRIPT
from aiida_msml.engine.records.frames import Frames, make_origins
from tests.services import require

SPRINGS = Path(__file__).with_name("springs.py")
PYTHON = [sys.executable, "-S", str(SPRINGS)]


def pymolcas():
    require(path := shutil.which("pymolcas"), "OpenMolcas is not installed: there is no `pymolcas` on the PATH")
    return path


def frames_of(molecule, *positions):
    return Frames.unlabelled(molecule, np.array(positions), make_origins(len(positions), "test", step=7))


def run_script(folder, batch, program, cores=1, seconds=0):
    folder.mkdir(exist_ok=True)
    batch.write(folder / CALLS_FILE)
    limits = map(str, (cores, 0, seconds))
    command = ["bash", SCRIPT, f"checkpoint/{batch.fingerprint()}", *limits, *program, *batch.arguments]
    return subprocess.run(command, cwd=folder, capture_output=True).returncode


def run_batch(folder, batch, program, cores=1):
    assert run_script(folder, batch, program, cores) == 0
    return batch.read(folder / RESULTS_FILE, batch.fingerprint())
