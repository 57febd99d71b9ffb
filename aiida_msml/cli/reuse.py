"""The commands that merge datasets and rebuild models."""

import click

COMMANDS: tuple[click.Command, ...] = ()
