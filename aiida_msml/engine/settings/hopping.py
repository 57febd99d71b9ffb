"""Settings of the hopping rules and of the thermostat."""

from typing import Literal, Self

from pydantic import Field, model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.units import HARTREE


class ZhuNakamuraSettings(Settings):
    form: Literal["stable", "three-point"] = "stable"
    """How the diabatic forces are found. `three-point` is the published form, whose probabilities fall as the time
    step shrinks."""
    max_gap: float = Field(0.5, gt=0)
    """Try a hop only at a gap minimum below this (eV)."""


class FewestSwitchesSettings(Settings):
    couplings: Literal["vectors", "curvature"] | None = None
    """Use coupling vectors, or the curvature of the gaps in time. Default: vectors if the potential has them."""
    rescale: Literal["momentum", "coupling", "gradient-difference"] | None = None
    """The direction in which a hop changes the momentum. Default: the coupling vector if that is in use, otherwise
    the gradient difference."""
    reverse_frustrated: bool = False
    """At a frustrated hop, reverse the momentum in that direction."""
    decoherence: float | None = Field(round(0.1 * HARTREE, 4), ge=0)
    """The constant C (eV) in the decoherence time hbar (1 + C/Ekin)/|dE|. If null, there is no decoherence."""
    substeps: int = Field(20, ge=1, le=10_000)
    """Steps of the electronic amplitudes in each step of the nuclei."""

    @model_validator(mode="after")
    def _check_direction(self) -> Self:
        if self.couplings == "curvature" and self.rescale == "coupling":
            raise InputError("Curvature couplings have no direction: choose another `fewest_switches.rescale`.")
        return self

    @property
    def needs_vectors(self) -> bool:
        return self.couplings == "vectors" or self.rescale == "coupling"


class ThermostatSettings(Settings):
    temperature: float | None = Field(None, gt=0, le=10_000)
    """In K. Default: the `temperature` of the initial conditions."""
    time_constant: float = Field(50, gt=0)
    """How slowly the bath responds, in fs."""
    links: int = Field(3, ge=2, le=20)
    """Length of the Nose-Hoover chain."""
