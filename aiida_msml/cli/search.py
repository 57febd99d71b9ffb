"""The command that searches for training settings."""

from typing import Any

import click

from aiida_msml.cli import common
from aiida_msml.cli.common import Result, command


@command()
@click.argument("dataset")
@common.protocol_option
@common.set_option
@common.resource_options
@common.jobs_option
@common.label_option
@common.detach_option
def search(
    dataset: str, protocol: str | None, assignments: tuple[str, ...], label: str | None, detach: bool, **resources: Any
) -> Result:
    """Train with several settings, and rank the models by validation error and speed.

    --set takes the values to try, such as 'space.optimiser.rate=[0.01, 0.03]', and what all trials share, such as
    training.steps=5000. --jobs trials run at once.
    """
    from aiida_msml.cli.describe import describe_data
    from aiida_msml.cli.given_files import GivenFiles
    from aiida_msml.cli.launch import launch
    from aiida_msml.cli.settings_text import parse_assignments
    from aiida_msml.engine.settings.base import merge
    from aiida_msml.engine.settings.search import SearchSettings
    from aiida_msml.workchains.protocols import DEFAULT_PROTOCOL, load_protocol
    from aiida_msml.workchains.search import SearchWorkChain

    recipe = {"training": load_protocol(protocol or DEFAULT_PROTOCOL).get("training", {})}
    builder, files = SearchWorkChain.get_builder(), GivenFiles()
    builder["settings"] = SearchSettings.parse(merge(recipe, parse_assignments(assignments)))
    builder.update(training=common.stage_inputs(resources), dataset=files.dataset(dataset))

    def finish(process: Any) -> Result:
        return {**describe_data(process.outputs.model), **process.outputs.ranking.get_dict()}

    return launch(builder, detach, finish, label, files)


COMMANDS = (search,)
