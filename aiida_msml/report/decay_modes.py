"""The report's section on decay modes."""

from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from aiida_msml.engine.analysis.decay import sentences
from aiida_msml.engine.records.decay import LEADERS, Channel, Findings, Hotspots, Motion, TargetFindings
from aiida_msml.engine.settings.decay import Target
from aiida_msml.report.charts import COLOURS, Chart, panels
from aiida_msml.report.molecule import clearest_view, draw_molecule

TARGET_AXES: dict[Target, str] = {
    "gap": "Gap (eV)",
    "oscillator_strength": "Oscillator strength",
    "dipole": "Oscillator strength / gap (1/eV)",
}
MOST_TICKS = 30
HOTTEST = 3


def decay_sections(findings: Findings) -> dict[str, Any]:
    return {"problem": findings.problem, "channels": [_channel(findings, channel) for channel in findings.channels]}


def _channel(findings: Findings, channel: Channel) -> dict[str, Any]:
    section = {"title": sentences.title(findings, channel), "channel": channel, "targets": [], "hotspots": None}
    if not channel.targets:
        return {**section, "problem": sentences.why_unranked(channel)}
    name, symbols = f"decay-{channel.isomer}-{channel.source}-{channel.target}", findings.symbols
    if channel.hotspots and channel.hotspots.divergences:
        section["hotspots"] = _hotspot_chart(f"{name}-hotspots", symbols, channel, channel.hotspots)
    targets = [
        {
            "name": sentences.TARGET_NAMES[target],
            "sentences": sentences.about_target(target, found),
            "modes": found.modes,
            "pairs": found.pairs,
            "coordinates": found.coordinates,
            "drawing": _drawing(f"{name}-{target}-modes", symbols, channel, found) if found.significant else None,
            "scatter": _scatter(f"{name}-{target}-frames", target, found) if found.significant else None,
            "curves": _curves(f"{name}-{target}-dii", found) if found.modes else None,
        }
        for target, found in channel.targets.items()
    ]
    return {**section, "problem": None, "about_hotspots": sentences.about_hotspots(channel), "targets": targets}


def _strokes(motion: Motion) -> list[list[int]]:
    """Each member as a line through atoms."""
    if motion.kind == "pyramidalisation":
        return [[a, apex, b, apex, c] for apex, a, b, c in motion.members]
    return [[*chain, chain[0]] if motion.kind == "puckering" else chain for chain in motion.members]


def _drawing(name: str, symbols: list[str], channel: Channel, found: TargetFindings) -> Chart:
    leaders, view = found.significant[:LEADERS], clearest_view(np.array(channel.geometry))
    width, depth = np.ptp(view[:, :2], axis=0) + 1.2
    figure, axes = panels(LEADERS, height=0.5 + min(3.0 * depth / width, 2.6))
    for panel in axes:
        panel.set_axis_off()
    for place, (panel, mode, colour) in enumerate(zip(axes, leaders, COLOURS, strict=False), 1):
        draw_molecule(panel, symbols, view, channel.bonds, _strokes(mode.motion), colour)
        panel.set_title(fill(f"{place}. {mode.motion.name}", 34), color=colour, size="medium")
        panel.set_anchor("N")
    atoms = range(len(symbols))
    columns = {
        "atom": atoms,
        "element": symbols,
        **{f"{axis} (Angstrom)": values for axis, values in zip("xyz", np.transpose(channel.geometry), strict=True)},
        **{mode.motion.name: [int(atom in np.ravel(mode.motion.members)) for atom in atoms] for mode in leaders},
    }
    return Chart.of(name, figure, "The leading coordinates on a starting geometry; equivalent ones are paler", columns)


def _scatter(name: str, target: Target, found: TargetFindings) -> Chart:
    figure, axes = panels(LEADERS, height=2.7)
    (values, *coordinates), leaders = found.scatter, found.significant[:LEADERS]
    columns = {TARGET_AXES[target]: values}
    for panel, mode, own, colour in zip(axes, leaders, coordinates, COLOURS, strict=False):
        columns[label := f"{mode.motion.name} ({mode.motion.unit})"] = own
        panel.plot(own, values, ".", color=colour, markersize=3, alpha=0.6)
        panel.set_xlabel(fill(label, 36))
        panel.locator_params(axis="x", nbins=4)
    for panel in axes[len(leaders) :]:
        panel.set_axis_off()
    axes[0].set_ylabel(TARGET_AXES[target])
    return Chart.of(name, figure, "The target against each of them, in frames before the hop", columns)


def _curves(name: str, found: TargetFindings) -> Chart:
    figure, [panel] = panels(1, height=3.3)
    sizes = np.arange(1, len(found.modes) + 1)
    dii, error, null, spread = np.transpose([(one.dii, one.error, one.null, one.null_spread) for one in found.modes])
    panel.errorbar(sizes, dii, 2 * error, fmt="o-", label="final ranking", zorder=3)
    panel.fill_between(sizes, null - 2 * spread, null + 2 * spread, color="grey", alpha=0.35, lw=0, label="by chance")
    columns: dict[str, Any] = {"final ranking": dii, "standard error": error, "by chance": null, "its spread": spread}
    for label, curve in (
        ("five steps alone", found.five_steps),
        ("direct search", found.direct),
        ("Coulomb terms", found.pairs and found.pairs.curve),
        ("principal components", found.principal_components),
    ):
        if curve:
            panel.plot(range(1, len(curve.dii) + 1), curve.dii, ".--", linewidth=1, label=label, zorder=4)
            columns.update({label: curve.dii, f"{label}: set": ["; ".join(names) for names in curve.sets]})
    panel.set(xlabel="Number of coordinates", ylabel="DII (lower is more informative)", ylim=(0, 1.08))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    numbered = {"coordinates": range(1, max(map(len, columns.values())) + 1), **columns}
    return Chart.of(
        name, figure, "The DII on trajectories that the search did not see, with two standard errors", numbered
    )


def _hotspot_chart(name: str, symbols: list[str], channel: Channel, hotspots: Hotspots) -> Chart:
    figure, (matrix, picture) = panels(2, height=4.0)
    labels = [f"{symbol}{atom}" for atom, symbol in enumerate(symbols)]
    rows = [
        (first, second, divergence, int(index in hotspots.kept))
        for index, (pairs, divergence) in enumerate(zip(hotspots.pairs, hotspots.divergences, strict=True))
        for first, second in pairs
    ]
    grid = np.full((len(symbols), len(symbols)), np.nan)
    for first, second, divergence, _ in rows:
        grid[first, second] = grid[second, first] = divergence
    figure.colorbar(
        matrix.imshow(grid, cmap="magma_r", vmin=0, interpolation="none"), label="Jensen-Shannon divergence"
    )
    ticks = range(0, len(labels), -(-len(labels) // MOST_TICKS))
    matrix.set_xticks(ticks, [labels[tick] for tick in ticks], rotation=90, size="x-small")
    matrix.set_yticks(ticks, [labels[tick] for tick in ticks], size="x-small")
    hottest = [pair for index in hotspots.kept[:HOTTEST] for pair in hotspots.pairs[index]]
    draw_molecule(picture, symbols, clearest_view(np.array(channel.geometry)), channel.bonds, hottest, COLOURS[3])
    columns = dict(zip(("first atom", "second atom", "divergence", "kept"), zip(*rows, strict=True), strict=True))
    return Chart.of(
        name, figure, "How much each Coulomb term differs between the states, and the hottest pairs", columns
    )
