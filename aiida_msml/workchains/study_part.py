"""The base of the workchains that take a whole study's settings."""

from typing import Any

from aiida_msml.engine.settings.study import StudySettings
from aiida_msml.workchains.base import StagedWorkChain
from aiida_msml.workchains.references import define_reference_ports


class StudyPart(StagedWorkChain):
    settings_class = StudySettings
    settings: StudySettings

    @classmethod
    def define(cls, spec: Any) -> None:
        super().define(spec)
        define_reference_ports(spec)
