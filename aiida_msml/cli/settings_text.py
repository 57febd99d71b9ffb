"""Reads settings as users write them: in YAML files and after `--set`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import yaml

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import merge

MAX_BYTES = 2**18
MAX_DEPTH = 12
NAMED_BY_USERS = ("products", "hop_classes")  # E and Z are no settings, so they keep their case


class _Loader(yaml.SafeLoader):
    """Leaves values as text, for the settings to interpret: YAML would read 010 as 8 and 1:30 as 90."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        start: [resolver for resolver in resolvers if resolver[0].endswith(":null")]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        seen = set()
        for key_node, value_node in node.value:
            key = str(self.construct_object(key_node, deep=True))
            if key.lower() in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.lower()}` is given twice", problem_mark=key_node.start_mark)
            seen.add(key.lower())
            mapping[key] = self.construct_object(value_node, deep=True)
        return mapping


def _in_lower_case(content: Any, group: str = "") -> Any:
    """With the names of all settings in lower case."""
    if isinstance(content, list):
        return [_in_lower_case(item) for item in content]
    if not isinstance(content, dict):
        return content
    if group in NAMED_BY_USERS:
        return {name: _in_lower_case(value) for name, value in content.items()}
    return {key.lower(): _in_lower_case(value, key.lower()) for key, value in content.items()}


def _parse_yaml(text: str, where: str) -> Any:
    text = text.replace(":\N{NO-BREAK SPACE}", ": ")  # as pasted from a web page; YAML would blame the next line
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
                problem = f"aliases and more than {MAX_DEPTH} levels of nesting are not allowed"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        shown = "".join(text.splitlines()[line : line + 1])[:60]  # its repr shows tabs and no-break spaces
        raise InputError(f"Correct line {line + 1} of {where} ({shown!r}): {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"Correct {where}: {str(error).splitlines()[0]}.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path.name} is over {MAX_BYTES >> 10} KiB: give a study file, as `msml init` writes one.")
    try:
        content = _parse_yaml(path.read_text(encoding="utf-8-sig"), path.name)
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text: save it as UTF-8.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path.name} has no `name: value` settings: give a study file, as `msml init` writes one.")
    return dict(_in_lower_case(content))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`a.b=1` -> {"a": {"b": "1"}}."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        if not equals or not text.strip() or path.count(".") > MAX_DEPTH:
            raise InputError(f"`--set {assignment}` is not a setting with a value: write `--set name=value`.")
        value = _parse_yaml(text, f"`--set {path}`")
        for key in reversed(path.strip().split(".")):
            value = {key: value}
        overrides = merge(overrides, _in_lower_case(value))
    return overrides
