"""Calcfunctions that bring in other programs' trajectories.

All the files are one folder node: a node for each would make thousands of links. They stream into the repository,
and out of it a trajectory at a time.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from aiida import orm
from aiida.engine import calcfunction

from aiida_msml.data_types import EnsembleData
from aiida_msml.engine.formats.runs.assembly import check_sources, import_ensemble
from aiida_msml.engine.formats.runs.sources import Source, find_sources
from aiida_msml.engine.settings.trajectory_import import TrajectoryImportSettings


def source_nodes(sources: Sequence[Source]) -> tuple[orm.FolderData, orm.List]:
    """The files, under the names of their sources, and a list of which is what."""
    folder, listing = orm.FolderData(), []
    for source in sources:
        files = {}
        for role, path in {} if source.excluded else source.files.items():
            stored = PurePosixPath(source.name)
            files[role] = str(stored if stored.name == path.name and len(source.files) == 1 else stored / path.name)
            folder.base.repository.put_object_from_file(str(path), files[role])
        listing.append({"name": source.name, "format": source.format, "files": files, "excluded": source.excluded})
    return folder, orm.List(listing)


def stored_sources(files: orm.FolderData, listing: orm.List) -> Iterator[Source]:
    """Each source's files are on disk until the next is asked for."""
    for entry in listing.get_list():
        with tempfile.TemporaryDirectory() as scratch:
            paths = {role: Path(scratch) / PurePosixPath(name).name for role, name in entry["files"].items()}
            for role, path in paths.items():
                with files.base.repository.open(entry["files"][role], "rb") as stream, path.open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
            yield Source(entry["name"], entry["format"], paths, entry["excluded"])


@calcfunction
def import_trajectories(files: orm.FolderData, sources: orm.List, settings: orm.Dict) -> dict[str, orm.Data]:
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch) / "ensemble.h5"
        parsed = TrajectoryImportSettings.parse(settings.get_dict())
        warnings = import_ensemble(stored_sources(files, sources), target, parsed)
        return {"ensemble": EnsembleData.from_file(target), "warnings": orm.List(warnings)}


def import_paths(paths: Sequence[Path], settings: TrajectoryImportSettings) -> dict[str, orm.Data]:
    """The outputs `ensemble` and `warnings`. Bad files are refused before anything is stored."""
    sources = find_sources(paths)
    check_sources(sources, settings)
    return dict(import_trajectories(*source_nodes(sources), orm.Dict(settings.resolved())))
