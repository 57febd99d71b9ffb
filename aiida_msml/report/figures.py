"""The charts of active learning and the trust check."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from aiida_msml.engine.analysis.accuracy import Pair, quantities
from aiida_msml.engine.records.frames import TRUST_HOP
from aiida_msml.engine.settings.learning import TrustSettings
from aiida_msml.report.charts import Chart, panels

UNITS = {"energy": "eV", "gap": "eV", "force": "eV/Å"}
MAX_POINTS = 1500


def _by_iteration(panel: Any, history: Sequence[dict[str, Any]]) -> None:
    panel.set(xlabel="Iteration", xlim=(0.4, len(history) + 0.6))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def convergence(history: Sequence[dict[str, Any]], target: float) -> Chart:
    figure, (certain, sampled) = panels(2)
    iterations = [row["iteration"] for row in history]
    columns = {"iteration": iterations, "certain (%)": [100 * row["certain"] for row in history]}
    certain.plot(iterations, columns["certain (%)"], "o-")
    certain.axhline(100 * target, color="grey", linestyle="--", linewidth=1)
    certain.set(ylabel="Certain trajectories (%)", ylim=(-3, 103))
    stacked = np.zeros(len(history))
    for reason in sorted({reason for row in history for reason in row["sampled"]}):
        columns[f"sampled: {reason}"] = counts = [row["sampled"].get(reason, 0) for row in history]
        sampled.bar(iterations, counts, bottom=stacked, label=reason.replace("_", " "))
        stacked += counts
    sampled.set(ylabel="Points sampled")
    if stacked.any():
        sampled.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    for panel in (certain, sampled):
        _by_iteration(panel, history)
    return Chart.of("convergence", figure, "Certain trajectories and sampled points per iteration", columns)


def batch_errors(history: Sequence[dict[str, Any]], bounds: TrustSettings) -> Chart:
    figure, axes = panels(3)
    columns: dict[str, Any] = {"iteration": [row["iteration"] for row in history]}
    series = {
        "new labels": ("o-", [row["batch_mae"] for row in history]),
        "validation set": (".-", [row["validation_mae"] for row in history]),
        "trust check": ("D", [row["trust"] and row["trust"]["mae"] for row in history]),
    }
    for panel, (name, unit), bound in zip(axes, UNITS.items(), (bounds.energy_mae, bounds.gap_mae, None), strict=True):
        for label, (style, errors) in series.items():
            values = np.array([error and error[name] for error in errors], dtype=float)
            columns[f"{name} MAE, {label} ({unit})"] = values
            panel.plot(columns["iteration"], values, style, label=label, markersize=5)
        if bound:
            panel.axhline(bound, color="grey", linestyle="--", linewidth=1)
        panel.set(ylabel=f"{name.capitalize()} MAE ({unit})", yscale="log")
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.yaxis.set_major_formatter(FormatStrFormatter("%g"))
        panel.yaxis.set_minor_formatter(NullFormatter())
        _by_iteration(panel, history)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return Chart.of("errors", figure, "Mean absolute errors per iteration", columns)


def parity(pairs: Sequence[Pair]) -> Chart:
    figure, axes = panels(3, height=3.4)
    table = []
    at_hop = np.concatenate([truth.origins["reason"] == TRUST_HOP.encode() for truth, _ in pairs])
    for panel, (name, unit) in zip(axes, UNITS.items(), strict=True):
        truth, guess = (np.concatenate([quantities(pair[side])[name] for pair in pairs]) for side in (0, 1))
        if name == "energy":
            truth, guess = truth - truth.min(), guess - truth.min()
        for rows, label in ((~at_hop, "random frames"), (at_hop, "hop points")):
            every = truth[rows].size // MAX_POINTS + 1
            points = truth[rows].ravel()[::every], guess[rows].ravel()[::every]
            panel.plot(*points, ".", markersize=4, alpha=0.7, label=label)
            table += [(f"{name} ({unit})", label, *point) for point in zip(*points, strict=True)]
        panel.axline((truth.min(), truth.min()), slope=1, color="grey", linewidth=0.8)
        title = "Energy above the lowest" if name == "energy" else name.capitalize()
        panel.set(title=f"{title} ({unit})", xlabel="Reference", ylabel="Model")
    axes[0].legend(frameon=False, fontsize="small")
    columns = dict(zip(("quantity", "frames", "reference", "model"), zip(*table, strict=True), strict=True))
    return Chart.of("parity", figure, "Model against reference: energies, gaps and forces", columns)
