"""How jobs and workchains alike take their settings and refuse bad input."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from aiida import orm
from aiida.engine import ProcessSpec

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import Settings

Inputs = Mapping[str, Any]


def numbered[T](nodes: list[T], prefix: str = "n") -> dict[str, T]:
    """A list as a port namespace, whose keys sort in the list's order."""
    digits = max(4, len(str(len(nodes) - 1)))
    return {f"{prefix}{index:0{digits}}": node for index, node in enumerate(nodes)}


def in_order[T](namespace: Mapping[str, T]) -> list[T]:
    return [namespace[key] for key in sorted(namespace)]


def as_dicts(inputs: Inputs) -> dict[str, Any]:
    """A copy of a process's frozen inputs that can be changed and submitted."""
    return {port: as_dicts(value) if isinstance(value, Mapping) else value for port, value in inputs.items()}


class CheckedInputs:
    """Gives a process the port `settings`, and runs `check` before it is submitted."""

    settings_class: ClassVar[type[Settings]]

    @classmethod
    def check(cls, settings: Any, inputs: Inputs) -> None:
        """Raise `InputError` if the inputs cannot work together. The daemon runs this too: keep it light."""

    @classmethod
    def check_inputs(cls, inputs: Inputs) -> None:
        cls.check(cls.settings_class.parse(inputs["settings"].get_dict()), inputs)

    @classmethod
    def define_settings(cls, spec: ProcessSpec) -> None:
        inherited: Callable[..., Any] | None = spec.inputs.validator

        def resolve(settings: Settings | Mapping[str, Any]) -> orm.Dict:
            given = settings.resolved() if isinstance(settings, Settings) else settings
            return orm.Dict(cls.settings_class.parse(given).resolved())

        def validate(inputs: Inputs, port: Any) -> str | None:
            try:
                cls.check_inputs(inputs)
            except InputError as error:
                return str(error)
            return inherited(inputs, port) if inherited else None

        spec.input(
            "settings",
            valid_type=orm.Dict,
            serializer=resolve,
            help=f"A plain dictionary or {cls.settings_class.__name__}; it is stored with all its defaults.",
        )
        spec.inputs.validator = validate
