"""Which node can be written in which format."""

import csv
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from aiida import orm

from aiida_msml.calculations.inputs import in_order
from aiida_msml.data_types import DatasetData, EnsembleData, NormalModesData
from aiida_msml.data_types.base import RecordData
from aiida_msml.engine.analysis.populations import populations_by_isomer
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.extxyz import write_extxyz, write_frame
from aiida_msml.engine.formats.trajectories import write_hops, write_trajectories
from aiida_msml.engine.records.ensemble import write_ensemble
from aiida_msml.engine.records.frames import write_dataset
from aiida_msml.workchains.lookup import describe_kind, outputs_of, results_of

Writer = Callable[[Any, Path], None]

# A process is exported as the first of these outputs that has the format.
EXPORTED_OUTPUTS = ("dataset", "model", "ensemble", "thresholds", "orbitals")


def _copy(node: RecordData | orm.SinglefileData, path: Path) -> None:
    [name] = node.base.repository.list_object_names()
    with node.base.repository.open(name, "rb") as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)


def _trajectories(node: EnsembleData, path: Path) -> None:
    with node.open() as ensemble:
        write_trajectories(path, ensemble)


def _hops(node: EnsembleData, path: Path) -> None:
    with node.open() as ensemble:
        write_hops(path, ensemble)


def _ensemble(node: EnsembleData, path: Path) -> None:
    with node.open() as ensemble:
        write_ensemble(path, ensemble)


def _populations(node: EnsembleData, path: Path) -> None:
    with node.open() as ensemble, path.open("w", newline="") as file:
        table = csv.writer(file)
        columns = [f"{state}{part}" for part in ("", "_lower", "_upper") for state in ensemble.state_names]
        table.writerow(["isomer", "time_fs", "trajectories", *columns])
        for isomer, found in enumerate(populations_by_isomer(ensemble)):
            values = np.vstack([found.time, found.observed, found.populations, found.lower, found.upper])
            table.writerows([isomer, *(f"{value:.9g}" for value in row)] for row in values.T)


def _minimum(node: NormalModesData, path: Path) -> None:
    modes = node.read()
    with path.open("w", encoding="utf-8") as file:
        write_frame(file, modes.molecule, {"pos": modes.positions}, {"frequencies": modes.frequencies})


def _writers(node: orm.Node, hops: bool) -> dict[str, Writer]:
    if hops:
        return {".xyz": _hops} if isinstance(node, EnsembleData) else {}
    if isinstance(node, DatasetData):
        return {
            ".xyz": lambda data, path: write_extxyz(path, data.frames()),
            ".h5": lambda data, path: write_dataset(path, data.frames()),
        }
    if isinstance(node, EnsembleData):
        return {".xyz": _trajectories, ".csv": _populations, ".h5": _ensemble}
    if isinstance(node, NormalModesData):
        return {".xyz": _minimum, ".h5": _copy}
    if isinstance(node, RecordData):
        return {node.suffix: _copy}
    if isinstance(node, orm.SinglefileData):
        return {_format_of(Path(node.filename)): _copy}
    return {}


def _format_of(path: Path) -> str:
    suffix = path.suffix.lower()
    return {".extxyz": ".xyz", ".hdf5": ".h5"}.get(suffix, suffix)


def export_node(node: orm.Node, path: Path, hops: bool = False) -> orm.Node:
    """Write the node or, for a process, one of its outputs, and return the node that was written."""
    choices = [node]
    if isinstance(node, orm.ProcessNode):
        outputs = results_of(node)
        found = [outputs[port] for port in EXPORTED_OUTPUTS if port in outputs]
        choices = [in_order(value)[0] if isinstance(value, dict) else value for value in found]
    elif isinstance(node, DatasetData):
        for link in node.base.links.get_incoming(orm.ProcessNode, link_label_filter="dataset").all():
            orbitals = outputs_of(link.node).get("orbitals")  # type: ignore[arg-type]
            choices += [orbitals] if isinstance(orbitals, orm.SinglefileData) else []
    for choice in choices:
        if write := _writers(choice, hops).get(_format_of(path)):
            # An interrupted export must not leave a shorter file that looks whole.
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                write(choice, partial := Path(scratch) / path.name)
                partial.replace(path)
            return choice
    if isinstance(node, orm.ProcessNode) and not node.is_terminated:
        raise InputError(f"Process {node.pk} is still running, and has nothing for {path.name} yet: try again later.")
    if isinstance(node, orm.ProcessNode) and not choices and "kinetics" in outputs:
        raise InputError(f"An analysis has many tables: `msml report {node.pk} --csv FOLDER` writes them all.")
    formats = sorted({suffix for choice in choices for suffix in _writers(choice, hops)})
    kinds = "an ensemble or finished study for `--hops`" if hops else "a dataset, model, ensemble or finished study"
    advice = f"use one of {', '.join(formats)}" if formats else f"name {kinds}"
    raise InputError(f"Node {node.pk} ({describe_kind(node)}) cannot be written as {path.name}: {advice}.")
