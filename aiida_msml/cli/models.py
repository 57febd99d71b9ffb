"""The command that searches for training settings."""

import click

COMMANDS: tuple[click.Command, ...] = ()
