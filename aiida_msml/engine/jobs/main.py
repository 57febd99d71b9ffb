"""`msml-engine job.json`: run one job in the folder of that file, and write its summary there."""

import argparse
import fcntl
import json
import os
import pkgutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiida_msml import __version__
from aiida_msml.engine.jobs.environment import describe_environment
from aiida_msml.engine.threads import thread_environment

GRACE_SECONDS = 25
TASKS = {
    "check": "check_task:run_check",
    "label": "reference_tasks:run_label",
    "minimum": "reference_tasks:run_minimum",
    "path": "path_tasks:run_path",
    "train": "training_tasks:run_train",
    "learning_curve": "training_tasks:run_learning_curve",
    "ensemble": "dynamics_tasks:run_dynamics",
    "direct_dynamics": "dynamics_tasks:run_direct_dynamics",
    "kinetics": "kinetics_task:run_kinetics",
    "coulomb_matrix": "decay_tasks:run_coulomb_matrix",
    **dict.fromkeys(("decay_pairs", "decay_coordinates", "decay_ranking"), "decay_tasks:run_search"),
    "broaden": "dynamics_tasks:run_broaden",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("job", type=Path)
    path: Path = parser.parse_args().job
    started = time.perf_counter()
    with path.open("r+", encoding="utf-8") as file:
        # A daemon that dies as it submits a job submits it again, into the same folder. Some file systems lack locks.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        return _run(json.load(file), path.parent, started)


def _stop_gently_on_sigterm(ask_to_stop: Callable[[], None]) -> None:
    def handle(*_: Any) -> None:
        ask_to_stop()
        signal.alarm(GRACE_SECONDS)  # ends work that does not come to a checkpoint

    signal.signal(signal.SIGTERM, handle)


def _run(request: dict[str, Any], folder: Path, started: float) -> int:
    # Libraries read these once, so they are set before any is imported.
    os.environ.update(thread_environment(request.get("cores", 1)))
    if request.get("memory_mb"):
        os.environ["PYSCF_MAX_MEMORY"] = str(request["memory_mb"])

    from aiida_msml.engine.devices import check_device
    from aiida_msml.engine.errors import CalculationError, InputError
    from aiida_msml.engine.jobs.job import Job, digest
    from aiida_msml.engine.records.hdf5 import FORMAT_VERSION
    from aiida_msml.engine.settings.jobs import SUMMARY_FILE, JobDescription

    summary: dict[str, Any] = {"format_version": FORMAT_VERSION}
    try:
        if (wanted := request.get("engine_version", __version__)) != __version__:
            raise InputError(f"This job needs aiida-msml {wanted}, but its code runs {__version__}: install it there.")
        description = JobDescription.parse(request)
        job = Job(description, folder, time.perf_counter() - started)
        _stop_gently_on_sigterm(job.checkpoints.terminate)
        check_device(description.device)  # also if the task has no use for it: a GPU that was promised must be there
        summary.update(pkgutil.resolve_name(f"aiida_msml.engine.jobs.{TASKS[description.task]}")(job))
        summary["environment"] = describe_environment(description.cores, description.device)
        summary["checksums"] = {name: digest(folder / name) for name in description.outputs if (folder / name).exists()}
    except (InputError, CalculationError) as error:
        summary["error"] = {"kind": type(error).__name__, "message": str(error)}
    except MemoryError as error:
        summary["error"] = {"kind": "MemoryError", "message": str(error) or "An allocation failed."}
    summary["seconds"] = time.perf_counter() - started
    (folder / SUMMARY_FILE).write_text(json.dumps(summary, allow_nan=False))
    return 1 if "error" in summary else 0
