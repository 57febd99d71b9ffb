"""The inputs of active learning and of a study: their ports, their checks and their builder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from aiida import orm
from aiida.engine import ProcessBuilder

from aiida_msml.calculations.ensemble import common_molecule
from aiida_msml.calculations.inputs import Inputs, in_order, numbered
from aiida_msml.data_types import DatasetData, ModelData
from aiida_msml.data_types.structure import structure_frame
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.phases import count_pairs
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.settings.base import merge
from aiida_msml.engine.settings.study import StudySettings
from aiida_msml.engine.training.checks import MIN_FRAMES_PER_SIDE, check_trainable
from aiida_msml.engine.training.forms import with_best_form
from aiida_msml.workchains.base import NOT_CONVERGED
from aiida_msml.workchains.builders import attributes_of, staged_builder, with_form_of, with_stated_electrons
from aiida_msml.workchains.composite_set import check_composite_set
from aiida_msml.workchains.protocols import DEFAULT_PROTOCOL, load_protocol
from aiida_msml.workchains.references import check_reference_inputs, resolve_reference
from aiida_msml.workchains.resources import Resources
from aiida_msml.workchains.study_part import StudyPart

START_PORTS = ("structures", "products", "crossing", "start_dataset", "start_model")


def _starts(settings: StudySettings, inputs: Inputs, port: str = "structures") -> list[Frames]:
    return [structure_frame(node, settings.charge, settings.multiplicity) for node in in_order(inputs.get(port, {}))]


def _expected_dataset(settings: StudySettings, inputs: Inputs) -> list[Frames]:
    """With stand-ins for the labels to come, so that the trainer's own check can speak before any is computed."""
    count, states, pairs = 2 * MIN_FRAMES_PER_SIDE, settings.reference.states, count_pairs(settings.reference.states)
    to_come = [
        replace(
            Frames.unlabelled(
                start.molecule, start.positions + np.arange(count)[:, None, None], make_origins(count, "")
            ),
            energies=np.zeros((count, states)),
            forces=np.zeros((count, states, start.molecule.n_atoms, 3)),
            level=settings.reference.level,
            couplings=np.zeros((count, pairs, start.molecule.n_atoms, 3)),
            oscillator_strengths=np.zeros((count, pairs)),
        )
        for start in _starts(settings, inputs)
    ]
    return [*(inputs["start_dataset"].frames() if "start_dataset" in inputs else []), *to_come]


class StudyInputs(StudyPart):
    @classmethod
    def define(cls, spec: Any) -> None:
        super().define(spec)
        spec.input_namespace("structures", valid_type=orm.StructureData, help="The starting isomers.")
        spec.input_namespace(
            "products", valid_type=orm.StructureData, required=False, help="Minima for the composite set to sample."
        )
        spec.input("crossing", valid_type=DatasetData, required=False, help="Its crossing point, in place of a search.")
        spec.input("start_dataset", valid_type=DatasetData, required=False, help="Labels to start from.")
        spec.input("start_model", valid_type=ModelData, required=False, help="Weights to start from.")
        spec.input_namespace(
            "earlier", valid_type=orm.Data, required=False, help="From `resume_builder`: the state of a stopped loop."
        )
        spec.exit_code(NOT_CONVERGED, "WARNING_NOT_CONVERGED", message="{message}")

    @classmethod
    def check(cls, settings: StudySettings, inputs: Inputs) -> None:
        starts = _starts(settings, inputs)
        molecule, reference = common_molecule([start.molecule for start in starts]), settings.reference
        check_reference_inputs(reference, molecule, inputs)
        settings.check_dynamics(molecule.n_atoms)
        settings.analysis.kinetics.check(molecule, reference.states)
        common_molecule([molecule, *(product.molecule for product in _starts(settings, inputs, "products"))])
        if settings.learning.initial_set.composite:
            check_composite_set(settings, molecule, len(starts), inputs)
        elif inputs.get("products") or "crossing" in inputs:
            raise InputError(
                "`products` and `crossing` are for the composite set: set `learning.initial_set.composite`."
            )
        dataset = _expected_dataset(settings, inputs)
        for frames in dataset:
            if frames.molecule.formula == molecule.formula and frames.level != reference.level:
                raise InputError(
                    f"The starting dataset has {molecule.formula} at the level `{frames.level or 'unknown'}`, but "
                    f"this study labels it at `{reference.level}`: change `reference` or, if they are the same, "
                    "import the dataset with that `--level`."
                )
        training, earlier = settings.training, inputs.get("earlier", {}).get("models", {}).get("model")
        if earlier is not None and earlier.card.network.odd_atoms == ():  # as the loop leaves it after a false cone
            training = training.without_forced_cones()
        start = inputs.get("start_model") if earlier is None else earlier
        check_trainable(dataset, training, None if start is None else start.card)

    @classmethod
    def get_builder_from_protocol(
        cls,
        code: orm.AbstractCode,
        structures: orm.StructureData | Sequence[orm.StructureData],
        protocol: str = DEFAULT_PROTOCOL,
        overrides: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        start_dataset: DatasetData | None = None,
        start_model: ModelData | None = None,
        resources: Resources | Mapping[str, Any] | None = None,
        folder: Path = Path(),
        products: Sequence[orm.StructureData] = (),
        crossing: DatasetData | None = None,
    ) -> ProcessBuilder:
        """`overrides` changes the protocol's settings. `options` are the `metadata.options` of all jobs, and
        `resources` lays a study file's over them. Files that the settings name are relative to `folder`.

        Raises `InputError` for a study that cannot work.
        """
        builder = staged_builder(cls, code, options, structures)
        (resources if isinstance(resources, Resources) else Resources.parse(resources or {})).apply(builder)
        base = load_protocol(protocol)
        base["training"] = with_form_of(start_model, base.get("training", {}))
        chosen = with_stated_electrons(merge(base, overrides or {}), attributes_of(builder["structures"]))
        settings = StudySettings.parse(chosen)
        reference, own_inputs = resolve_reference(settings.reference, folder)
        settings = settings.model_copy(update={"reference": reference})
        given = {**own_inputs, "crossing": crossing, "start_dataset": start_dataset, "start_model": start_model}
        builder.update({port: node for port, node in given.items() if node is not None})
        builder["products"] = numbered(list(products), "product_")
        if dataset := _expected_dataset(settings, builder):
            chosen["training"] = with_best_form(chosen["training"], dataset)
        builder["settings"] = StudySettings.parse(chosen).model_copy(update={"reference": reference})
        cls.check_inputs(builder)
        reference.check_thoroughly(_starts(settings, builder)[0].molecule)
        return builder
