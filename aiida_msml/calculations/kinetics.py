"""The job that turns an ensemble into its kinetics."""

from aiida.engine import CalcJobProcessSpec

from aiida_msml.calculations.base import EngineCalculation
from aiida_msml.calculations.inputs import Inputs
from aiida_msml.data_types import EnsembleData, KineticsData
from aiida_msml.engine.settings.kinetics import KineticsSettings


def check_kinetics(settings: KineticsSettings, ensemble: EnsembleData) -> None:
    with ensemble.open() as trajectories:
        settings.check(trajectories.molecule, trajectories.n_states)


class KineticsCalculation(EngineCalculation):
    """Populations, lifetimes, products, hop geometries and the absorption spectrum, for each starting isomer."""

    task = "kinetics"
    settings_class = KineticsSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input("ensemble", valid_type=EnsembleData)
        spec.output("kinetics", valid_type=KineticsData)

    @classmethod
    def check(cls, settings: KineticsSettings, inputs: Inputs) -> None:
        check_kinetics(settings, inputs["ensemble"])
