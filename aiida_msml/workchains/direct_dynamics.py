"""From a structure to populations on the reference method itself."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from aiida import orm
from aiida.engine import ProcessBuilder

from aiida_msml.calculations.datasets import joined
from aiida_msml.calculations.ensemble import DirectDynamicsCalculation, check_direct_dynamics, common_molecule
from aiida_msml.calculations.inputs import Inputs, in_order
from aiida_msml.calculations.results import state_populations
from aiida_msml.data_types import DatasetData, EnsembleData, InitialConditionsData, NormalModesData
from aiida_msml.data_types.structure import structure_frame
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.base import merge
from aiida_msml.engine.settings.direct_dynamics import DirectDynamicsSettings, DirectEnsembleSettings
from aiida_msml.workchains.base import StagedWorkChain, after_children
from aiida_msml.workchains.builders import attributes_of, staged_builder, with_stated_electrons
from aiida_msml.workchains.given_starts import add_starts, check_starts, define_start_ports, starts_in, starts_to_run
from aiida_msml.workchains.protocols import DEFAULT_PROTOCOL, load_protocol
from aiida_msml.workchains.references import (
    check_reference_inputs,
    define_reference_ports,
    launch_minimum,
    resolve_reference,
)
from aiida_msml.workchains.restarts import Restart
from aiida_msml.workchains.steps import finished_minima, gather_ensemble, split_trajectories


class DirectDynamicsRestart(Restart):
    _process_class = DirectDynamicsCalculation


def launch_direct_dynamics(
    chain: StagedWorkChain,
    name: str,
    settings: DirectEnsembleSettings,
    initial_conditions: InitialConditionsData | None = None,
    **inputs: Any,
) -> None:
    """Split trajectories, perhaps with `guides`, over the labelling jobs. `ctx[name]` lists the parts."""
    inputs["model"] = chain.inputs.get("reference_model")
    for own, start in split_trajectories(settings, initial_conditions, chain.jobs_for("labelling")):
        chain.launch_job(name, DirectDynamicsRestart, "labelling", own, part=True, initial_conditions=start, **inputs)


def gather_snapshots(parts: list[orm.ProcessNode]) -> DatasetData:
    return joined(*(part.outputs.candidates for part in parts))


def _molecule(settings: DirectDynamicsSettings, inputs: Inputs) -> Molecule:
    starts = (structure_frame(node, settings.charge, settings.multiplicity) for node in in_order(inputs["structures"]))
    return common_molecule([start.molecule for start in starts])


class DirectDynamicsWorkChain(StagedWorkChain):
    """The reference method's minimum and normal modes, a Wigner sample, and trajectories on that method.

    With `modes` or `initial_conditions`, the minimum only gives the orbitals that the trajectories start from.
    """

    stages = ("labelling",)
    settings_class = DirectDynamicsSettings

    @classmethod
    def define(cls, spec: Any) -> None:
        super().define(spec)
        define_reference_ports(spec)
        spec.input_namespace("structures", valid_type=orm.StructureData, help="The starting isomers.")
        define_start_ports(spec)
        spec.outline(cls.find_minima, cls.run_ensemble, cls.analyse)
        spec.output_namespace("modes", valid_type=NormalModesData)
        spec.output("ensemble", valid_type=EnsembleData)
        spec.output("populations", valid_type=orm.ArrayData)
        spec.output("candidates", valid_type=DatasetData, help="Snapshots of the trajectories, without labels.")

    @classmethod
    def check(cls, settings: DirectDynamicsSettings, inputs: Inputs) -> None:
        molecule = _molecule(settings, inputs)
        own = settings.ensemble()
        if starts_in(inputs):
            own, started = check_starts(own, inputs, settings.charge, settings.multiplicity)
            if started.numbers != molecule.numbers:
                raise InputError("The starts differ from the structure in their atoms: give them in the same order.")
        check_direct_dynamics(own, molecule, inputs.get("reference_model"))
        check_reference_inputs(settings.reference, molecule, inputs)

    @classmethod
    def get_builder_from_protocol(
        cls,
        code: orm.AbstractCode,
        structures: orm.StructureData | Sequence[orm.StructureData],
        protocol: str = DEFAULT_PROTOCOL,
        overrides: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        folder: Path = Path(),
        modes: NormalModesData | Sequence[NormalModesData] | None = None,
        initial_conditions: InitialConditionsData | None = None,
    ) -> ProcessBuilder:
        """`overrides` changes the protocol's `dynamics`, and has the method under `reference`."""
        builder = staged_builder(cls, code, options, structures)
        recipe = load_protocol(protocol).get("dynamics", {})
        recipe.pop("trajectories", None)  # that many are affordable only on a model
        given = add_starts(builder, modes, initial_conditions, overrides or {})
        chosen = with_stated_electrons(merge(recipe, given), attributes_of(builder["structures"]))
        settings = DirectDynamicsSettings.parse(chosen)
        reference, own_inputs = resolve_reference(settings.reference, folder)
        builder.update(own_inputs, settings=settings.model_copy(update={"reference": reference}))
        cls.check_inputs(builder)
        reference.check_thoroughly(_molecule(settings, builder))
        return builder

    def find_minima(self) -> None:
        self.report(f"Finding the minimum and normal modes at {self.settings.reference.level}.")
        for start in in_order(self.inputs.structures):
            launch_minimum(self, "minimum", self.settings.minimum(), structure=start)

    @after_children
    def run_ensemble(self) -> None:
        minima = finished_minima(self)
        modes = {isomer: outputs.modes for isomer, outputs in minima.items()}
        starts = starts_to_run(self.inputs, self.settings.trajectories) or {"modes": modes}
        self.out("modes", starts.get("modes", modes))
        self.report(f"Running {self.settings.trajectories} direct trajectories of {self.settings.steps} steps.")
        guides = joined(*(outputs.dataset for outputs in minima.values()))
        launch_direct_dynamics(self, "ensemble", self.settings.ensemble(), guides=guides, **starts)

    @after_children
    def analyse(self) -> None:
        for part in self.ctx.ensemble:
            for reason, count in part.outputs.summary["failures"].items():
                self.report(f"{count} failed calculations ended their trajectories: {reason}.")
        ensemble = gather_ensemble(self.ctx.ensemble)
        self.out("ensemble", ensemble)
        self.out("populations", state_populations(ensemble))
        self.out("candidates", gather_snapshots(self.ctx.ensemble))
