"""The commands that analyse an ensemble, and compare two."""

from pathlib import Path
from typing import Any

import click

from aiida_msml.cli import common
from aiida_msml.cli.common import INPUT_FILE, OUTPUT_FILE, Result, command
from aiida_msml.cli.reports import check_report_path, report_on


@command()
@click.argument("ensemble")
@click.option("-o", "--output", type=OUTPUT_FILE, help="Also write the report.")
@click.option("--settings", "file", type=INPUT_FILE, help="A YAML file with them, or a study file with `analysis`.")
@common.protocol_option
@common.set_option
@common.resource_options
@common.label_option
@common.detach_option
def analyse(
    ensemble: str,
    output: Path | None,
    file: Path | None,
    protocol: str | None,
    assignments: tuple[str, ...],
    label: str | None,
    detach: bool,
    **resources: Any,
) -> Result:
    """Lifetimes, yields and decay modes of an ensemble. --set takes the settings under `analysis`."""
    from aiida_msml.cli.describe import describe_process
    from aiida_msml.cli.launch import launch
    from aiida_msml.cli.settings_text import parse_assignments, read_yaml
    from aiida_msml.data_types import EnsembleData
    from aiida_msml.engine.errors import InputError
    from aiida_msml.engine.settings.base import merge
    from aiida_msml.workchains import AnalysisWorkChain
    from aiida_msml.workchains.lookup import find_data
    from aiida_msml.workchains.protocols import DEFAULT_PROTOCOL

    try:
        node = find_data(ensemble, EnsembleData)
    except InputError:
        if Path(ensemble).exists():
            raise InputError(f"{ensemble} is on disk, not in AiiDA: run `msml import trajectories` on it.") from None
        raise
    given = read_yaml(file) if file else {}
    if given.keys() & {"analysis", "structures"}:
        given = merge({"analysis": {}}, given)["analysis"]
    if output:
        check_report_path(output, waits=not detach)
    stage, overrides = common.stage_inputs(resources), merge(given, parse_assignments(assignments))
    builder = AnalysisWorkChain.get_builder_from_protocol(stage["code"], node, protocol or DEFAULT_PROTOCOL, overrides)
    builder["dynamics"] = stage

    def finish(process: Any) -> Result:
        return {**describe_process(process), **(report_on(process, output) if output else {})}

    return launch(builder, detach, finish, label)


@command()
@click.argument("first")
@click.argument("second")
@click.option("-o", "--output", type=OUTPUT_FILE, help="Also write the comparison as a web page.")
@common.set_option
@common.label_option
def compare(first: str, second: str, output: Path | None, assignments: tuple[str, ...], label: str | None) -> Result:
    """Test whether two ensembles differ in their populations, lifetimes and yields.

    FIRST and SECOND are ensembles, or processes that made or analysed them. The settings are those of the kinetics,
    and start from the ones that FIRST was analysed with.
    """
    from aiida import orm

    from aiida_msml.calculations.kinetics import compare_ensembles
    from aiida_msml.cli.findings import describe_comparison
    from aiida_msml.cli.settings_text import parse_assignments
    from aiida_msml.engine.analysis.comparison import check_comparable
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
    report = report_on(process, output) if output else {}
    return {"uuid": process.uuid, "pk": process.pk, **describe_comparison(comparison), **report}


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


COMMANDS = (analyse, compare)
