"""The jobs that move on a model's or a reference method's surfaces."""

from collections.abc import Sequence
from typing import Any

from aiida import orm
from aiida.engine import CalcJobProcessSpec

from aiida_msml.calculations.base import EngineCalculation
from aiida_msml.calculations.inputs import Inputs, as_dicts, in_order
from aiida_msml.calculations.reference import check_reference, define_reference_inputs
from aiida_msml.data_types import (
    DatasetData,
    EnsembleData,
    InitialConditionsData,
    ModelData,
    NormalModesData,
    ThresholdsData,
)
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.sampling.wigner import check_real
from aiida_msml.engine.settings.direct_dynamics import DirectEnsembleSettings
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from aiida_msml.engine.settings.jobs import BroadenSettings

MODEL_PORTS = ("model", "auxiliary_model", "committee", "thresholds")


def common_molecule(isomers: Sequence[Molecule]) -> Molecule:
    if not isomers:
        raise InputError("There is no starting structure: give at least one.")
    if len(set(isomers)) > 1:
        raise InputError(
            "The starting structures differ in their atoms: give isomers with the same elements, isotopes "
            "and charge, in the same order."
        )
    return isomers[0]


def define_uncertainty_ports(spec: Any) -> None:
    spec.input("auxiliary_model", valid_type=ModelData, required=False, help="For uncertainties.")
    spec.input_namespace("committee", valid_type=ModelData, required=False, help="In its place: the other members.")
    spec.input("thresholds", valid_type=ThresholdsData, required=False, help="Flag or stop at these.")


def models_in(ports: Inputs) -> dict[str, Any]:
    """The model, and what measures its uncertainty, from among any process's inputs or outputs."""
    found = as_dicts({port: ports[port] for port in MODEL_PORTS if port in ports})
    return {port: value for port, value in found.items() if not isinstance(value, dict) or value}


def second_opinions(ports: Inputs) -> list[ModelData]:
    return [ports["auxiliary_model"]] if "auxiliary_model" in ports else in_order(ports.get("committee", {}))


def check_dynamics(settings: EnsembleSettings, molecule: Molecule, inputs: Inputs) -> None:
    """Refuse models or thresholds that do not fit the molecule and the settings."""
    card = inputs["model"].card
    card.check(molecule, settings.initial_state + 1)
    states = card.states_for(molecule)
    settings.check(molecule.n_atoms, states)
    settings.check_extras(card.extras, "The model", "train one on labels that have `{}`")
    committee, others = bool(inputs.get("committee")), second_opinions(inputs)
    if committee and "auxiliary_model" in inputs:
        raise InputError("An `auxiliary_model` and a `committee` are two measures of uncertainty: give only one.")
    if not others and ("thresholds" in inputs or settings.hop_probability_tolerance):
        raise InputError("Uncertainty needs a second opinion: give an `auxiliary_model` or a `committee`.")
    for other in others:
        other.card.check(molecule, states)
    if committee and "couplings" in settings.extras(card.extras) - set.intersection(
        *({*o.card.extras} for o in others)
    ):
        raise InputError("These trajectories use couplings, which a member of the `committee` lacks: train it on them.")
    if "thresholds" in inputs and committee == (inputs["thresholds"].read().force is None):
        raise InputError("Thresholds are either for a `committee` or for an `auxiliary_model`: give those that fit.")
    if "thresholds" in inputs and len(inputs["thresholds"].values) != states:
        raise InputError(f"The model has {states} states: give one threshold for each.")
    if settings.stop_factor and "thresholds" not in inputs:
        raise InputError("`stop_factor` needs `thresholds`: give them.")


def check_direct_dynamics(settings: DirectEnsembleSettings, molecule: Molecule, model: ModelData | None) -> None:
    """`model` is the one that stands in for a reference method, if any."""
    reference = settings.reference
    check_reference(reference, molecule, model, reference.states)
    settings.check(molecule.n_atoms, reference.states)
    offered = reference.offers if model is None else model.card.extras
    settings.check_extras(offered, f"The method `{reference.method}`", "use one that gives `{}`")


def jobs_of(ensemble: EnsembleData) -> list[orm.CalcJobNode]:
    """The jobs that ran the parts of an ensemble, if it can be continued."""
    creator: Any = ensemble.creator
    if isinstance(creator, orm.CalcFunctionNode):
        if parts := in_order(creator.base.links.get_incoming(EnsembleData).nested()):
            return [job for part in parts for job in jobs_of(part)]
    elif (
        creator and creator.process_class is EnsembleCalculation and ensemble.base.attributes.get("has_final_state", 0)
    ):
        return [creator]
    raise InputError(
        f"Ensemble {ensemble.pk} is imported, direct or from an older version, and lacks the state that its "
        "trajectories would go on from: run a new one with the longer `duration`."
    )


