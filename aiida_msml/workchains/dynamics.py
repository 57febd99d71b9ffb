"""From a model and a structure to populations."""

from collections.abc import Mapping, Sequence
from typing import Any

from aiida import orm
from aiida.engine import ProcessBuilder, if_

from aiida_msml.calculations.ensemble import (
    EnsembleCalculation,
    check_dynamics,
    check_same_models,
    common_molecule,
    define_uncertainty_ports,
    jobs_of,
    models_in,
    models_of,
)
from aiida_msml.calculations.inputs import Inputs, in_order
from aiida_msml.calculations.results import state_populations
from aiida_msml.data_types import EnsembleData, InitialConditionsData, ModelData, NormalModesData
from aiida_msml.data_types.structure import structure_frame
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.base import merge
from aiida_msml.engine.settings.dynamics import DynamicsSettings, EnsembleSettings, ModelDynamicsSettings
from aiida_msml.engine.settings.jobs import MinimumSettings
from aiida_msml.workchains.base import StagedWorkChain, after_children
from aiida_msml.workchains.builders import attributes_of, staged_builder, with_stated_electrons
from aiida_msml.workchains.given_starts import add_starts, check_starts, define_start_ports, starts_in, starts_to_run
from aiida_msml.workchains.lookup import loop_that_gave, outputs_of
from aiida_msml.workchains.protocols import DEFAULT_PROTOCOL, load_protocol
from aiida_msml.workchains.restarts import EnsembleRestart, MinimumRestart
from aiida_msml.workchains.steps import as_reference, finished_minima, gather_ensemble, launch_ensemble


def _molecule(settings: ModelDynamicsSettings, inputs: Inputs) -> Molecule:
    def built(charge: int, multiplicity: int) -> Molecule:
        structures = in_order(inputs["structures"])
        return common_molecule([structure_frame(node, charge, multiplicity).molecule for node in structures])

    if starts_in(inputs):
        return check_starts(settings.ensemble(), inputs, settings.charge, settings.multiplicity)[1]
    known = inputs["model"].card.system_for(built(0, 1))
    charge, multiplicity = (known.charge, known.multiplicity) if known else (0, 1)
    return built(charge if settings.charge is None else settings.charge, settings.multiplicity or multiplicity)


def _shared_settings(earlier: EnsembleData) -> dict[str, Any]:
    """Those of an ensemble's first job, for all its trajectories."""
    stored = jobs_of(earlier)[0].inputs.settings.get_dict()
    shared = {name: value for name, value in stored.items() if name in DynamicsSettings.model_fields}
    return {**shared, "trajectories": earlier.base.attributes.get("trajectories")}


def _continuations(earlier: EnsembleData, duration: float) -> list[tuple[EnsembleSettings, dict[str, Any]]]:
    """The settings and other inputs of one job for each that ran a part of the ensemble."""
    return [
        (
            EnsembleSettings.parse({**job.inputs.settings.get_dict(), "duration": duration}),
            {**models_of(job), "earlier": job.outputs.ensemble},
        )
        for job in jobs_of(earlier)
    ]


