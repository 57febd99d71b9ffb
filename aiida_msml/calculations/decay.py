"""The steps of the search for decay modes. Each takes the `findings` so far, and gives them with its own."""

from aiida import orm
from aiida.engine import CalcJobProcessSpec, calcfunction

from aiida_msml.calculations.base import EngineCalculation
from aiida_msml.calculations.inputs import Inputs
from aiida_msml.data_types import DecayModesData, DecaySampleData, EnsembleData
from aiida_msml.engine.analysis.decay.channels import find_channels
from aiida_msml.engine.analysis.decay.hotspots import add_hotspots
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.decay import step_before
from aiida_msml.engine.settings.decay import DecayModesSettings


@calcfunction
def choose_channels(ensemble: EnsembleData, settings: orm.Dict) -> DecayModesData:
    with ensemble.open() as trajectories:
        findings = find_channels(trajectories, DecayModesSettings.parse(settings.get_dict()))
    return DecayModesData.from_bytes(findings.encode())


@calcfunction
def find_hotspots(findings: DecayModesData, sample: DecaySampleData, settings: orm.Dict) -> DecayModesData:
    """Step 2."""
    add_hotspots(found := findings.read(), sample.read(), DecayModesSettings.parse(settings.get_dict()))
    return DecayModesData.from_bytes(found.encode())


class DecayStepCalculation(EngineCalculation):
    settings_class = DecayModesSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input("findings", valid_type=DecayModesData, help="Those of the step before.")
        spec.output("findings", valid_type=DecayModesData)

    @classmethod
    def check(cls, settings: DecayModesSettings, inputs: Inputs) -> None:
        if (given := inputs["findings"].base.attributes.get("step")) != (needed := step_before(cls.task)):
            raise InputError(f"The step `{cls.task}` follows `{needed}`, not `{given}`: give that step's findings.")


class CoulombMatrixCalculation(DecayStepCalculation):
    """Step 1: the Coulomb matrix's distribution in each state."""

    task = "coulomb_matrix"

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input("ensemble", valid_type=EnsembleData)
        spec.output("sample", valid_type=DecaySampleData)


class DecaySearchCalculation(DecayStepCalculation):
    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input("sample", valid_type=DecaySampleData)


class DecayPairsCalculation(DecaySearchCalculation):
    """Step 3: the hotspots that say most about each target."""

    task = "decay_pairs"


class DecayCoordinatesCalculation(DecaySearchCalculation):
    """Step 4: the internal coordinates that say most about those hotspots."""

    task = "decay_coordinates"


class DecayRankingCalculation(DecaySearchCalculation):
    """Step 5: the ranking with its tests, the direct search and the principal components."""

    task = "decay_ranking"
