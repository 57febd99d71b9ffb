"""From an ensemble to its kinetics and its decay modes."""

from collections.abc import Mapping
from typing import Any

from aiida import orm
from aiida.engine import ProcessBuilder

from aiida_msml.calculations.inputs import Inputs
from aiida_msml.calculations.kinetics import check_kinetics
from aiida_msml.data_types import DecayModesData, EnsembleData, KineticsData
from aiida_msml.engine.settings.analysis import AnalysisSettings
from aiida_msml.engine.settings.base import merge
from aiida_msml.workchains.base import StagedWorkChain, after_children
from aiida_msml.workchains.builders import staged_builder
from aiida_msml.workchains.decay_modes import DecayModesWorkChain
from aiida_msml.workchains.protocols import DEFAULT_PROTOCOL, load_protocol
from aiida_msml.workchains.restarts import KineticsRestart


class AnalysisWorkChain(StagedWorkChain):
    """Its jobs run where trajectories do."""

    stages = ("dynamics",)
    settings_class = AnalysisSettings

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        spec.input("ensemble", valid_type=EnsembleData)
        spec.outline(cls.analyse, cls.results)
        spec.output("kinetics", valid_type=KineticsData)
        spec.output("decay_modes", valid_type=DecayModesData, required=False)

    @classmethod
    def check(cls, settings: AnalysisSettings, inputs: Inputs) -> None:
        check_kinetics(settings.kinetics, inputs["ensemble"])

    @classmethod
    def get_builder_from_protocol(
        cls,
        code: orm.AbstractCode,
        ensemble: EnsembleData,
        protocol: str = DEFAULT_PROTOCOL,
        overrides: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> ProcessBuilder:
        """`overrides` changes the protocol's `analysis`. `options` are the jobs' `metadata.options`."""
        builder = staged_builder(cls, code, options)
        builder.update(ensemble=ensemble, settings=merge(load_protocol(protocol).get("analysis", {}), overrides or {}))
        cls.check_inputs(builder)
        return builder

    def analyse(self) -> None:
        ensemble, settings = self.inputs.ensemble, self.settings
        self.launch_job("kinetics", KineticsRestart, "dynamics", settings.kinetics, ensemble=ensemble)
        if settings.decay_modes.enabled:
            self.launch_workchain("decay_modes", DecayModesWorkChain, ensemble=ensemble, settings=settings.decay_modes)

    @after_children
    def results(self) -> None:
        self.out_many({port: self.ctx[port].outputs[port] for port in ("kinetics", "decay_modes") if port in self.ctx})
