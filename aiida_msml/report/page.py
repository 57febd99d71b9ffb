"""Gathers a process's results for the report."""

from pathlib import Path
from typing import Any

import yaml
from aiida import orm

from aiida_msml.calculations.inputs import in_order
from aiida_msml.engine.analysis.accuracy import match
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.study import StudySettings
from aiida_msml.report import figures
from aiida_msml.report.comparison import comparison_context
from aiida_msml.report.decay_modes import decay_sections
from aiida_msml.report.kinetics import kinetics_sections
from aiida_msml.report.origin import origin_of
from aiida_msml.report.rendering import render, write_tables
from aiida_msml.workchains.lookup import LOOP, STUDY, results_of

STUDIES = (STUDY, LOOP)
LISTED_NODES = ("model", "dataset", "thresholds", "ensemble", "kinetics", "decay_modes")


def write_report(
    process: orm.ProcessNode, path: Path | str, csv_folder: Path | str | None = None, force: bool = False
) -> list[Path]:
    """Report on a study or an active-learning loop, also before it ends, or on dynamics, analysis or a comparison.

    Gives the tables written to `csv_folder`, one for each chart. Other files there are overwritten only by `force`.
    """
    if process.process_label == "compare_ensembles":
        page, charts = render("comparison.html", comparison_context(process))
    else:
        page, charts = render("report.html", _context(process))
    tables = write_tables(charts, Path(csv_folder), force) if csv_folder else []
    Path(path).write_text(page, encoding="utf-8")
    return tables


def _context(process: orm.ProcessNode) -> dict[str, Any]:
    outputs, inputs = results_of(process), process.base.links.get_incoming(orm.Data).nested()
    if process.process_type not in STUDIES and not outputs.keys() & {"populations", "kinetics"}:
        raise InputError(
            f"{process.process_label} {process.pk} has no report: name a study, or finished dynamics or analysis."
        )
    nodes, settings = {**inputs, **outputs}, inputs["settings"].get_dict() if "settings" in inputs else {}
    context = {
        "process": process,
        **_subject(nodes),
        "settings": yaml.safe_dump(settings, default_flow_style=None, width=100),
        "nodes": {port: nodes[port] for port in LISTED_NODES if port in nodes},
        "modes": [node.base.attributes.get("frequencies") for node in in_order(outputs.get("modes", {}))],
        "decay": decay_sections(outputs["decay_modes"].read()) if "decay_modes" in outputs else None,
        **dict.fromkeys(("study", "summary", "stability", "ensemble", "kinetics", "direct", "imported")),
    }
    if "ensemble" in nodes:
        context.update(origin_of(nodes["ensemble"]))
    if process.process_type in STUDIES:
        context.update(_learning(StudySettings.parse(settings), outputs))
    if outputs.keys() & {"populations", "kinetics"}:
        context.update(ensemble=nodes["ensemble"].base.attributes.all, kinetics=kinetics_sections(outputs))
    return context


def _subject(nodes: dict[str, Any]) -> dict[str, Any]:
    if structures := nodes.get("structures"):
        isomers = [node.label or name for name, node in sorted(structures.items())]
        return {"formula": in_order(structures)[0].get_formula(), "isomers": isomers}
    # An ensemble that is imported, or continues another, has no structures of its own.
    count = len(nodes["kinetics" if "kinetics" in nodes else "populations"].base.attributes.get("half_lives"))
    return {
        "formula": nodes["ensemble"].base.attributes.get("formula"),
        "isomers": [f"isomer {n}" for n in range(count)],
    }


def _learning(study: StudySettings, outputs: dict[str, Any]) -> dict[str, Any]:
    history = [row.get_dict() for row in in_order(outputs.get("history", {}))]
    context: dict[str, Any] = {"study": study, "history": history, "trust": None}
    context.update(
        {name: outputs[name].get_dict() if name in outputs else None for name in ("summary", "learning_curve")}
    )
    best = context["summary"] and context["summary"]["best_iteration"]
    context["stability"] = next((row.get("stability") for row in history if row["iteration"] == best), None)
    if history:
        context["convergence_chart"] = figures.convergence(history, study.learning.certain_fraction)
        context["error_chart"] = figures.batch_errors(history, study.learning.trust)
    if trust := outputs.get("trust"):
        pairs = list(match(trust["dataset"].frames(), trust["predictions"].frames()))
        context.update(trust=trust["verdict"].get_dict(), parity_chart=figures.parity(pairs) if pairs else None)
    return context
