"""The job that tries out a code."""

from typing import Any

from aiida_msml.calculations.base import EngineCalculation
from aiida_msml.engine.settings.jobs import CheckSettings


class CheckCalculation(EngineCalculation):
    """Fails unless the node that it runs on has this version of the engine, its libraries, and the device."""

    task = "check"
    settings_class = CheckSettings

    @classmethod
    def define(cls, spec: Any) -> None:
        super().define(spec)
        spec.inputs["metadata"]["disable_cache"].default = True
