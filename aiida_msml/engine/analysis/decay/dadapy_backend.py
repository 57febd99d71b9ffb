"""Training the weights with DADApy, the program that the paper used. It needs an older Python, and runs in its own."""

import json
import os
import subprocess
import threading
from functools import cache
from pathlib import Path

import numpy as np

from aiida_msml.engine.analysis.decay.imbalance import Features, Neighbourhoods
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.decay import ImbalanceSettings

PYTHON_VARIABLE = "MSML_DADAPY_PYTHON"
ADVICE = f"where the engine runs, set {PYTHON_VARIABLE} to the Python of an environment with DADApy."

_ONE_AT_A_TIME = threading.Lock()


@cache
def _worker(python: str) -> subprocess.Popen[str]:
    """One serves all fits, since its imports take as long as a fit. It ends when this process does."""
    command = [python, "-I", str(Path(__file__).with_name("dadapy_worker.py"))]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def fit_with_dadapy(
    space: Neighbourhoods, features: Features, start: Floats, settings: ImbalanceSettings
) -> tuple[Floats, float]:
    """The weights and their DII, on all frames."""
    if not (python := os.environ.get(PYTHON_VARIABLE)):
        raise InputError(f"The backend `dadapy` is not set up: {ADVICE}")
    request = {
        "values": features.values.T.tolist(),
        "target": space.target.T.tolist(),
        "periods": features.periods.tolist(),
        "start": start.tolist(),
        "epochs": settings.epochs if len(features) > 1 else 1,  # one weight has nothing to learn
        "neighbours": int(space.k),
        "rate": settings.rate,
    }
    try:
        with _ONE_AT_A_TIME:
            worker = _worker(python)
            assert worker.stdin and worker.stdout
            print(json.dumps(request), file=worker.stdin, flush=True)
            weights, dii = json.loads(worker.stdout.readline())
    except OSError, json.JSONDecodeError:
        raise InputError(
            f"DADApy gave no answer under {python}; the job's error output may say why: {ADVICE}"
        ) from None
    return np.array(weights), dii
