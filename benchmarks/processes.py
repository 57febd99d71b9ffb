"""Starts the processes of a run, one at a time and with a set number of threads."""

import os
import subprocess
import time
from pathlib import Path

from aiida_msml.engine.threads import thread_environment

ROOT = Path(__file__).resolve().parent.parent
ERROR_LINES = 15


class Skipped(Exception):
    """Something that a measurement needs is not on this machine."""


class Failed(Exception):
    """A measurement went wrong."""


def reference_data():
    return Path(os.environ.get("MSML_REFERENCE_DATA") or ROOT.parent / "shared" / "data").resolve()


def run(command, folder, threads=1, **variables):
    """Give the process's whole wall time, and its standard output."""
    command = [str(part) for part in command]
    environment = {
        **os.environ,
        **thread_environment(threads),
        **{name: str(value) for name, value in variables.items()},
    }
    started = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    seconds = time.perf_counter() - started
    if done.returncode:
        last_lines = [line for text in (done.stdout, done.stderr) for line in text.splitlines()[-ERROR_LINES:]]
        raise Failed("\n".join([f"`{' '.join(command)}` ended with status {done.returncode}", *last_lines]))
    return seconds, done.stdout
