"""Settings of a learned model and of its training."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import EXTRAS, Extra
from aiida_msml.engine.settings.base import Settings, merge

INVERSE_DISTANCE = "inverse-distance"
# The defaults that choosing that descriptor replaces.
INVERSE_DISTANCE_DEFAULTS: dict[str, Any] = {"network": {"kind": "multi-output", "hidden": [128, 128, 128]}}
# The depth, and the share of the first member's width, of the committee's further members in turn.
MEMBER_SHAPES = ((1, 0.75), (-1, 1.25), (2, 0.625), (0, 1.125), (1, 0.875), (-1, 1.5), (0, 0.8125))
MAX_MEMBERS = len(MEMBER_SHAPES) + 1
MAX_WIDTH, MAX_DEPTH = 2048, 8

Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_WIDTH)], ...], Field(min_length=1, max_length=MAX_DEPTH)]


class DescriptorSettings(Settings):
    """The numbers all belong to `ani`. Each of its sets of shifts runs evenly from `first_shift` to its cutoff."""

    kind: Literal["ani", "inverse-distance"] = "ani"
    """`ani` describes each atom's surroundings, with the numbers below. `inverse-distance` describes one molecule
    as a whole, has no use for those numbers, and brings its own defaults for `network`."""
    invariant: bool = True
    """Give the same energies when equivalent atoms swap places. Only `inverse-distance` can do without."""
    first_shift: float = Field(0.9, ge=0)
    """Distance at which the innermost Gaussian is centred, in Angstrom."""
    radial_cutoff: float = Field(6.5, gt=0)
    """Range of the two-body terms, in Angstrom."""
    radial_shifts: int = Field(16, ge=1, le=64)
    """Gaussians per neighbouring element."""
    radial_eta: float = Field(4.0, gt=0)
    """Exponent of those Gaussians, per square Angstrom."""
    angular_cutoff: float = Field(5.5, gt=0)
    """Range of the three-body terms, in Angstrom."""
    angular_shifts: int = Field(4, ge=1, le=16)
    """Gaussians in the mean distance, per pair of neighbouring elements."""
    angular_eta: float = Field(1.0, gt=0)
    """Exponent of those Gaussians, per square Angstrom."""
    sections: int = Field(4, ge=1, le=16)
    """Angles at which the three-body terms peak, spread evenly over 180 degrees."""
    zeta: int = Field(2, ge=1, le=256)
    """Sharpness of those peaks: a power of two."""

    @field_validator("zeta")
    @classmethod
    def _refuse_other_powers(cls, zeta: int) -> int:
        if zeta.bit_count() != 1:
            raise ValueError("it must be a power of two")
        return zeta

    @model_validator(mode="after")
    def _refuse_disordered_ranges(self) -> Self:
        if not self.first_shift < self.angular_cutoff < self.radial_cutoff:
            raise InputError(
                "The descriptor needs `first_shift` < `angular_cutoff` < `radial_cutoff`: change one of them."
            )
        return self

    @model_validator(mode="after")
    def _refuse_ordered_ani(self) -> Self:
        if not self.invariant and self.kind != INVERSE_DISTANCE:
            raise InputError("The ANI descriptor is always invariant: remove `invariant`, or change `kind`.")
        return self

    def peaks(self) -> tuple[Floats, Floats, Floats]:
        """The radial shifts, the angular shifts and the sections' angles."""
        return (
            np.linspace(self.first_shift, self.radial_cutoff, self.radial_shifts, endpoint=False),
            np.linspace(self.first_shift, self.angular_cutoff, self.angular_shifts, endpoint=False),
            (np.arange(self.sections) + 0.5) * np.pi / self.sections,
        )

    def length(self, n_elements: int) -> int:
        """How many numbers describe one atom in `ani`."""
        element_pairs = n_elements * (n_elements + 1) // 2
        return n_elements * self.radial_shifts + element_pairs * self.angular_shifts * self.sections


class NetworkSettings(Settings):
    """A feed-forward network for each element, whose outputs are summed over the atoms, or one for the molecule."""

    kind: Literal["multi-state", "single-state", "multi-output", "diabatic"] = "multi-state"
    """What tells states apart: their number as an input (MS-ANI), a network each, an output each, or their
    place among the eigenvalues of a learned matrix (`diabatic`), which gives ordered states and true cones."""
    hidden: Widths = (96, 64, 64)
    """Width of each hidden layer."""
    activation: Literal["gelu", "celu", "leaky-softplus"] = "gelu"
    """GELU in its tanh form, CELU with alpha 0.1, or softplus with a leak of 0.03."""
    odd_atoms: tuple[Annotated[int, Field(ge=0)], ...] | None = None
    """For `diabatic` with invariant inverse distances: the atoms whose swaps with equivalent ones may change the sign
    of a diabatic coupling. If null, those that have the same neighbours as another, such as the hydrogens of CH2."""


class LossSettings(Settings):
    """A weighted sum of mean errors, each measured in `energy_unit` and Angstrom."""

    shape: Literal["smooth-l1", "squared"] = "smooth-l1"
    """What an error x costs: sqrt(x^2 + scale^2) - scale, which cusps and bad labels disturb less, or x^2."""
    scale: float = Field(0.03, gt=0)
    """The error at which `smooth-l1` turns from quadratic to linear."""
    energy: float = Field(1.0, gt=0)
    """Weight of the energies."""
    force: float = Field(4.0, ge=0)
    """Weight of the force components. With 0, forces are not computed."""
    gap: float = Field(1.0, ge=0)
    """Weight of the gaps between adjacent states."""


