"""The table of formats, and the search for trajectories under the paths that a user gives."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import h5py

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.runs import extended_xyz, h5md, newtonx, own_hdf5, pyrai2md, sharc
from aiida_msml.engine.formats.runs.run import Files, Run
from aiida_msml.engine.formats.text import head

MAX_DEPTH = 8
MAX_FOLDERS = 200_000
EXCLUSION_MARK = "dont_analyze"  # left by SHARC's diagnostics.py
FILE_SUFFIXES = (".xyz", ".extxyz", ".h5", ".hdf5", ".h5md")


@dataclass(frozen=True)
class Format:
    """In the files' names, by role, `*` stands for the title of a run."""

    read: Callable[[Files, bool], Iterator[Run]]
    outputs: Mapping[str, str] = field(default_factory=dict)  # any of which makes a folder a trajectory's
    companions: Mapping[str, str] = field(default_factory=dict)
    openings: Mapping[str, str] = field(default_factory=dict)  # what tells an output by its content


PYRAI2MD, EXTENDED_XYZ, MLATOM, NEWTON_X_NS, ENSEMBLE = (
    "PyRAI2MD",
    "extended XYZ",
    "MLatom",
    "Newton-X NS",
    "aiida-msml",
)
FORMATS = {
    "SHARC": Format(
        sharc.read,
        {"dat": "output.dat", "lis": "output.lis", "xyz": "output.xyz"},
        {"netcdf": "output.dat.nc", "input": "input", "geom": "geom"},
        {
            "dat": r"sharc_version|!\s*maxmult",
            "lis": r"step\s*\|\s*time\s*\|\s*state",
            "xyz": r"(?m)^\s*t\s*=\s*[\d.]+(\s+\d+){1,2}\s*$",
        },
    ),
    "Newton-X": Format(
        newtonx.read,
        {"out": "dyn.out", "energies": "en.dat", "xyz": "dyn.xyz"},
        {"properties": "properties", "control": "../control.dyn"},
        {"out": r"molecular\s+dynamics\s+on\s+state"},
    ),
    PYRAI2MD: Format(
        pyrai2md.read,
        {role: f"*.{role}" for role in ("md.xyz", "md.energies")},
        {"input": "input"} | {role: f"*.{role}" for role in ("md.velo", "sh.xyz", "sh.energies", "sh.velo")},
        {"md.xyz": r"coord\s+\d+\s+state\s+\d"},
    ),
    EXTENDED_XYZ: Format(extended_xyz.read, openings={"xyz": r"(?m)^(?=.*\btime\s*=)(?=.*\bstate\s*=)"}),
    MLATOM: Format(h5md.read_mlatom),
    NEWTON_X_NS: Format(h5md.read_newtonx),
    ENSEMBLE: Format(own_hdf5.read),
}


@dataclass(frozen=True)
class Source:
    """A trajectory's folder or a file of trajectories. Its name is relative to the folder that holds them all."""

    name: str
    format: str = ""  # none, for a folder that stands among trajectories but has no output
    files: Files = field(default_factory=dict)
    excluded: bool = False


def identify(path: Path) -> tuple[str, str] | None:
    """The format and the role of a file, by its content."""
    if h5py.is_hdf5(path):
        try:
            with h5py.File(path) as file:
                if h5md.PARTICLES in file:
                    return NEWTON_X_NS if h5md.NEWTON_X_STATE in file else MLATOM, "h5"
                return (ENSEMBLE, "h5") if file.attrs.get("kind") == "ensemble" else None
        except OSError, KeyError, RuntimeError:
            return MLATOM, "h5"  # damaged: its reader says so
    opening = head(path).lower()
    roles = ((name, role, pattern) for name, kind in FORMATS.items() for role, pattern in kind.openings.items())
    return next(((name, role) for name, role, pattern in roles if re.search(pattern, opening)), None)


def _named_files(folder: Path, kind: Format, title: str) -> dict[str, Path]:
    paths = {role: folder / name.replace("*", title) for role, name in {**kind.outputs, **kind.companions}.items()}
    return {role: Path(os.path.normpath(path)) for role, path in paths.items() if path.is_file()}


def _titles(kind: Format, names: Sequence[str]) -> list[str]:
    patterns = [re.escape(pattern).replace(r"\*", "(.+)") for pattern in kind.outputs.values()]
    found = (re.fullmatch(pattern, name) for pattern in patterns for name in names)
    return sorted({"".join(match.groups()) for match in found if match}, key=_natural)


