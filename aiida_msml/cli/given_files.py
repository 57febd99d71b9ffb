"""Files that a command is given in place of nodes. A command that is refused stores none of them."""

from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

from aiida import orm

from aiida_msml.calculations.datasets import import_conditions, import_dataset, import_modes, source_node
from aiida_msml.cli.common import Result
from aiida_msml.data_types import DatasetData, InitialConditionsData, NormalModesData
from aiida_msml.data_types.starts import ArrayRecordData
from aiida_msml.data_types.structure import stated_electrons
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.importing.datasets import read_checked
from aiida_msml.engine.importing.starts import read_conditions, read_modes
from aiida_msml.workchains.lookup import describe_kind, find_data, find_node

MOST_SHOWN = {"suspect_frames": 100, "masked_frames": 10}
STARTS: dict[type, tuple[Any, Any, str]] = {
    NormalModesData: (read_modes, import_modes, "normal modes"),
    InitialConditionsData: (read_conditions, import_conditions, "initial conditions"),
}


class GivenFiles:
    """Gives unstored stand-ins to check a command with, and swaps them for imports once it is accepted."""

    def __init__(self) -> None:
        self._imports: dict[str, Callable[[], Any]] = {}  # by the stand-in's UUID
        self._reports: list[Result] = []
        self._notes: list[Result] = []

    def dataset(self, name: str | Path, **options: Any) -> DatasetData:
        """The dataset of that name, or a stand-in for the file of that name."""
        path, given = Path(name), _given(options)
        if not _is_file(name):
            return _without_options(find_data(str(name), DatasetData, "file or node"), given)
        checked = read_checked(path, given)
        self._reports.append(report := dict(checked.report))
        self._notes += [{"file": report["file"], "note": note} for note in report["notes"]]

        def store() -> DatasetData:
            outputs = import_dataset(source_node(path, files), orm.Dict(given))
            report.update({f"{port}_pk": outputs[port].pk for port in ("checks", "suspect") if port in outputs})
            return outputs["result"]

        files, stand_in = checked.files, DatasetData.from_frames(checked.dataset)
        self._imports[stand_in.uuid] = store
        return stand_in

    def starts(self, kind: type[ArrayRecordData], name: str | Path, model: Any = None, **options: Any) -> Any:
        """Likewise, normal modes or initial conditions. A file takes its charge from a `model` that has learned it."""
        path, given, (read, function, what) = Path(name), _given(options), STARTS[kind]
        if not _is_file(name):
            if not isinstance(node := find_node(str(name), "file or node"), kind):
                raise InputError(f"Node {node.pk} ({describe_kind(node)}) is not {what}: name a node or file that is.")
            return node
        record, notes = read(path, given)
        known = None if model is None else model.card.system_for(record.molecule)
        if known and (learned := stated_electrons(known)).keys() - stated_electrons(record.molecule).keys():
            record, notes = read(path, given := {**learned, **given})
        record.molecule.check_electrons()
        self._notes += [{"file": path.name, "note": note} for note in notes]
        stand_in = kind.from_record(record)
        self._imports[stand_in.uuid] = lambda: function(source_node(path), orm.Dict(given))
        return stand_in

    def store(self, node: Any) -> Any:
        """The import of a stand-in. Any other node stays as it is."""
        return self._imports[node.uuid]() if node.uuid in self._imports else node

    def store_in(self, inputs: MutableMapping[str, Any]) -> None:
        for port, value in list(inputs.items()):
            if isinstance(value, orm.Node) and value.uuid in self._imports:
                inputs[port] = self.store(value)
            elif isinstance(value, MutableMapping):
                self.store_in(value)

    def findings(self) -> Result:
        """How the files were read, and the frames that look wrong. The nodes `checks_pk` list more of those."""
        if not self._reports:
            return {"notes": self._notes} if self._notes else {}
        facts = ("file", "format", "frames", "suspect", "set_aside", "masked", "checks_pk", "suspect_pk")
        found = {
            "files": [{key: report.get(key) for key in facts} for report in self._reports],
            "read_as": [{key: report[key] for key in ("file", "units", "force_check")} for report in self._reports],
            "notes": self._notes,
        }
        for key, most in MOST_SHOWN.items():
            found[key] = [{"file": report["file"], **row} for report in self._reports for row in report[key]][:most]
        return found


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _is_file(name: str | Path) -> bool:
    """A path is one, or a folder. A text may also name a node."""
    return isinstance(name, Path) or Path(name).is_file()


def _without_options(dataset: DatasetData, options: dict[str, Any]) -> DatasetData:
    if options:
        raise InputError("A stored dataset has its own charge and multiplicity: leave those options out.")
    return dataset
