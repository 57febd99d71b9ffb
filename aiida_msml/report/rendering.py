"""Fills a template, and writes the page and the tables of its charts."""

from pathlib import Path
from typing import Any

import jinja2

from aiida_msml.engine.analysis.findings import femtoseconds, share
from aiida_msml.engine.errors import InputError
from aiida_msml.report.charts import Chart


def render(template: str, context: dict[str, Any]) -> tuple[str, list[Chart]]:
    """The page, and the charts that it shows."""
    charts: list[Chart] = []
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("aiida_msml.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals["note_shown"] = charts.append
    environment.filters["number"] = lambda value, digits=3: "n/a" if value is None else f"{value:.{digits}f}"
    environment.filters["percent"] = lambda value: f"{100 * value:.1f} %"
    environment.filters.update(fs=femtoseconds, share=share)
    return environment.get_template(template).render(context), charts


def write_tables(charts: list[Chart], folder: Path, force: bool) -> list[Path]:
    tables = {folder / f"{chart.name}.csv": chart.csv.encode() for chart in charts}
    for path, content in tables.items():
        if not force and path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} exists: choose another folder, or give `--force` to overwrite it.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in tables.items():
        path.write_bytes(content)
    return list(tables)
