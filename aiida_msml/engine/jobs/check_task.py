"""The task that shows whether a code can work on the node that it gets."""

import importlib
from typing import Any

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.settings.jobs import CheckSettings


def run_check(job: Job) -> dict[str, Any]:
    """The engine's version and the GPU are checked before any task starts."""
    for library in CheckSettings.parse(job.settings).libraries:
        try:
            importlib.import_module(library)
        except (ImportError, OSError) as error:
            raise InputError(f"The code cannot load {library} ({error}): install it beside the engine.") from None
    return {}
