"""Files that a command is given in place of nodes. A command that is refused stores none of them."""

from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

from aiida import orm

from aiida_msml.calculations.datasets import import_dataset, source_node
from aiida_msml.cli.common import Result
from aiida_msml.data_types import DatasetData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.files import read_checked
from aiida_msml.workchains.lookup import find_data

MOST_SHOWN = {"suspect_frames": 100, "masked_frames": 10}


class GivenFiles:
    """Gives unstored stand-ins to check a command with, and swaps them for imports once it is accepted."""

    def __init__(self) -> None:
        self._imports: dict[str, Callable[[], Any]] = {}  # by the stand-in's UUID
        self._reports: list[Result] = []

    def dataset(self, name: str | Path, **options: Any) -> DatasetData:
        """The dataset of that name, or a stand-in for the file of that name."""
        path, given = Path(name), {key: value for key, value in options.items() if value is not None}
        if not (isinstance(name, Path) or path.is_file()):
            return _stored(name, DatasetData, given)
        checked = read_checked(path, given)
        self._reports.append(report := dict(checked.report))

        def store() -> DatasetData:
            outputs = import_dataset(source_node(path, files), orm.Dict(given))
            report.update({f"{port}_pk": outputs[port].pk for port in ("checks", "suspect") if port in outputs})
            return outputs["result"]

        files, stand_in = checked.files, DatasetData.from_frames(checked.dataset)
        self._imports[stand_in.uuid] = store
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
            return {}
        facts = ("file", "format", "frames", "suspect", "set_aside", "masked", "checks_pk", "suspect_pk")
        found = {
            "files": [{key: report.get(key) for key in facts} for report in self._reports],
            "read_as": [{key: report[key] for key in ("file", "units", "force_check")} for report in self._reports],
            "notes": [{"file": report["file"], "note": note} for report in self._reports for note in report["notes"]],
        }
        for key, most in MOST_SHOWN.items():
            found[key] = [{"file": report["file"], **row} for report in self._reports for row in report[key]][:most]
        return found


def _stored(name: str | Path, kind: Any, options: dict[str, Any]) -> Any:
    node = find_data(str(name), kind, "file or node")
    if options:
        raise InputError(f"Node {node.pk} has its own {' and '.join(options)}: leave that option out.")
    return node