def models_of(job: orm.CalcJobNode) -> dict[str, Any]:
    return models_in(job.base.links.get_incoming(orm.Data).nested())


def check_same_models(job: orm.CalcJobNode, inputs: Inputs) -> None:
    if models_in(inputs) != models_of(job):
        raise InputError(f"A continued ensemble keeps its models and thresholds: give those of job {job.pk}.")


class TrajectoryCalculation(EngineCalculation):
    """The ports and checks that do not depend on the potential."""

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input_namespace(
            "modes",
            valid_type=NormalModesData,
            required=False,
            help="Sample starts from these isomers in turn.",
        )
        spec.input(
            "initial_conditions",
            valid_type=InitialConditionsData,
            required=False,
            help="In place of `modes`: run one trajectory from each of these, in its own state.",
        )
        spec.output("ensemble", valid_type=EnsembleData)
        spec.output("candidates", valid_type=DatasetData, help="The frames that the trajectories offer for labels.")
        spec.output(
            "sampled_conditions",
            valid_type=InitialConditionsData,
            required=False,
            help="The starts from `modes`.",
        )

    @staticmethod
    def check_starts[S: EnsembleSettings](settings: S, inputs: Inputs) -> tuple[S, Molecule]:
        """Give the settings as the starts make them, and the molecule."""
        minima = [node.read() for node in in_order(inputs.get("modes", {}))]
        if bool(minima) == ("initial_conditions" in inputs):
            raise InputError("An ensemble starts from `modes` or from `initial_conditions`: give exactly one.")
        for modes in minima:
            check_real(modes)
        if minima:
            return settings, common_molecule([modes.molecule for modes in minima])
        starts = inputs["initial_conditions"].read()
        if not len(starts):
            raise InputError("The initial conditions are empty: give at least one.")
        given = {"trajectories": len(starts), "initial_state": int(starts.states.max()), "excitation_window": None}
        return settings.model_copy(update=given), starts.molecule


class EnsembleCalculation(TrajectoryCalculation):
    """Surface-hopping or gap-driven trajectories on a model."""

    task = "ensemble"
    settings_class = EnsembleSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input("model", valid_type=ModelData)
        define_uncertainty_ports(spec)
        spec.input(
            "earlier",
            valid_type=EnsembleData,
            required=False,
            help="In place of `modes`: continue the ensemble of a job with the same inputs and a shorter `duration`.",
        )

    @classmethod
    def check(cls, settings: EnsembleSettings, inputs: Inputs) -> None:
        if "earlier" not in inputs:
            check_dynamics(*cls.check_starts(settings, inputs), inputs)
            nodes = in_order(inputs.get("modes", {})) or [inputs["initial_conditions"]]
            # Active learning starts from its own trajectories, whose new bonds are what it is there to learn.
            for starts in (node.read() for node in nodes if settings.iteration < 0):
                inputs["model"].card.check_bonds(starts.molecule, starts.positions)
            return
        job, *others = jobs_of(inputs["earlier"])
        if others or inputs.get("modes") or "initial_conditions" in inputs:
            raise InputError("A job continues the ensemble of one job: give that as `earlier`, and no other starts.")
        check_same_models(job, inputs)
        settings.check_continues(EnsembleSettings.parse(job.inputs.settings.get_dict()))
        with inputs["earlier"].open() as earlier:
            given = settings.model_copy(update={"trajectories": len(earlier), "initial_state": 0})
            given.check(earlier.molecule.n_atoms, earlier.n_states)


class DirectDynamicsCalculation(TrajectoryCalculation):
    """Trajectories on the reference method. Its `candidates` are their snapshots."""

    task = "direct_dynamics"
    settings_class = DirectEnsembleSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        define_reference_inputs(spec)

    @classmethod
    def check(cls, settings: DirectEnsembleSettings, inputs: Inputs) -> None:
        if settings.stop_factor or settings.hop_probability_tolerance:
            raise InputError(
                "A reference method is never uncertain: remove `stop_factor` and `hop_probability_tolerance`."
            )
        check_direct_dynamics(*cls.check_starts(settings, inputs), inputs.get("model"))


class BroadenCalculation(EngineCalculation):
    """One Wigner sample around each frame of a dataset, from the model's Hessian there."""

    task = "broaden"
    settings_class = BroadenSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        spec.input("model", valid_type=ModelData)
        spec.input("dataset", valid_type=DatasetData)
        spec.output("geometries", valid_type=DatasetData, help="The new frames, without labels.")

    @classmethod
    def check(cls, settings: BroadenSettings, inputs: Inputs) -> None:
        for frames in inputs["dataset"].frames():
            inputs["model"].card.check(frames.molecule)