class OptimiserSettings(Settings):
    """How the weights move."""

    kind: Literal["soap", "adamw"] = "soap"
    """AdamW, or SOAP: AdamW in the eigenbasis of each layer's gradient covariance, with spikes clipped."""
    rate: float = Field(0.03, gt=0)
    """The highest learning rate."""
    weight_decay: float = Field(0.005, ge=0)
    """Share by which the weights shrink in a step, per unit of learning rate."""
    schedule: Literal["linear", "plateau"] = "linear"
    """`linear` takes the rate to zero over `steps`, or sooner once validation stalls. `plateau` halves it
    whenever validation stalls, stops below `final_rate`, and keeps the weights that validated best."""
    patience: int = Field(10, ge=1)
    """Checks without a lower validation loss that count as a stall. `linear` checks 25 times in `steps`,
    and `plateau` after every epoch."""
    final_rate: float = Field(1e-5, gt=0)
    """The learning rate below which `plateau` stops."""


class TrainingSettings(Settings):
    """What is learned, and how."""

    seed: int = Field(0, ge=0)
    """Seed of the initial weights and of the order of the frames."""
    steps: int = Field(20000, ge=1)
    """Most optimiser steps. Training ends sooner when the validation loss stops falling."""
    batch_size: int = Field(32, ge=1)
    """Geometries per step."""
    validation_fraction: float = Field(0.1, gt=0, lt=1)
    """Share of the frames held out. A frame's side follows from its geometry, not from the seed."""
    standardise: bool = True
    """Centre each element's descriptors, and start from weights that suit such inputs."""
    energy_unit: Literal["eV", "hartree"] = "eV"
    """Unit of the networks' outputs and of the loss during training."""
    descriptor: DescriptorSettings = DescriptorSettings()
    """What a network sees of a geometry. A study that sets neither this nor `network.kind` takes a diabatic network on
    inverse distances, if it has up to 24 atoms and no starting data of another molecule."""
    network: NetworkSettings = NetworkSettings()
    """The form of the networks."""
    loss: LossSettings = LossSettings()
    """What training minimises."""
    optimiser: OptimiserSettings = OptimiserSettings()
    """How training minimises it."""
    extras: Annotated[
        tuple[Extra, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
    ] = ()
    """What to learn beside energies and forces: `couplings`, `oscillator_strengths`, or both. Each has networks of
    its own, which train afterwards."""
    extras_steps: int = Field(3000, ge=1)
    """Most optimiser steps for each of those, and never more than `steps`. Couplings soon overfit."""
    extras_hidden: Widths = (96, 96)
    """Width of each hidden layer of those networks."""

    @model_validator(mode="before")
    @classmethod
    def _fill_descriptors_defaults(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            descriptor = data.get("descriptor")
            kind = descriptor.get("kind") if isinstance(descriptor, Mapping) else getattr(descriptor, "kind", None)
            if kind == INVERSE_DISTANCE:
                return merge(INVERSE_DISTANCE_DEFAULTS, data)
        return data

    @model_validator(mode="after")
    def _refuse_unused_odd_atoms(self) -> Self:
        if self.network.odd_atoms and not self.has_signed_images():
            raise InputError(
                "Only a `diabatic` network on invariant inverse distances has odd atoms: remove `network.odd_atoms`."
            )
        return self

    def without_forced_cones(self) -> Self:
        """With no odd atoms, unless the user has named them."""
        is_open = self.has_signed_images() and self.network.odd_atoms is None
        return self.changed(network={"odd_atoms": []}) if is_open else self

    def has_signed_images(self) -> bool:
        descriptor = self.descriptor
        return self.network.kind == "diabatic" and descriptor.kind == INVERSE_DISTANCE and descriptor.invariant

    @field_validator("extras")
    @classmethod
    def _order_extras(cls, extras: tuple[Extra, ...]) -> tuple[Extra, ...]:
        return tuple(name for name in EXTRAS if name in extras)

    def changed(self, **changes: Any) -> Self:
        """With another kind of descriptor, whatever was at the old kind's default takes the new kind's."""
        defaults = self.parse({"descriptor": {"kind": self.descriptor.kind}}).resolved()
        chosen = merge(_differences(self.resolved(), defaults), {"descriptor": {"kind": self.descriptor.kind}})
        return self.parse(merge(chosen, changes))

    def energy_only(self) -> Self:
        """The auxiliary model's settings: no forces, half the steps, and initial weights of its own."""
        return self.changed(loss={"force": 0.0}, steps=(self.steps + 1) // 2, seed=self.seed + 1, extras=())

    def committee_member(self, index: int) -> Self:
        """Member 0 is these settings. Each other has a seed and a shape of its own, and a similar cost."""
        if not 0 <= index < MAX_MEMBERS:
            raise InputError(f"A committee has at most {MAX_MEMBERS} members: ask for fewer.")
        if index == 0:
            return self
        deeper, share = MEMBER_SHAPES[index - 1]

        def reshaped(hidden: tuple[int, ...]) -> list[int]:
            depth = min(max(len(hidden) + deeper, min(len(hidden), 2)), MAX_DEPTH)
            return [min(max(round(share * width), 1), MAX_WIDTH) for width in (*hidden, *hidden[-1:] * deeper)[:depth]]

        network, extras_hidden = {"hidden": reshaped(self.network.hidden)}, reshaped(self.extras_hidden)
        return self.changed(seed=self.seed + index, network=network, extras_hidden=extras_hidden)


def _differences(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _differences(value, defaults[name]) if isinstance(value, Mapping) else value
        for name, value in values.items()
        if value != defaults[name]
    }