def _natural(name: object) -> list[object]:
    return [int(part) if index % 2 else part.lower() for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def _home(folder: Path) -> Path:
    return folder.parent if folder.name == "RESULTS" else folder


def _from_file(path: Path) -> Source:
    by_name = [name for name, kind in FORMATS.items() if _titles(kind, [path.name])]
    if (found := identify(path)) is None and not by_name:
        raise InputError(
            f"{path.name} is not a trajectory of {', '.join(FORMATS)}: give a trajectory's folder, or extended XYZ "
            "with `time=` and `state=` in each frame."
        )
    name, own = (found[0], {found[1]: path}) if found else (by_name[0], {})
    titles = _titles(FORMATS[name], [path.name])
    # A file that was renamed stands alone, since the files beside it may be another run's.
    files = _named_files(path.parent, FORMATS[name], titles[0]) if titles else own
    return Source(str(_home(path.parent) / titles[0] if titles else path), name, files)


def _in_folder(folder: Path, names: Sequence[str]) -> list[Source]:
    sources = []
    for name, kind in FORMATS.items():
        titles = _titles(kind, names)
        for title in titles:
            files = _named_files(folder, kind, title)
            if files.keys() & kind.outputs == {"xyz"} and (identify(files["xyz"]) or [name])[0] != name:
                continue  # `output.xyz` is a name that anyone might choose
            sources.append(Source(str(_home(folder) / title if len(titles) > 1 else _home(folder)), name, files))
    return sources


class _Search:
    def __init__(self) -> None:
        self._visited: set[Path] = set()

    def under(self, folder: Path, depth: int = 0) -> list[Source]:
        if depth > MAX_DEPTH or len(self._visited) > MAX_FOLDERS:
            raise InputError(
                f"The search for trajectories stops at {MAX_DEPTH} levels and {MAX_FOLDERS:,} folders, "
                f"and has come to {folder}: give a folder nearer to them."
            )
        self._visited.add(folder.resolve())
        entries = sorted((path for path in folder.iterdir() if path.name[0] != "."), key=_natural)
        names = [path.name for path in entries]
        own = _in_folder(folder, names)
        if own and own[0].format != PYRAI2MD:  # whose folders may hold further runs
            return [replace(source, excluded=depth > 0 and EXCLUSION_MARK in map(str.lower, names)) for source in own]
        if "RESULTS" in names and (folder / "RESULTS").is_dir() and (inside := self.under(folder / "RESULTS", depth)):
            return inside  # and not the copies in Newton-X's other folders
        below = {
            path: self.under(path, depth + 1)
            for path in entries
            if path.is_dir() and path.resolve() not in self._visited
        }
        # TRAJ17 without output, among TRAJ1 to TRAJ500, is a trajectory that failed.
        series = {re.sub(r"\d+", "#", path.name) for path, found in below.items() if found}
        for path, found in below.items():
            own += found or ([Source(str(path))] if re.sub(r"\d+", "#", path.name) in series else [])
        loose = _files(entries)
        if any(FORMATS[each.format].outputs for each in own if each.format):  # ours, beside these, are their exports
            loose = [each for each in loose if each.format in (MLATOM, NEWTON_X_NS)]
        return loose + own


def _files(entries: Sequence[Path]) -> list[Source]:
    files = {path: identify(path) for path in entries if path.suffix.lower() in FILE_SUFFIXES and path.is_file()}
    series = {re.sub(r"\d+", "#", path.name) for path, found in files.items() if found}
    return [
        Source(str(path), found[0], {found[1]: path}) if found else Source(str(path))
        for path, found in files.items()
        if found or re.sub(r"\d+", "#", path.name) in series
    ]


def find_sources(paths: Sequence[Path]) -> list[Source]:
    """In the order of the paths, and within each in natural order. A trajectory that is named twice counts once."""
    found: dict[object, Source] = {}
    for given in paths:
        path = Path(os.path.abspath(given))  # noqa: PTH100 (a link keeps its name)
        if not (sources := _Search().under(path) if path.is_dir() else [_from_file(path)]):
            raise InputError(
                f"There is no trajectory in {given}: give a folder with SHARC's output.dat or output.xyz, Newton-X's "
                "RESULTS/dyn.out, PyRAI2MD's .md.xyz, H5MD or extended XYZ files, or a folder of such folders."
            )
        for source in sources:
            found.setdefault(frozenset(file.resolve() for file in source.files.values()) or source.name, source)
    root = os.path.commonpath([Path(source.name).parent for source in found.values()])
    return [replace(source, name=Path(source.name).relative_to(root).as_posix()) for source in found.values()]
