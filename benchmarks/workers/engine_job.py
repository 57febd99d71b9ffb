"""Runs one of our jobs as `msml-engine` does, but starts the clock after the imports."""

import importlib
import json
import shutil
import sys
import time
from pathlib import Path

from aiida_msml.engine.jobs.main import main
from aiida_msml.engine.settings.jobs import CHECKPOINT_FOLDER, JOB_FILE, SUMMARY_FILE
from benchmarks.workers.protocol import serve

IMPORTS = {
    "ensemble": ["jobs.dynamics_tasks"],
    "kinetics": ["jobs.kinetics_task"],
    "train": ["jobs.training_tasks", "training.loop"],
    "label": ["jobs.reference_tasks", "potentials.quantum_chemistry.casscf", "potentials.quantum_chemistry.potential"],
}


def _import_libraries(task):
    for module in IMPORTS[task]:
        importlib.import_module(f"aiida_msml.engine.{module}")
    if "numba" in sys.modules:
        from numba.core.registry import cpu_target

        # numba imports much of itself on first use, as torch does for MLatom. This loads none of our kernels.
        cpu_target.target_context.refresh()


def measure(job, runs):
    _import_libraries(job["task"])
    Path(JOB_FILE).write_text(json.dumps(job))
    sys.argv = ["msml-engine", JOB_FILE]
    times = []
    for _ in range(runs):
        shutil.rmtree(CHECKPOINT_FOLDER, ignore_errors=True)  # or a later run would only read the first one's results
        started = time.perf_counter()
        failed = main()
        times.append(time.perf_counter() - started)
        summary = json.loads(Path(SUMMARY_FILE).read_text())
        if failed:
            sys.exit(summary["error"]["message"])
    summary.pop("history", None)
    return {"seconds": times[0], "later_seconds": times[1:], "summary": summary}


if __name__ == "__main__":
    serve(measure)
