"""The commands that run a single step."""

from pathlib import Path
from typing import Any

import click

from aiida_msml.cli import common
from aiida_msml.cli.common import INPUT_FILE, Result, command


@command()
@click.argument("geometries")
@click.option("--guides", help="A labelled dataset or study whose orbitals start the calculations.")
@common.electron_options
@common.set_option
@common.resource_options
@common.jobs_option
@common.label_option
@common.detach_option
def label(
    geometries: str,
    guides: str | None,
    charge: int | None,
    multiplicity: int | None,
    assignments: tuple[str, ...],
    label: str | None,
    detach: bool,
    **resources: Any,
) -> Result:
    """Label a dataset or a file. --set takes the settings under `reference`, such as basis=6-31G*."""
    from aiida_msml.cli.describe import describe_data, describe_labels
    from aiida_msml.cli.given_files import GivenFiles
    from aiida_msml.cli.launch import launch
    from aiida_msml.cli.settings_text import parse_assignments
    from aiida_msml.engine.settings.jobs import LabelSettings
    from aiida_msml.workchains import LabelWorkChain
    from aiida_msml.workchains.references import resolve_reference

    reference, inputs = resolve_reference(LabelSettings.parse({"reference": parse_assignments(assignments)}).reference)
    builder = LabelWorkChain.get_builder()
    builder.update(inputs, settings=LabelSettings(reference=reference), labelling=common.stage_inputs(resources))
    files = GivenFiles()
    builder["geometries"] = dataset = files.dataset(geometries, charge=charge, multiplicity=multiplicity)
    for frames in dataset.frames():
        reference.check_thoroughly(frames.molecule)
    if guides:
        builder["guides"] = files.dataset(guides)

    def finish(process: Any) -> Result:
        return {**describe_data(process.outputs.dataset), **describe_labels(process)}

    return launch(builder, detach, finish, label, files)


@command()
@click.argument("dataset")
@click.option("--start", help="A model whose weights training starts from.")
@common.protocol_option
@common.set_option
@common.resource_options
@common.label_option
@common.detach_option
def train(
    dataset: str,
    start: str | None,
    protocol: str | None,
    assignments: tuple[str, ...],
    label: str | None,
    detach: bool,
    **resources: Any,
) -> Result:
    """Train a model. --set takes the settings under `training`, such as steps=5000."""
    from aiida_msml.cli.describe import describe_data
    from aiida_msml.cli.given_files import GivenFiles
    from aiida_msml.cli.launch import launch
    from aiida_msml.cli.settings_text import parse_assignments
    from aiida_msml.data_types import ModelData
    from aiida_msml.engine.settings.base import merge
    from aiida_msml.engine.settings.training import TrainingSettings
    from aiida_msml.workchains import TrainRestart
    from aiida_msml.workchains.builders import with_form_of
    from aiida_msml.workchains.lookup import find_data
    from aiida_msml.workchains.protocols import DEFAULT_PROTOCOL, load_protocol

    model = find_data(start, ModelData) if start else None
    recipe = with_form_of(model, load_protocol(protocol or DEFAULT_PROTOCOL).get("training", {}))
    settings = TrainingSettings.parse(merge(recipe, parse_assignments(assignments)))

    def finish(job: Any) -> Result:
        summary = job.outputs.summary
        facts = {key: summary[key] for key in ("steps", "stopped_by", "seconds")}
        return {**describe_data(job.outputs.model), **facts, "validation_mae": summary["validation"]["mae"]}

    stage, files = common.stage_inputs(resources), GivenFiles()
    inputs = {"dataset": files.dataset(dataset), **({} if model is None else {"start": model})}
    builder = TrainRestart.get_builder()
    builder["job"].update(inputs, code=stage["code"], settings=settings, metadata={"options": stage["options"]})
    builder["clean_workdir"] = stage.get("clean", False)
    return launch(builder, detach, finish, label, files)


@command()
@click.argument("model")
@click.argument("dataset")
@common.resource_options
@common.detach_option
def evaluate(model: str, dataset: str, detach: bool, **resources: Any) -> Result:
    """A model's errors on a labelled dataset: in eV, and eV/Angstrom per force component."""
    from aiida_msml.cli.describe import describe_errors
    from aiida_msml.cli.given_files import GivenFiles
    from aiida_msml.cli.launch import launch
    from aiida_msml.data_types import ModelData
    from aiida_msml.workchains import EvaluateWorkChain
    from aiida_msml.workchains.lookup import find_data

    builder, files = EvaluateWorkChain.get_builder(), GivenFiles()
    builder["dynamics"] = common.stage_inputs(resources)
    builder.update(model=find_data(model, ModelData), dataset=files.dataset(dataset), settings={})

    def finish(process: Any) -> Result:
        errors = process.outputs.errors
        return {"uuid": errors.uuid, "pk": errors.pk, **describe_errors(errors)}

    return launch(builder, detach, finish, files=files)


