"""What the command line says about kinetics, and `msml compare`."""

from pathlib import Path
from typing import Any

import click

from aiida_msml.cli.common import OUTPUT_FILE, JsonOnly, Lines, Result, command, label_option, set_option
from aiida_msml.cli.reports import check_report_path, report_on

CURVES = ("time", "observed", "populations", "lower", "upper")


def describe_kinetics(node: Any) -> Result:
    """Of a `KineticsData`. `populations` has one list per state, over all the trajectories; the rest is per isomer."""
    from aiida_msml.engine.analysis.findings import findings

    kinetics, attributes = node.read(), node.base.attributes
    isomers = kinetics["isomers"]
    return {
        "kinetics": node.uuid,
        "states": JsonOnly(kinetics["states"]),
        "time": JsonOnly(kinetics["time"]),
        "populations": JsonOnly(kinetics["populations"]),
        "half_lives_fs": JsonOnly(attributes.get("half_lives")),
        "mean_decay_times_fs": JsonOnly(attributes.get("mean_decay_times")),
        "lifetimes_fs": JsonOnly(attributes.get("lifetimes")),
        "yields": JsonOnly(attributes.get("yields")),
        "isomers": JsonOnly(map(_in_brief, isomers)),
        "findings": _lines([[line for lines in findings(kinetics, one).values() for line in lines] for one in isomers]),
    }


def _in_brief(isomer: Result) -> Result:
    """Without the curves and maps, which the report's tables have."""
    products = {
        scheme: {**_without(found, CURVES), "products": [_without(one, CURVES) for one in found["products"]]}
        for scheme, found in isomer["products"].items()
    }
    spectrum = isomer["spectrum"] and {key: isomer["spectrum"][key] for key in ("kind", "samples", "peak")}
    hops = [_without(one, ("map",)) for one in isomer["hops"]]
    return {**_without(isomer, (*CURVES, "traces")), "products": products, "hops": hops, "spectrum": spectrum}


def _without(record: Result, keys: tuple[str, ...]) -> Result:
    return {key: value for key, value in record.items() if key not in keys}


def _lines(by_isomer: list[list[str]]) -> Lines:
    prefix = "Isomer {}: " if len(by_isomer) > 1 else ""
    return Lines(prefix.format(number) + line for number, lines in enumerate(by_isomer) for line in lines)


@command()
@click.argument("first")
@click.argument("second")
@click.option("-o", "--output", type=OUTPUT_FILE, help="Also write the comparison as a web page.")
@set_option
@label_option
def compare(first: str, second: str, output: Path | None, assignments: tuple[str, ...], label: str | None) -> Result:
    """Test whether two ensembles differ in their populations, lifetimes and yields.

    FIRST and SECOND are ensembles, or processes that made or analysed them. The settings are those of the kinetics,
    and start from the ones that FIRST was analysed with.
    """
    from aiida import orm

    from aiida_msml.calculations.kinetics import compare_ensembles
    from aiida_msml.cli.settings_text import parse_assignments
    from aiida_msml.engine.analysis.comparison import SIDES, check_comparable
    from aiida_msml.engine.analysis.findings import comparison_findings
    from aiida_msml.engine.settings.base import merge
    from aiida_msml.engine.settings.kinetics import KineticsSettings

    (one, earlier), (other, _) = _ensemble_and_settings(first), _ensemble_and_settings(second)
    settings = KineticsSettings.parse(merge(earlier, parse_assignments(assignments)))
    if output:
        check_report_path(output)
    with one.open() as a, other.open() as b:
        check_comparable(a, b, settings)
    comparison = compare_ensembles(one, other, orm.Dict(settings.resolved()))
    process: Any = comparison.creator
    process.label = label or ""
    pairs = comparison["isomers"]
    verdicts = [pair["differ"] for pair in pairs]
    return {
        "uuid": process.uuid,
        "pk": process.pk,
        "populations_differ": any(verdicts) or (None if None in verdicts else False),
        "isomers": JsonOnly(_without(pair, ("time", *SIDES)) for pair in pairs),
        "findings": _lines([comparison_findings(comparison["states"], pair) for pair in pairs]),
        **(report_on(process, output) if output else {}),
    }


def _ensemble_and_settings(name: str) -> tuple[Any, Result]:
    from aiida import orm

    from aiida_msml.calculations import KineticsCalculation
    from aiida_msml.data_types import EnsembleData, KineticsData
    from aiida_msml.workchains.lookup import find_data, find_node, results_of

    node: Any = find_node(name)
    kinetics = results_of(node).get("kinetics") if isinstance(node, orm.ProcessNode) else node
    if isinstance(kinetics, KineticsData) and (job := kinetics.creator):
        return job.inputs.ensemble, job.inputs.settings.get_dict()
    ensemble = find_data(name, EnsembleData)
    jobs = ensemble.base.links.get_outgoing(orm.CalcJobNode).all_nodes()
    jobs = [job for job in jobs if job.process_type == KineticsCalculation.build_process_type()]
    latest: Any = max(jobs, key=lambda job: job.ctime, default=None)
    return ensemble, latest.inputs.settings.get_dict() if latest else {}


COMMANDS = (compare,)
