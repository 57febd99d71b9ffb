"""The job that turns an ensemble into its kinetics, and the calcfunction that compares two ensembles."""

from aiida import orm
from aiida.engine import CalcJobProcessSpec, calcfunction

from aiida_msml.calculations.base import EngineCalculation
from aiida_msml.calculations.inputs import Inputs
from aiida_msml.data_types import EnsembleData, KineticsData
from aiida_msml.engine.analysis.comparison import compare_kinetics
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


@calcfunction
def compare_ensembles(first: EnsembleData, second: EnsembleData, settings: orm.Dict) -> orm.Dict:
    """`settings` are `KineticsSettings`. It takes seconds for thousands of trajectories, so no workchain calls it."""
    with first.open() as one, second.open() as other:
        return orm.Dict(compare_kinetics(one, other, KineticsSettings.parse(settings.get_dict())))
