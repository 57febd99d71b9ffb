"""Waiting for what other processes do."""

import time
from contextlib import suppress

import psutil


def until(condition, what, seconds=600, every=0.05):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(every)
    return value


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=5)


def with_children(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]
