"""`msml analyse`, and what the command line says about decay modes."""

from pathlib import Path
from typing import Any

import click

from aiida_msml.cli import common
from aiida_msml.cli.common import INPUT_FILE, OUTPUT_FILE, JsonOnly, Lines, Result, command
from aiida_msml.cli.reports import check_report_path, report_on


def describe_decay_modes(node: Any) -> Result:
    """Of a `DecayModesData`: a row for each ranked coordinate, and the same in words."""
    from aiida_msml.engine.analysis.decay.sentences import in_brief

    findings = node.read()
    rows = (
        {
            "isomer": channel.isomer,
            "states": [channel.source, channel.target],
            "target": target,
            "rank": place,
            **mode.motion.model_dump(include={"name", "kind"}),
            "atoms": mode.motion.members,
            "unit": mode.motion.unit,
            **mode.model_dump(exclude={"motion"}),
        }
        for channel in findings.channels
        for target, found in channel.targets.items()
        for place, mode in enumerate(found.modes, 1)
    )
    return {"decay_modes": node.uuid, "modes": JsonOnly(rows), "mechanism": Lines(in_brief(findings))}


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
        check_report_path(output)
    stage, overrides = common.stage_inputs(resources), merge(given, parse_assignments(assignments))
    builder = AnalysisWorkChain.get_builder_from_protocol(stage["code"], node, protocol or DEFAULT_PROTOCOL, overrides)
    builder["dynamics"] = stage

    def finish(process: Any) -> Result:
        return {**describe_process(process), **(report_on(process, output) if output else {})}

    return launch(builder, detach, finish, label)


COMMANDS = (analyse,)
