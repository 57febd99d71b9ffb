"""The commands that ask the graph."""

import click

COMMANDS: tuple[click.Command, ...] = ()
