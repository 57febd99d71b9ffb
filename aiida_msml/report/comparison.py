"""The page on two ensembles."""

from typing import Any

import numpy as np
import yaml
from aiida import orm

from aiida_msml.engine.analysis.findings import QUANTITIES, comparison_findings
from aiida_msml.engine.records.kinetics import Record
from aiida_msml.report.charts import COLOURS, Chart, panels
from aiida_msml.report.curves import BAND, draw_band, over_time
from aiida_msml.report.origin import origin_of


def comparison_context(process: orm.ProcessNode) -> dict[str, Any]:
    comparison, inputs = process.outputs.result.get_dict(), process.inputs
    states = comparison["states"]
    return {
        "process": process,
        "sides": [
            {
                "letter": letter,
                "node": node,
                "name": _name(node),
                "attributes": node.base.attributes.all,
                **origin_of(node),
            }
            for letter, node in (("A", inputs.first), ("B", inputs.second))
        ],
        "pairs": [
            {**pair, "findings": comparison_findings(states, pair), "chart": _overlay(f"compared-{n}", states, pair)}
            for n, pair in enumerate(comparison["isomers"])
        ],
        "quantities": QUANTITIES,
        "settings": yaml.safe_dump(inputs.settings.get_dict(), default_flow_style=None, width=100),
    }


def _name(ensemble: orm.Data) -> str:
    """A label is often that of the process that gave it."""
    givers = ensemble.base.links.get_incoming(orm.WorkChainNode).all_nodes()
    return next(filter(None, (node.label for node in (ensemble, *givers))), f"ensemble {ensemble.pk}")


def _overlay(name: str, states: list[str], pair: Record) -> Chart:
    figure, (both, difference) = panels(2, height=3.8)
    time = pair["time"]
    columns = {"time (fs)": time}
    for index, state in enumerate(states):
        colour = COLOURS[index % len(COLOURS)]
        for letter, side, style in (("A", "first", "-"), ("B", "second", "--")):
            band = [pair[side][part][index] for part in BAND]
            columns |= draw_band(both, time, f"{state} in {letter}", band, color=colour, linestyle=style)
        columns[f"{state}, B - A"] = gap = np.subtract(columns[f"{state} in B"], columns[f"{state} in A"])
        difference.plot(time, gap, color=colour)
    difference.axhspan(-pair["by_chance"], pair["by_chance"], color="grey", alpha=0.18, linewidth=0, label="by chance")
    difference.axhline(0, color="grey", linewidth=0.8)
    both.set(ylabel="Population", ylim=(-0.02, 1.05))
    difference.set(ylabel="B - A")
    for panel in (both, difference):
        over_time(panel, time, pair["lifetimes"][0]["first"]["value"] if pair["lifetimes"] else None)
    figure.legend(loc="outside upper center", ncols=7, frameon=False)
    alt = "Populations with 95 % bands, and their differences. By chance, 19 of 20 pairs stay in the grey throughout"
    return Chart.of(name, figure, alt, columns)
