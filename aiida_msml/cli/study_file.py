"""The study file: a study's settings, and beside them its structures, protocol and resources."""

import json
import os
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from aiida.engine import ProcessBuilder
from pydantic import BeforeValidator, Field

from aiida_msml.calculations.ensemble import common_molecule
from aiida_msml.data_types import DatasetData, ModelData, read_structure
from aiida_msml.data_types.structure import read_start, stated_electrons
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import Settings, merge
from aiida_msml.engine.settings.study import StudySettings
from aiida_msml.workchains import StudyWorkChain
from aiida_msml.workchains.base import MAX_JOBS
from aiida_msml.workchains.builders import with_stated_electrons
from aiida_msml.workchains.lookup import find_data
from aiida_msml.workchains.protocols import DEFAULT_PROTOCOL, load_protocol
from aiida_msml.workchains.resources import Resources, load_code

Files = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class StartSettings(Settings):
    dataset: str | None = None
    """Start from this dataset's labels (a pk, UUID or label, of the dataset or of a study)."""
    model: str | None = None
    """Start from this model's weights."""


class StudyFile(StudySettings):
    structures: Files = Field(min_length=1, max_length=MAX_JOBS)
    """XYZ or other files that ASE reads, relative to the study file: one per isomer, with atoms in the same order."""
    products: Files = Field([], max_length=MAX_JOBS)
    """Likewise, minima that the composite initial set samples, but where no trajectory starts."""
    crossing: str | None = None
    """Likewise, the crossing point of the composite set, in place of a search for it."""
    masses: dict[int, Annotated[float, Field(gt=0, lt=1000)]] = Field(default_factory=dict)
    """Isotopes, as amu by atom index, such as `{2: 2.014}`. Default: each element's commonest isotope."""
    protocol: str = DEFAULT_PROTOCOL
    """`fast`, `balanced` or `published`: the settings that this file's are laid over."""
    start: StartSettings = StartSettings()
    resources: Resources = Resources()


def _parse(content: Mapping[str, Any]) -> StudyFile:
    return StudyFile.parse(merge(load_protocol(str(content.get("protocol") or DEFAULT_PROTOCOL)), content))


def study_builder(content: Mapping[str, Any], folder: Path) -> ProcessBuilder:
    study = _parse(content)

    def find(name: str) -> Path:
        if not (path := folder / Path(name).expanduser()).is_file():
            raise InputError(f"There is no file {path}: give structures relative to the study file.")
        return path

    return StudyWorkChain.get_builder_from_protocol(
        load_code(study.resources.code),
        [read_structure(find(name), study.masses) for name in study.structures],
        study.protocol,
        overrides={key: value for key, value in content.items() if key in StudySettings.model_fields},
        resources=study.resources,
        folder=folder,
        products=[read_structure(find(name), study.masses) for name in study.products],
        crossing=DatasetData.from_frames([read_start(find(study.crossing), study.masses)]) if study.crossing else None,
        start_dataset=find_data(study.start.dataset, DatasetData) if study.start.dataset else None,
        start_model=find_data(study.start.model, ModelData) if study.start.model else None,
    )


# What `msml init` spells out, beside whatever the user has set.
SHOWN = {
    "protocol": None,
    "charge": None,
    "multiplicity": None,
    "seed": None,
    "reference": None,
    "dynamics": (
        "trajectories",
        "duration",
        "time_step",
        "initial_state",
        "temperature",
        "stop_after_ground_state",
    ),
    "learning": ("max_iterations", "max_labels"),
    "resources": ("code", "cores", "device"),
}


def new_study_text(molecules: Sequence[Path], output: Path, chosen: Mapping[str, Any]) -> str:
    """Values that come from the protocol are commented out, so that they follow a change of protocol."""
    starts = [read_start(path) for path in molecules]
    names = [os.path.relpath(path.resolve(), output.resolve().parent) for path in molecules]
    stated = with_stated_electrons(
        chosen,
        [(path.name, stated_electrons(start.molecule)) for path, start in zip(molecules, starts, strict=True)],
    )
    given = merge({"structures": names, "protocol": DEFAULT_PROTOCOL, "charge": 0}, stated)
    study = _parse(given)
    molecule = common_molecule(
        [replace(start.molecule, charge=study.charge, multiplicity=study.multiplicity) for start in starts]
    )
    read_start(molecules[0], study.masses)
    study.reference.check_thoroughly(molecule)
    study.check_dynamics(molecule.n_atoms)
    spelled_out = merge(given, {"reference": study.reference.model_dump(mode="json", exclude_none=True)})
    lines = [
        f"# A study of {molecule.formula}. Units are eV, Angstrom and fs; states and atoms count from 0.",
        "# Choose `reference` with care. An active space that is too small makes the energies jump, and no model can",
        "# learn those. `msml run --dry-run` on this file shows the active orbitals, the excitations and the cost.",
    ]
    for name in dict.fromkeys(["structures", *SHOWN, *given]):
        lines += ["", *_entry(study, name, spelled_out, SHOWN.get(name) or ())]
    return "\n".join(lines) + "\n"


def _entry(settings: Settings, name: str, given: Mapping[str, Any], also: Sequence[str] = ()) -> list[str]:
    value = getattr(settings, name)
    comment = textwrap.wrap(
        type(settings).model_fields[name].description or "", 100, initial_indent="# ", subsequent_indent="# "
    )
    if not isinstance(value, Settings):
        text = json.dumps(settings.resolved()[name], ensure_ascii=False)
        return [*comment, f"{'' if name in given else '# '}{name}: {text}"]
    own = given.get(name) or {}
    members = [member for member in type(value).model_fields if member in also or member in own]
    return [*comment, f"{name}:", *(f"  {line}" for member in members for line in _entry(value, member, own))]
