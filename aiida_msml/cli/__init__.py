"""`msml`: a thin layer over the builders. Commands import what they need, so that `--help` is quick."""

import click

from aiida_msml import __version__
from aiida_msml.cli import analysis, files, paths, queries, reuse, search, setup, steps, study


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Machine-learned photodynamics with full provenance.

    Start with `msml setup`, `msml init MOLECULE.xyz -o study.yaml` and `msml run study.yaml`.
    """


for _module in (setup, study, steps, analysis, paths, search, files, queries, reuse):
    for _command in _module.COMMANDS:
        main.add_command(_command)