@command()
@click.argument("model", required=False)
@click.option("--structure", "structures", type=INPUT_FILE, multiple=True, help="A geometry; repeat for isomers.")
@click.option("--modes", multiple=True, metavar="NODE_OR_FILE", help="In its place: sample from these normal modes.")
@click.option("--initial-conditions", "conditions", metavar="NODE_OR_FILE", help="In its place: start from these.")
@click.option("--direct", is_flag=True, help="In place of MODEL: run on the method that --set reference.* gives.")
@click.option("--continue", "earlier", metavar="ENSEMBLE", help="In place of MODEL: run this on to --set duration.")
@common.protocol_option
@common.set_option
@common.resource_options
@common.jobs_option
@common.label_option
@common.detach_option
def dynamics(
    model: str | None,
    structures: tuple[Path, ...],
    modes: tuple[str, ...],
    conditions: str | None,
    direct: bool,
    earlier: str | None,
    protocol: str | None,
    assignments: tuple[str, ...],
    label: str | None,
    detach: bool,
    **resources: Any,
) -> Result:
    """Minimum, Wigner sample and ensemble on a model. --set takes the settings under `dynamics`."""
    from aiida_msml.cli.given_files import GivenFiles
    from aiida_msml.cli.launch import launch
    from aiida_msml.cli.settings_text import parse_assignments
    from aiida_msml.data_types import EnsembleData, InitialConditionsData, ModelData, NormalModesData, read_structure
    from aiida_msml.engine.errors import InputError
    from aiida_msml.workchains import DynamicsWorkChain
    from aiida_msml.workchains.direct_dynamics import DirectDynamicsWorkChain
    from aiida_msml.workchains.lookup import find_data
    from aiida_msml.workchains.protocols import DEFAULT_PROTOCOL

    if (model is not None) + direct + (earlier is not None) != 1:
        raise InputError("Dynamics runs on a MODEL, or with --direct, or with --continue: give exactly one.")
    starts = bool(structures) + bool(modes) + (conditions is not None)
    if earlier is not None and (starts or protocol):
        raise InputError("A continued ensemble keeps its starts and settings: leave out --structure and --protocol.")
    if earlier is None and not (structures if direct else starts):
        others = ", whose minimum gives the orbitals" if direct else ", or give --modes or --initial-conditions"
        raise InputError(f"There is no starting structure: give a file with --structure{others}.")
    if starts > 1 + direct:
        raise InputError("Dynamics starts from --structure, --modes or --initial-conditions: give only one.")
    stage, overrides, files = common.stage_inputs(resources), parse_assignments(assignments), GivenFiles()
    isomers, network = list(map(read_structure, structures)), None if model is None else find_data(model, ModelData)
    known = {**(isomers[0].base.attributes.all if isomers else {}), **overrides}
    electrons = {name: known.get(name) for name in ("charge", "multiplicity")}
    given: dict[str, Any] = {"modes": [files.starts(NormalModesData, name, network, **electrons) for name in modes]}
    if conditions is not None:
        options = {**electrons, "state": overrides.get("initial_state")}
        given["initial_conditions"] = files.starts(InitialConditionsData, conditions, network, **options)
    code, recipe = stage["code"], (isomers, protocol or DEFAULT_PROTOCOL, overrides)
    if earlier is not None:
        builder = DynamicsWorkChain.get_builder_to_continue(code, find_data(earlier, EnsembleData), overrides)
    elif network is not None:
        builder = DynamicsWorkChain.get_builder_from_protocol(code, network, *recipe, **given)
    else:
        builder = DirectDynamicsWorkChain.get_builder_from_protocol(code, *recipe, **given)
    builder["labelling" if direct else "dynamics"] = stage
    return launch(builder, detach, _describe_dynamics, label, files)


def _describe_dynamics(process: Any) -> Result:
    from aiida_msml.cli.describe import describe_data, describe_populations
    from aiida_msml.workchains.lookup import loop_that_gave, outputs_of

    ensemble, direct = process.outputs.ensemble, "model" not in process.inputs
    result = {**describe_data(ensemble), **describe_populations(outputs_of(process))}
    if "thresholds" in process.inputs:
        result["certain"] = ensemble.base.attributes.get("certain")
    if direct:
        result["snapshots"] = process.outputs.candidates.uuid
    elif loop := loop_that_gave(process.inputs.model):
        result.update(model_converged=loop.outputs.summary["converged"], model_verdict=loop.outputs.summary["message"])
    if result["broken"] == result["trajectories"]:
        remedy = "change `reference`" if direct else "use a model trained on these motions"
        result["error"] = f"Every trajectory broke: lower `time_step`, or {remedy}."
    return result


COMMANDS = (label, train, evaluate, dynamics)
