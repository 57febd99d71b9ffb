"""Prints settings.md from the pydantic models. Run it with `make docs`."""

import json
from typing import Literal, get_args, get_origin

from aiida_msml.cli.study_file import StudyFile
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.direct_dynamics import SnapshotSettings
from aiida_msml.engine.settings.dynamics import DynamicsSettings, EnsembleSettings, ModelDynamicsSettings
from aiida_msml.engine.settings.jobs import LabelSettings, MinimumSettings, MoleculeSettings
from aiida_msml.engine.settings.paths import PathSettings
from aiida_msml.engine.settings.reference import reference_methods
from aiida_msml.engine.settings.search import SearchSettings
from aiida_msml.workchains.protocols import PROTOCOLS, load_protocol

INTRODUCTION = """# Settings

<!-- Written by `make docs` from the settings' docstrings. -->

Units are eV, Angstrom, fs and amu. States and atoms count from 0. The defaults are the `balanced` protocol.

A study file takes all of these, and `msml run --set a.b=value` overrides them. The single steps take one group
without its prefix: `msml label` takes `reference`, `msml train` takes `training`, `msml dynamics` takes `dynamics`,
`msml analyse` takes `analysis`, and `msml compare` takes `analysis.kinetics`. Paths and direct dynamics also take
`reference`, and searches `training`, with the prefix.

`reference.method` names one of the methods below, or [your own](adding-a-potential.md). Its default is `casscf`.
"""


def group_of(field):
    kinds = (field.annotation, *get_args(field.annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)), None)


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for kind in get_args(annotation) for choice in choices(kind)]


def meaning_of(field):
    """With the values to choose from, unless the docstring has them."""
    meaning, values = " ".join((field.description or "").split()), [f"`{one}`" for one in choices(field.annotation)]
    if not all(value in meaning for value in values):
        meaning += f" Choices: {', '.join(values)}."
    return meaning.replace("|", "\\|")


def rows(model, prefix="", skip=()):
    for name, field in model.model_fields.items():
        if name in skip:
            continue
        meaning, group = meaning_of(field), group_of(field)
        if group is None or not isinstance(field.default, Settings):
            default = (
                "required" if field.is_required() else f"`{json.dumps(field.get_default(call_default_factory=True))}`"
            )
            yield f"| `{prefix}{name}` | {default} | {meaning} |"
        if group is not None and issubclass(model, group):  # a stage's resources repeat the shared ones
            yield f"| `{prefix}{name}.*` | as `{prefix}*` | {meaning} |"
        elif group is not None:
            yield from rows(group, f"{prefix}{name}.")


def table(title, lines):
    return "\n".join([f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|", *lines, ""])


def flattened(overrides, prefix=""):
    for name, value in overrides.items():
        yield from flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def page():
    groups = ("dynamics", "learning", "training", "analysis")
    parts = [INTRODUCTION, table("The study", rows(StudyFile, skip=("reference", *groups)))]
    for method in sorted(reference_methods(), key=lambda entry: entry.name):
        parts.append(table(f"Reference method `{method.name}`", rows(method.load(), "reference.", skip=("method",))))
    parts += [table(name.capitalize(), rows(group_of(StudyFile.model_fields[name]), f"{name}.")) for name in groups]
    for title, model, base in (
        ("Only for `msml dynamics`", ModelDynamicsSettings, DynamicsSettings),
        ("Only for direct dynamics", SnapshotSettings, LabelSettings),
        ("Only for `msml path`", PathSettings, LabelSettings),
        ("Only for `msml search`", SearchSettings, None),
        ("Only for `EnsembleCalculation`", EnsembleSettings, DynamicsSettings),
        ("Only for `MinimumCalculation`", MinimumSettings, MoleculeSettings),
    ):
        parts.append(table(title, rows(model, skip=base.model_fields if base else ("training",))))
    for protocol in PROTOCOLS:
        if changes := [f"| `{name}` | `{json.dumps(value)}` |" for name, value in flattened(load_protocol(protocol))]:
            parts.append("\n".join([f"## Protocol `{protocol}`", "", "| Setting | Value |", "|---|---|", *changes, ""]))
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
