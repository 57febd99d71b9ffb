"""Gathers a process's results and fills the template."""

from pathlib import Path
from typing import Any

import jinja2
import yaml
from aiida import orm

from aiida_msml.calculations.inputs import in_order
from aiida_msml.engine.analysis.accuracy import match
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.jobs import LabelSettings
from aiida_msml.engine.settings.study import StudySettings
from aiida_msml.report import figures
from aiida_msml.workchains.lookup import LOOP, STUDY, job_that_ran, loop_that_gave, results_of

STUDIES = (STUDY, LOOP)


def write_report(process: orm.ProcessNode, path: Path | str) -> None:
    """Report on a study or an active-learning loop, also before it ends, or on a finished dynamics workchain."""
    outputs = results_of(process)
    if process.process_type not in STUDIES and "populations" not in outputs:
        raise InputError(f"{process.process_label} {process.pk} has no report: name a study, or finished dynamics.")
    inputs: Any = process.inputs
    settings = inputs.settings.get_dict()
    is_direct = process.process_type not in STUDIES and "model" not in inputs
    context = {
        "process": process,
        **_subject(inputs, outputs),
        "settings": yaml.safe_dump(settings, default_flow_style=None, width=100),
        "nodes": {port: outputs[port] for port in ("model", "dataset", "thresholds", "ensemble") if port in outputs},
        "modes": [node.base.attributes.get("frequencies") for node in in_order(outputs.get("modes", {}))],
        "direct": LabelSettings.parse({"reference": settings["reference"]}).reference.level if is_direct else None,
        "study": None,
        "summary": None,
        "ensemble": None,
    }
    if process.process_type in STUDIES:
        context.update(_learning(StudySettings.parse(settings), outputs))
    elif not is_direct and (loop := loop_that_gave(inputs.model)):
        context["summary"] = loop.outputs.summary.get_dict()
    if "populations" in outputs:
        ensemble = outputs["ensemble"]
        job = job_that_ran(ensemble)
        context.update(
            ensemble=ensemble.base.attributes.all,
            flagged="thresholds" in job.inputs,
            decay_gap=job.outputs.summary["decay_gap"],
            half_lives=outputs["populations"].base.attributes.get("half_lives"),
            population_figures=figures.populations(outputs["populations"]),
        )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("aiida_msml.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["number"] = lambda value, digits=3: "n/a" if value is None else f"{value:.{digits}f}"
    environment.filters["percent"] = lambda value: f"{100 * value:.1f} %"
    Path(path).write_text(environment.get_template("report.html").render(context), encoding="utf-8")


def _subject(inputs: Any, outputs: dict[str, Any]) -> dict[str, Any]:
    if "structures" in inputs:
        isomers = [node.label or name for name, node in sorted(inputs.structures.items())]
        return {"formula": in_order(inputs.structures)[0].get_formula(), "isomers": isomers}
    # An ensemble that continues another has no structures of its own.
    count = len(outputs["populations"].base.attributes.get("half_lives"))
    return {
        "formula": outputs["ensemble"].base.attributes.get("formula"),
        "isomers": [f"isomer {n}" for n in range(count)],
    }


def _learning(study: StudySettings, outputs: dict[str, Any]) -> dict[str, Any]:
    history = [row.get_dict() for row in in_order(outputs.get("history", {}))]
    context: dict[str, Any] = {"study": study, "history": history, "trust": None}
    context.update(
        {name: outputs[name].get_dict() if name in outputs else None for name in ("summary", "learning_curve")}
    )
    if history:
        context["convergence_figure"] = figures.convergence(history, study.learning.certain_fraction)
        context["error_figure"] = figures.batch_errors(history, study.learning.trust)
    if trust := outputs.get("trust"):
        pairs = list(match(trust["dataset"].frames(), trust["predictions"].frames()))
        context.update(trust=trust["verdict"].get_dict(), parity_figure=figures.parity(pairs) if pairs else None)
    return context
