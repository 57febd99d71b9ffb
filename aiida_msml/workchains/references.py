"""How a workchain takes a reference method's own inputs, and runs that method."""

from pathlib import Path
from typing import Any

from aiida import orm

from aiida_msml.calculations.external import check_code, check_external, contents
from aiida_msml.calculations.inputs import Inputs
from aiida_msml.calculations.reference import check_reference
from aiida_msml.data_types import ModelData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.external import MAX_FILE_BYTES, ExternalSettings
from aiida_msml.engine.settings.jobs import LabelSettings, MinimumSettings
from aiida_msml.engine.settings.reference import ReferenceSettings
from aiida_msml.engine.settings.stand_ins import ModelReferenceSettings
from aiida_msml.workchains.base import StagedWorkChain
from aiida_msml.workchains.external import FILES_PORT, ExternalMinimumWorkChain, define_files_port, launch_external_job
from aiida_msml.workchains.lookup import find_data
from aiida_msml.workchains.restarts import LabelRestart, MinimumRestart

REFERENCE_PORTS = ("reference_model", FILES_PORT)


def define_reference_ports(spec: Any) -> None:
    spec.input("reference_model", valid_type=ModelData, required=False, help="For the reference method `model`.")
    define_files_port(spec)


def reference_inputs(inputs: Inputs) -> dict[str, Any]:
    """Those ports' values, to hand on to another workchain."""
    return {port: inputs[port] for port in REFERENCE_PORTS if port in inputs}


def resolve_reference(reference: ReferenceSettings, folder: Path = Path()) -> tuple[ReferenceSettings, dict[str, Any]]:
    """Load what the settings name, with files relative to `folder`. Give the settings to store, and those inputs."""
    if isinstance(reference, ExternalSettings):
        files = {key: _file_node(path) for key, path in reference.paths(folder).items()}
        return reference.with_files(contents(files)), {FILES_PORT: files} if files else {}
    if not isinstance(reference, ModelReferenceSettings):
        return reference, {}
    model = find_data(reference.model, ModelData)
    return reference.changed(model=model.uuid), {"reference_model": model}


def _file_node(path: Path) -> orm.SinglefileData:
    if not path.is_file():
        raise InputError(f"There is no file {path}: correct its name under `reference`.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is over {MAX_FILE_BYTES >> 20} MiB: install it beside the program instead.")
    return orm.SinglefileData(path.absolute())


def check_reference_inputs(reference: ReferenceSettings, molecule: Molecule, inputs: Inputs) -> None:
    """`inputs` are a workchain's, with its `labelling` stage."""
    check_code(reference, inputs["labelling"]["code"])
    if isinstance(reference, ExternalSettings):
        check_external(reference, molecule, inputs.get(FILES_PORT, {}))
    else:
        check_reference(reference, molecule, inputs.get("reference_model"), reference.states)


def launch_label_job(chain: StagedWorkChain, name: str, **inputs: Any) -> None:
    """Add a part to `ctx[name]` that labels `geometries`, perhaps with `guides`, and gives `dataset` and `failed`."""
    if isinstance(chain.settings.reference, ExternalSettings):
        launch_external_job(chain, name, **inputs)
        return
    settings, model = LabelSettings(reference=chain.settings.reference), chain.inputs.get("reference_model")
    chain.launch_job(name, LabelRestart, "labelling", settings, part=True, model=model, **inputs)


def launch_minimum(chain: StagedWorkChain, name: str, settings: MinimumSettings, **inputs: Any) -> None:
    """Add a part to `ctx[name]` that starts from `structure`, and has the outputs of `MinimumCalculation`."""
    if isinstance(settings.reference, ExternalSettings):
        files = chain.inputs.get(FILES_PORT)
        chain.launch_workchain(name, ExternalMinimumWorkChain, True, settings=settings, reference_files=files, **inputs)
        return
    model = chain.inputs.get("reference_model")
    chain.launch_job(name, MinimumRestart, "labelling", settings, part=True, model=model, **inputs)