class DynamicsWorkChain(StagedWorkChain):
    """The model's own minimum and normal modes, a Wigner sample, and an ensemble.

    In place of `structures`, it takes the `modes`, the `initial_conditions`, or an `earlier` ensemble to continue.
    """

    stages = ("dynamics",)
    settings_class = ModelDynamicsSettings

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        spec.input_namespace("structures", valid_type=orm.StructureData, required=False, help="The starting isomers.")
        define_start_ports(spec)
        spec.input("earlier", valid_type=EnsembleData, required=False, help="In place of `structures`: continue this.")
        spec.input("model", valid_type=ModelData)
        define_uncertainty_ports(spec)
        start = if_(cls.has_starts)(cls.run_given).else_(cls.find_minima, cls.run_ensemble)
        spec.outline(if_(cls.continues)(cls.run_on).else_(start), cls.analyse)
        spec.output_namespace("modes", valid_type=NormalModesData, required=False)
        spec.output("ensemble", valid_type=EnsembleData)
        spec.output("populations", valid_type=orm.ArrayData)

    @classmethod
    def check(cls, settings: ModelDynamicsSettings, inputs: Inputs) -> None:
        starts = starts_in(inputs)
        if bool(inputs.get("structures")) + len(starts) + ("earlier" in inputs) != 1:
            raise InputError(
                "Dynamics starts from `structures`, `modes` or `initial_conditions`, or continues an `earlier` "
                "ensemble: give exactly one."
            )
        if starts:
            own, _ = check_starts(settings.ensemble(), inputs, settings.charge, settings.multiplicity)
            EnsembleCalculation.check(own, {**starts, **models_in(inputs)})
            return
        if "earlier" not in inputs:
            check_dynamics(settings.ensemble(), molecule := _molecule(settings, inputs), inputs)
            for node in in_order(inputs["structures"]):
                start = structure_frame(node, molecule.charge, molecule.multiplicity)
                inputs["model"].card.check_bonds(molecule, start.positions)
            return
        earlier = inputs["earlier"]
        settings.check_continues(ModelDynamicsSettings.parse(_shared_settings(earlier)))
        check_same_models(jobs_of(earlier)[0], inputs)
        for own, job_inputs in _continuations(earlier, settings.duration):
            EnsembleCalculation.check(own, job_inputs)

    @classmethod
    def get_builder_from_protocol(
        cls,
        code: orm.AbstractCode,
        model: ModelData,
        structures: orm.StructureData | Sequence[orm.StructureData] | None = None,
        protocol: str = DEFAULT_PROTOCOL,
        overrides: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        modes: NormalModesData | Sequence[NormalModesData] | None = None,
        initial_conditions: InitialConditionsData | None = None,
    ) -> ProcessBuilder:
        """`overrides` changes the protocol's `dynamics`. `options` are the jobs' `metadata.options`."""
        builder = staged_builder(cls, code, options, structures)
        builder["model"] = model
        given = add_starts(builder, modes, initial_conditions, overrides or {})
        chosen = merge(load_protocol(protocol).get("dynamics", {}), given)
        builder["settings"] = with_stated_electrons(chosen, attributes_of(builder["structures"]))
        # The loop that made a model can say where to distrust it, for the molecule that it studied.
        formula = _molecule(ModelDynamicsSettings.parse(builder["settings"].get_dict()), builder).formula
        loop = loop_that_gave(model) if model.is_stored else None
        if loop and in_order(loop.outputs.modes)[0].base.attributes.get("formula") == formula:
            builder.update(models_in(outputs_of(loop)))
        cls.check_inputs(builder)
        return builder

    @classmethod
    def get_builder_to_continue(
        cls,
        code: orm.AbstractCode,
        ensemble: EnsembleData,
        overrides: Mapping[str, Any],
        options: Mapping[str, Any] | None = None,
    ) -> ProcessBuilder:
        """`overrides` gives the new total `duration`. The result equals a run of that length from the outset."""
        builder = staged_builder(cls, code, options)
        builder.update(models_of(jobs_of(ensemble)[0]), earlier=ensemble)
        builder["settings"] = merge(_shared_settings(ensemble), overrides)
        cls.check_inputs(builder)
        return builder

    def continues(self) -> bool:
        return "earlier" in self.inputs

    def run_on(self) -> None:
        self.report(f"Continuing {self.settings.trajectories} trajectories to {self.settings.duration:g} fs.")
        for settings, inputs in _continuations(self.inputs.earlier, self.settings.duration):
            self.launch_job("ensemble", EnsembleRestart, "dynamics", settings, part=True, **inputs)

    def has_starts(self) -> bool:
        return bool(starts_in(self.inputs))

    def run_given(self) -> None:
        starts = starts_to_run(self.inputs, self.settings.trajectories)
        if "modes" in starts:
            self.out("modes", starts["modes"])
        self.report(f"Running trajectories of {self.settings.duration:g} fs from the given starts.")
        launch_ensemble(self, "ensemble", self.settings.ensemble(), **starts, **models_in(self.inputs))

    def find_minima(self) -> None:
        molecule, model = _molecule(self.settings, self.inputs), self.inputs.model
        self.report(f"Finding the model's minimum and normal modes of {molecule.formula}.")
        settings = MinimumSettings(
            reference=as_reference(model), charge=molecule.charge, multiplicity=molecule.multiplicity
        )
        for start in in_order(self.inputs.structures):
            self.launch_job("minimum", MinimumRestart, "dynamics", settings, part=True, structure=start, model=model)

    @after_children
    def run_ensemble(self) -> None:
        modes = {isomer: outputs.modes for isomer, outputs in finished_minima(self).items()}
        self.out("modes", modes)
        self.report(f"Running {self.settings.trajectories} trajectories of {self.settings.duration:g} fs.")
        launch_ensemble(self, "ensemble", self.settings.ensemble(), modes=modes, **models_in(self.inputs))

    @after_children
    def analyse(self) -> None:
        ensemble = gather_ensemble(self.ctx.ensemble)
        self.out("ensemble", ensemble)
        self.out("populations", state_populations(ensemble))
