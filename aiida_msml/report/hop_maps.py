"""Hop geometries over two coordinates, and those coordinates along the trajectories."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.records.kinetics import Record
from aiida_msml.report.charts import COLOURS, Chart, literal, panels
from aiida_msml.report.curves import over_time

MAX_VECTOR_POINTS = 1500
LEAST_MAPPED = 10  # hops for a density


def _label(title: str) -> str:
    return title.replace("Angstrom", "Å").replace("degrees", "°")


def _together(axis: Record) -> list[Floats]:
    """The starts and the hops. A signed dihedral runs from 0 to 360 if that keeps them from being cut in two."""
    values = [np.array(axis[name], dtype=float) for name in ("starts", "hops")]
    both = np.concatenate(values)
    is_cut = axis["coordinate"]["dihedral"] == "signed" and np.std(both % 360) < np.std(both)
    return [part % 360 for part in values] if is_cut else values


def hop_map(name: str, states: Sequence[str], hops: Record) -> Chart:
    figure, (points, density, histogram) = panels(3, height=3.5)
    found = hops["map"]
    gaps, classes = np.array(found["gap"], dtype=float), np.array(found["class"])
    titles, axes = [axis["title"] for axis in found["axes"]], [_together(axis) for axis in found["axes"]]
    if len(axes) == 1:  # two atoms have no second coordinate
        titles, axes = [*titles, "Time (fs)"], [*axes, [np.zeros_like(axes[0][0]), np.array(found["time"])]]
    (start_x, x), (start_y, y) = axes
    names = [one["name"] for one in hops["classes"]] or ["hops"]
    style: dict[str, Any] = {"markersize": 4, "markeredgewidth": 0, "rasterized": len(x) > MAX_VECTOR_POINTS}
    points.plot(start_x, start_y, "o", color="#b8bec7", label="starts", **style)
    for index in np.unique(classes):
        points.plot(x[classes == index], y[classes == index], "o", alpha=0.6, label=literal(names[index]), **style)
    figure.legend(loc="outside upper left", ncols=4, frameon=False, markerscale=1.8)

    bins = int(np.clip(np.sqrt(len(x)), 8, 36))
    *_, mesh = density.hist2d(x, y, bins, weights=np.full(len(x), 1 / len(x)), cmap="Blues", rasterized=True)
    figure.colorbar(mesh, ax=density, label="Share of hops")
    points.set(xlabel=_label(titles[0]), ylabel=_label(titles[1]))
    density.set(xlabel=_label(titles[0]), visible=len(x) >= LEAST_MAPPED)
    mesh.colorbar.ax.set_visible(len(x) >= LEAST_MAPPED)
    known = gaps[np.isfinite(gaps)]
    histogram.hist(known, bins, range=(known.min(initial=0), known.max(initial=0.01)))
    histogram.set(xlabel="Gap (eV)", ylabel="Hops", visible=bool(len(known)))
    columns = {
        "geometry": [names[index] for index in classes] + ["start"] * len(start_x),
        **{title: np.concatenate([at_hops, starts]) for title, (starts, at_hops) in zip(titles, axes, strict=True)},
        "trajectory": found["trajectory"],
        "time (fs)": found["time"],
        "gap (eV)": gaps,
    }
    pair = f"from {states[hops['source']]} to {states[hops['target']]}"
    chosen = (
        ", over the coordinates that change most on the way" if all(axis["chosen"] for axis in found["axes"]) else ""
    )
    return Chart.of(name, figure, f"Geometries and gaps of the hops {pair}{chosen}", columns)


def traces(name: str, found: Record) -> Chart:
    count = len(found["coordinates"])
    figure, axes = panels(2 * count, height=3.2, width_ratios=[4, 1] * count)
    time, states = np.array(found["time"]), np.array(found["states"])
    columns: dict[str, Any] = {"time (fs)": time}
    for coordinate, (along, ends) in zip(found["coordinates"], axes.reshape(count, 2), strict=True):
        title, values, edges = coordinate["title"], np.array(coordinate["along"], dtype=float), coordinate["edges"]
        columns |= {f"{title}, trajectory {n}": row for n, row in zip(found["trajectories"], values, strict=True)}
        # Lines go on to the first frame after a hop, and are cut where a signed dihedral comes round.
        drawn = np.where(abs(np.diff(values, axis=1, prepend=values[:, :1])) > 180, np.nan, values)
        for label, colour, shown in (("ground state", COLOURS[0], states == 0), ("excited", COLOURS[1], states > 0)):
            shown[:, 1:] |= shown[:, :-1].copy()
            lines = along.plot(time, np.where(shown, drawn, np.nan).T, color=colour, linewidth=0.6, alpha=0.6)
            lines[0].set_label(label)
        over_time(along, found["time"])
        along.set(ylabel=_label(title))
        ends.sharey(along)
        ends.stairs(coordinate["ends"], edges, orientation="horizontal", fill=True, color=COLOURS[-1])
        ends.set(xlabel="All ends")
        ends.tick_params(labelleft=False)
        columns |= {f"{title}, bin from": edges[:-1], f"{title}, ends in bin": coordinate["ends"]}
    columns |= {f"state, trajectory {n}": row for n, row in zip(found["trajectories"], states, strict=True)}
    legend = figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
    for line in legend.get_lines():
        line.set(linewidth=2, alpha=1)
    alt = f"The first {len(states)} trajectories along the map's coordinates, and where all the sound ones end"
    return Chart.of(name, figure, alt, columns)
