"""The commands that write, run, follow and report a study."""

import shlex
from pathlib import Path
from typing import Any

import click

from aiida_msml.cli import common
from aiida_msml.cli.common import INPUT_FILE, OUTPUT_FILE, Result, check_writable, command
from aiida_msml.cli.reports import check_report_path, report_on

RECENT = 20


@command(profile=False)
@click.argument("molecules", metavar="MOLECULE.xyz...", nargs=-1, required=True, type=INPUT_FILE)
@click.option("-o", "--output", type=OUTPUT_FILE, default=Path("study.yaml"), show_default=True)
@common.electron_options
@common.protocol_option
@common.set_option
@common.force_option
def init(
    molecules: tuple[Path, ...],
    output: Path,
    charge: int | None,
    multiplicity: int | None,
    protocol: str | None,
    assignments: tuple[str, ...],
    force: bool,
) -> Result:
    """Write a commented study file that runs as it is. Several molecules are starting isomers."""
    from aiida_msml.cli.settings_text import parse_assignments
    from aiida_msml.cli.study_file import new_study_text

    check_writable(output, force)
    options = {"charge": charge, "multiplicity": multiplicity, "protocol": protocol}
    chosen = {
        **parse_assignments(assignments),
        **{key: value for key, value in options.items() if value is not None},
    }
    output.write_text(new_study_text(molecules, output, chosen), encoding="utf-8")
    run_it = shlex.join(["msml", "run", str(output)])
    return {
        "study": str(output),
        "note": "Choose the method and its active space under `reference`: the defaults suit few molecules.",
        "next": f"{run_it} --dry-run",
        "then": run_it,
    }


@command()
@click.argument("study", metavar="STUDY.yaml", type=INPUT_FILE)
@click.option("-o", "--output", type=OUTPUT_FILE, help="The report. Default: STUDY-PK.html beside the study file.")
@click.option("--dry-run", is_flag=True, help="Only time a few labels: show the orbitals, excitations and cost.")
@common.protocol_option
@common.set_option
@common.label_option
@common.detach_option
def run(
    study: Path,
    output: Path | None,
    dry_run: bool,
    protocol: str | None,
    assignments: tuple[str, ...],
    label: str | None,
    detach: bool,
) -> Result:
    """Learn a molecule's surfaces, run its dynamics, and write the report."""
    from aiida_msml.cli.describe import describe_process
    from aiida_msml.cli.launch import launch
    from aiida_msml.cli.settings_text import parse_assignments, read_yaml
    from aiida_msml.cli.study_file import study_builder
    from aiida_msml.engine.settings.base import merge
    from aiida_msml.workchains import TrialWorkChain

    content = merge(read_yaml(study), parse_assignments(assignments))
    if protocol:
        content["protocol"] = protocol
    if output:
        check_report_path(output, waits=not (detach or dry_run))

    def finish(process: Any) -> Result:
        path = output or study.with_name(f"{study.stem}-{process.pk}.html")
        return {**describe_process(process), **report_on(process, path)}

    builder = study_builder(content, study.parent)
    if dry_run:
        return launch(TrialWorkChain.get_builder_from_study(builder), detach, describe_process, label)
    return launch(builder, detach, finish, label)


@command()
@click.argument("node", metavar="STUDY")
@click.option("-o", "--output", type=OUTPUT_FILE, help="The report. Default: report-PK.html.")
@common.set_option
@common.label_option
@common.detach_option
def resume(node: str, output: Path | None, assignments: tuple[str, ...], label: str | None, detach: bool) -> Result:
    """Go on with a study that was killed, failed or is paused, or extend a finished one.

    \b
    --set learning.max_iterations=60     learn for longer
    --set dynamics.trajectories=10000    add trajectories to the ensemble
    --set dynamics.duration=500          learn and run longer trajectories
    --set resources.hours=24             change where and how jobs run
    """
    from aiida_msml.cli import describe, launch
    from aiida_msml.cli.settings_text import parse_assignments
    from aiida_msml.workchains import Resources, resume_builder
    from aiida_msml.workchains.lookup import STUDY

    study, overrides = describe.find_process(node), parse_assignments(assignments)
    if output:
        check_report_path(output, waits=not detach)

    def finish(process: Any) -> Result:
        path = output or Path(f"report-{process.pk}.html")
        return {**describe.describe_process(process), **report_on(process, path)}

    if not study.is_terminated and not overrides and not label:
        launch.wake(study)
        is_study = study.process_type == STUDY
        return launch.await_result(study, detach, finish if is_study else describe.describe_process)
    resources = Resources.parse(overrides.pop("resources", None) or {})
    return launch.launch(resources.apply(resume_builder(study, overrides)), detach, finish, label)


@command()
@click.argument("node", required=False)
@click.option("--follow", "wait", is_flag=True, help="Show progress until the process ends.")
def status(node: str | None, wait: bool) -> Result:
    """Show where a study or job stands. Without NODE, list the latest ones."""
    from aiida_msml.cli import daemon, describe, launch, progress

    if node is None:
        return {"processes": [describe.brief(process) for process in describe.recent_processes(RECENT)]}
    process = describe.find_process(node)
    if wait:
        if not process.is_terminated:
            daemon.ensure_daemon()
        progress.follow(process)
    result = {**describe.describe_process(process), "history": describe.history(process)}
    problem = launch.failure_of(process)
    return {**result, "error": problem} if problem else result


@command()
@click.argument("node")
@click.option("-o", "--output", type=OUTPUT_FILE, help="Default: report-PK.html.")
@click.option("--csv", "folder", type=click.Path(file_okay=False, path_type=Path), help="Write charts' numbers here.")
@click.option("--force", is_flag=True, help="Overwrite CSV files in that folder.")
def report(node: str, output: Path | None, folder: Path | None, force: bool) -> Result:
    """Write the HTML report of a study, dynamics, an analysis or a comparison."""
    from aiida_msml.cli.describe import find_process

    process = find_process(node)
    output = output or Path(f"report-{process.pk}.html")
    check_report_path(output)
    return {"uuid": process.uuid, **report_on(process, output, folder, force)}


COMMANDS = (init, run, resume, status, report)
