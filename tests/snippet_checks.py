"""Checks each kind of snippet with the code that would read it, but runs nothing, and needs no profile."""

import argparse
import os
import re
import runpy
import sys
from contextlib import suppress
from itertools import dropwhile
from unittest.mock import patch

import click
import pytest
from aiida.cmdline.commands.cmd_verdi import verdi

from aiida_msml.cli import main
from aiida_msml.cli.settings_text import parse_assignments, read_yaml
from aiida_msml.cli.study_file import StudyFile
from aiida_msml.engine.formats.extxyz import read_extxyz
from aiida_msml.engine.formats.openmolcas_input import Template
from aiida_msml.engine.settings.analysis import AnalysisSettings
from aiida_msml.engine.settings.direct_dynamics import DirectDynamicsSettings
from aiida_msml.engine.settings.dynamics import ModelDynamicsSettings
from aiida_msml.engine.settings.jobs import LabelSettings
from aiida_msml.engine.settings.kinetics import KineticsSettings
from aiida_msml.engine.settings.paths import PathSettings
from aiida_msml.engine.settings.search import SearchSettings
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.workchains.protocols import load_protocol
from tests.snippets import EXCERPT, ROOT

NOT_OURS = ("cd", "export", "git", "pip", "source")


def parse_study(content):
    """A study file, or part of one."""
    return StudyFile.parse({"structures": "any.xyz", **content})


# What each command's `--set` is for.
SETTINGS = {
    **dict.fromkeys(("init", "run", "resume"), parse_study),
    "label": lambda given: LabelSettings.parse({"reference": given}),
    "train": TrainingSettings.parse,
    "search": SearchSettings.parse,
    "dynamics": ModelDynamicsSettings.parse,
    "dynamics --direct": DirectDynamicsSettings.parse,
    "path": lambda given: PathSettings.parse({"kind": "crossing", **given}),
    "analyse": AnalysisSettings.parse,
    "compare": KineticsSettings.parse,
}


def _find_command(words):
    """Give a context for the innermost command, and the words that are left for it. Capitals are placeholders."""
    command, rest = {"msml": main, "verdi": verdi}[words[0]], words[1:]
    context = command.context_class(command)
    while isinstance(command, click.Group) and rest and rest[0][0].islower():
        name, command, rest = command.resolve_command(context, rest)
        context = command.context_class(command, context, name)
    return context, rest


def _check_options(words):
    """Their names, and the values of `--set` and `--protocol`."""
    context, rest = _find_command(words)
    given, _, _ = context.command.make_parser(context).parse_args(rest)
    if assignments := [text for text in given.get("assignments", ()) if not text.lower().endswith("=value")]:
        SETTINGS[words[1] + " --direct" * ("--direct" in words)](parse_assignments(assignments))
    if protocol := given.get("protocol"):
        load_protocol(protocol)


def _check_arguments(words):
    """Only of `msml`, since verdi's would be looked up in a profile."""
    context, rest = _find_command(words)
    assert not isinstance(context.command, click.Group), "a block needs a whole command"
    with patch.object(click.Path, "convert", lambda self, value, *_: value):  # the files are the reader's
        context.command.make_context(words[1], rest)


class _ParsedError(Exception):
    """Stops a benchmark once it has accepted its arguments."""


def _check_benchmark(arguments):
    if arguments[0] == "-m":
        module = ROOT / arguments[1].replace(".", "/")
        script, arguments = module / "__main__.py" if module.is_dir() else module.with_suffix(".py"), arguments[1:]
    else:
        script = ROOT / arguments[0]
    assert ".parse_args()" in script.read_text(), "only argparse can be stopped before a benchmark begins"
    parse, given = argparse.ArgumentParser.parse_args, {}

    def parse_and_stop(parser):
        given.update(vars(parse(parser)))
        raise _ParsedError

    with (
        patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        patch.object(sys, "argv", list(arguments)),
        patch.dict(os.environ),
        pytest.raises(_ParsedError),
    ):
        runpy.run_path(str(script), run_name="__main__")
    parse_study(parse_assignments(given.get("set", ())))
    if names := given.get("names"):
        from benchmarks.catalogue import BENCHMARKS

        assert set(names) <= BENCHMARKS.keys(), "there is no such benchmark"


def _check_command(words):
    for path in (word for word in words if re.match(r"(\./)?(examples|benchmarks)/", word)):
        assert (ROOT / path).exists(), f"there is no {path}"
    program, *rest = dropwhile(re.compile(r"[A-Z_]+=").match, words)
    match words := [program.rpartition("/")[2], *rest]:
        case ["msml", *_]:
            _check_options(words)
            _check_arguments(words)
        case ["verdi", *_]:
            _check_options(words)
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(), f"there is no target {target}"
        case [python, "-m", "venv", _] if python.startswith("python"):
            pass
        case ["python", *rest] if "benchmarks" in " ".join(rest[:2]):
            _check_benchmark(rest)
        case [program, *_]:
            assert program in NOT_OURS, f"nothing checks `{program}`: add a case for it here"


def _check_shell(snippet, _):
    for words in snippet.commands():
        _check_command(words)


def _check_mention(snippet, _):
    """A sentence may leave out arguments and values."""
    [words] = snippet.commands()
    with suppress(click.BadOptionUsage, click.BadArgumentUsage):
        _check_options([word.strip("[]") for word in words])


def _check_yaml(snippet, file):
    file.write_text(snippet.text)
    parse_study(read_yaml(file))


def _check_text(snippet, file):
    file.write_text(snippet.text)
    if snippet.text[0].isdigit():
        assert read_extxyz(file)
    elif snippet.text.startswith("&"):
        Template(snippet.text, "The template")
    else:
        is_ssh_configuration = snippet.text.startswith("Host ")  # which is not ours to read
        assert is_ssh_configuration, "nothing checks this text: name its language, or add a case for it here"


def _check_excerpt(snippet, _):
    source, _, text = snippet.text.removeprefix(EXCERPT).partition("\n")
    assert text in (ROOT / source).read_text(), f"{source} says otherwise"


CHECKS = {
    "bash": _check_shell,
    "mention": _check_mention,
    "yaml": _check_yaml,
    "text": _check_text,
    "excerpt": _check_excerpt,
    "python": lambda snippet, _: compile(snippet.text, str(snippet), "exec"),  # tests/platform runs these
}


def check(snippet, folder):
    try:
        assert snippet.kind in CHECKS, f"nothing checks `{snippet.kind}`: add a check for it here"
        CHECKS[snippet.kind](snippet, folder / "snippet")
    except Exception as error:
        error.add_note(f"In {snippet}:\n{snippet.text}")
        raise
