"""The reference method, which labels geometries. Methods register by entry point."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.base import Potential, Runtime
from aiida_msml.engine.records.frames import Extra
from aiida_msml.engine.records.molecule import MAX_STATES, Molecule
from aiida_msml.engine.settings.base import Settings, suggest

DEFAULT_METHOD = "casscf"


class ReferenceSettings(Settings):
    single_reference: ClassVar[bool] = False  # true if the method cannot describe an S1/S0 intersection
    carries_orbitals: ClassVar[bool] = False  # true if a label depends on the neighbour that it starts from
    offers: ClassVar[frozenset[Extra]] = frozenset()  # the `extras` that it can compute

    method: str
    """The name of the method."""
    states: int = Field(2, ge=1, le=MAX_STATES)
    """Electronic states to compute, the ground state included."""
    extras: tuple[Extra, ...] = ()
    """What to label beside energies and forces: `couplings`, `oscillator_strengths`, or both."""

    @model_validator(mode="after")
    def _refuse_other_extras(self) -> Self:
        if missing := sorted(set(self.extras) - self.offers):
            raise InputError(f"The method `{self.method}` gives no `{missing[0]}`: remove that from `extras`.")
        return self

    @property
    @abstractmethod
    def level(self) -> str:
        """The level of theory. Labels with equal levels lie on the same surfaces."""

    def check(self, molecule: Molecule) -> None:
        """Raise `InputError` if the method cannot treat the molecule. The daemon calls this: keep it light."""

    def check_thoroughly(self, molecule: Molecule) -> None:
        """Like `check`, but the daemon never calls it, so it may import the method's library."""
        self.check(molecule)

    @abstractmethod
    def build(self, molecule: Molecule, runtime: Runtime) -> Potential:
        """Heavy libraries are imported inside this method."""


@cache
def reference_methods() -> EntryPoints:
    return entry_points(group="aiida_msml.references")


def _choose_method(data: Any) -> Any:
    if not isinstance(data, Mapping):
        return data
    methods = reference_methods()
    name = str(data.get("method", DEFAULT_METHOD)).lower()
    if name not in methods.names:
        raise InputError(f"There is no reference method `{name}`: {suggest(name, sorted(methods.names))}")
    return methods[name].load().model_validate({**data, "method": name})


Reference = Annotated[SerializeAsAny[ReferenceSettings], BeforeValidator(_choose_method)]
