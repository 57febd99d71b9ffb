"""The base of all settings: unknown keys are refused, and errors are one sentence."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator, model_validator

from aiida_msml.engine.errors import InputError

# The groups that are off unless they are given, so that null turns them off again.
OPTIONAL_GROUPS = frozenset({"committee", "composite", "excitation_window", "thermostat"})


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of a sentence that refuses `name`: the nearest valid name, or else all of them."""
    valid = list(valid)
    nearest = difflib.get_close_matches(name.lower(), valid, n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else f"use one of {', '.join(valid)}."


class UnknownSettingError(ValueError):
    def __init__(self, name: str, valid: Iterable[str]) -> None:
        self.name, self.advice = name, suggest(name, valid)


class Settings(BaseModel):
    """The docstring under a field is its entry in the settings reference."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            for key in data:
                if key not in cls.model_fields:
                    raise UnknownSettingError(str(key), cls.model_fields)
            # A heading with nothing under it reads as null, and changes nothing.
            groups = {name for name, field in cls.model_fields.items() if isinstance(field.default, Settings | dict)}
            return {key: value for key, value in data.items() if value is not None or key not in groups}
        return data

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        # YAML reads `yes` as true, which pydantic would take for the number 1.
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation not in (bool, bool | None):
            raise ValueError("this is not a yes-or-no setting, so give it a value")
        return value

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(_sentence(error.errors()[0])) from None

    def resolved(self) -> dict[str, Any]:
        """Every value, defaults included, as JSON data."""
        return self.model_dump(mode="json")

    def changed(self, **changes: Any) -> Self:
        return self.parse(merge(self.resolved(), changes))


def _sentence(error: Mapping[str, Any]) -> str:
    path = [str(part) for part in error["loc"]]
    name = ".".join(path)
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, UnknownSettingError):
        return f"There is no setting `{'.'.join([*path, cause.name])}`: {cause.advice}"
    if isinstance(cause, InputError):
        return str(cause)
    if error["type"] == "missing":
        return f"The setting `{name}` is missing: give it a value."
    if error["type"] == "model_type":
        return f"`{name}` is a group of settings: give `{name}.NAME` a value, not `{name}` itself."
    reason = str(cause) if cause else error["msg"].replace("Input should", "it must")
    return f"The setting `{name}` cannot be {error['input']!r:.60}: {reason}."


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `overrides` laid over it, group by group. A null group is an empty one, unless it is optional."""
    merged = dict(base)
    for key, value in overrides.items():
        is_empty = value is None and key not in OPTIONAL_GROUPS
        into_group = isinstance(merged.get(key), Mapping) and (is_empty or isinstance(value, Mapping))
        merged[key] = merge(merged[key], value or {}) if into_group else value
    return merged
