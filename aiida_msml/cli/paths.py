"""The commands that explore a potential without dynamics."""

import click

COMMANDS: tuple[click.Command, ...] = ()
