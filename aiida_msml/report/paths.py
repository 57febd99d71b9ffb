"""The energies along a path, beside those of the same geometries at other levels: as a picture, or as CSV."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from aiida_msml.calculations.paths import PathCalculation
from aiida_msml.data_types import DatasetData
from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.paths import PathSettings
from aiida_msml.report.charts import COLOURS

SUFFIXES = (".svg", ".png", ".pdf", ".csv")
STYLES = ("o-", "s--", "^:", "D-.")  # one for each level
MAX_MAPPED_STATES = 4
TITLE_LENGTH = 40


@dataclass(frozen=True)
class Profile:
    axes: list[str]
    coordinates: Floats  # (points, axes); for a scan its whole grid, the last axis varying fastest
    shape: tuple[int, ...]
    levels: list[tuple[str, Floats]]  # each with its energies (points, states); NaN where a point has none


def path_profile(path: DatasetData, others: Sequence[DatasetData] = ()) -> Profile:
    """`others` are matched to the path by geometry, so they may be in any order, lack frames or have more."""
    job = path.creator
    if job is None or job.process_class is not PathCalculation or job.outputs.dataset.uuid != path.uuid:
        raise InputError(f"Dataset {path.pk} is no path: name the result of `msml path` first, and others after it.")
    summary, [frames] = job.outputs.summary, path.frames()
    if not summary["axes"]:
        raise InputError(f"A {summary['kind']} is a single point: plot a scan, a mep or an interpolation.")
    coordinates, rows, shape = np.array(summary["coordinates"]), np.arange(len(frames)), (len(frames),)
    if scanned := PathSettings.parse(job.inputs.settings.get_dict()).scan.coordinates:
        grids = np.meshgrid(*(coordinate.values for coordinate in scanned), indexing="ij")
        coordinates, shape = np.stack(grids, axis=-1).reshape(-1, len(scanned)), grids[0].shape
        rows = frames.origins["step"]

    levels = []
    for dataset in (path, *others):
        found: dict[str, Floats] = {}
        for block in (block for block in dataset.frames() if block.n_states):
            known = dict(zip(block.keys().tolist(), block.energies, strict=True))
            for row, key in zip(rows, frames.keys().tolist(), strict=True):
                if key in known:
                    energies = found.setdefault(block.level, np.full((len(coordinates), block.n_states), np.nan))
                    energies[row, : block.n_states] = known[key][: energies.shape[1]]
        if not found:
            raise InputError(f"Dataset {dataset.pk} has no labels on this path: make it with `msml label {path.pk}`.")
        levels += [(level or "unknown level", energies) for level, energies in found.items()]
    return Profile(summary["axes"], coordinates, shape, levels)


def write_profile(profile: Profile, file: Path) -> None:
    """The suffix picks the format."""
    suffix = file.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"A path cannot be written as {file.name}: end the name with one of {', '.join(SUFFIXES)}.")
    if suffix == ".csv":
        return _write_table(profile, file)
    if len(profile.levels) > len(STYLES):
        raise InputError(f"A picture holds {len(STYLES)} levels, not {len(profile.levels)}: give fewer, or write CSV.")
    with rc_context({"text.parse_math": False}):  # a level is the user's text
        (_curves if len(profile.axes) == 1 else _maps)(profile, _above_common_zero(profile)).savefig(file, dpi=150)


def _write_table(profile: Profile, file: Path) -> None:
    names = [f"E{state} at {level} (eV)" for level, values in profile.levels for state in range(values.shape[1])]
    numbers = np.hstack([profile.coordinates, *(values for _, values in profile.levels)])
    with file.open("w", encoding="utf-8", newline="") as text:
        table = csv.writer(text)
        table.writerow([*profile.axes, *names])
        table.writerows(["" if np.isnan(number) else number for number in row] for row in numbers.tolist())


def _above_common_zero(profile: Profile) -> list[Floats]:
    """Every level's zero is its ground state at one geometry: the first level's lowest, of those that all have."""
    ground = np.array([energies[:, 0] for _, energies in profile.levels])
    shared = np.isfinite(ground).all(axis=0)
    if not shared.any():
        raise InputError("No point of the path has labels at all these levels: plot fewer together.")
    zero = np.where(shared, ground[0], np.inf).argmin()
    return [energies - energies[zero, 0] for _, energies in profile.levels]


def _curves(profile: Profile, relative: Sequence[Floats]) -> Figure:
    figure = Figure((7.2, 4.8), layout="constrained")
    panel = figure.subplots()
    for (level, _), energies, style in zip(profile.levels, relative, STYLES, strict=False):
        for state, curve in enumerate(energies.T):
            colour, name = COLOURS[state % len(COLOURS)], f"S{state}, {level[:TITLE_LENGTH]}"
            panel.plot(profile.coordinates[:, 0], curve, style, color=colour, markersize=4, label=name)
    panel.set(xlabel=profile.axes[0], ylabel="Relative energy (eV)")
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=min(len(relative), 2), frameon=False, fontsize="small")
    return figure


def _maps(profile: Profile, relative: Sequence[Floats]) -> Figure:
    """A row for each level and a column for each of the lowest states, which has one colour scale."""
    states = min(MAX_MAPPED_STATES, *(energies.shape[1] for energies in relative))
    figure = Figure((4.4 * states, 3.4 * len(relative)), layout="constrained")
    panels = figure.subplots(len(relative), states, squeeze=False, sharex=True, sharey=True)
    first, second = profile.coordinates.T.reshape(2, *profile.shape)
    for state, column in enumerate(panels.T):
        surfaces = np.array([energies[:, state].reshape(profile.shape) for energies in relative])
        for panel, surface, (level, _) in zip(column, surfaces, profile.levels, strict=True):
            mesh = panel.pcolormesh(first, second, surface, vmin=np.nanmin(surfaces), vmax=np.nanmax(surfaces))
            panel.contour(first, second, surface, colors="white", linewidths=0.5)
            panel.set(xlabel=profile.axes[0], ylabel=profile.axes[1])
            panel.set_title(f"S{state}, {level[:TITLE_LENGTH]}", fontsize="medium")
            panel.label_outer()
        figure.colorbar(mesh, ax=column, label="Relative energy (eV)")
    return figure
