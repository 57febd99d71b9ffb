"""Settings of initial conditions and trajectories."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import Extra
from aiida_msml.engine.records.molecule import MAX_STATES
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.hopping import FewestSwitchesSettings, ThermostatSettings, ZhuNakamuraSettings
from aiida_msml.engine.units import HARTREE

MAX_TRAJECTORIES = 1_000_000
MAX_STEPS = 100_000_000
MAX_ENSEMBLE_BYTES = 100 * 10**9
SINGLE_REFERENCE_DECAY_GAP = 0.2  # eV
LEAST_THERMOSTAT_STEPS = 10  # in its time constant

Seed = Annotated[int, Field(ge=0, lt=2**53)]


class WignerSettings(Settings):
    seed: Seed = 0
    """Seeds the initial conditions and the hops."""
    temperature: float = Field(0, ge=0, le=10_000)
    """Temperature of the Wigner distribution in K."""
    frequency_floor: float = Field(100, gt=0)
    """Lower frequencies are raised to this (cm-1), so that soft modes give no unphysical structures."""


class ExcitationWindow(Settings):
    centre: float | None = Field(None, gt=0)
    """Photon energy in eV. Default: the vertical excitation energy at each starting minimum."""
    half_width: float = Field(0.3, gt=0)
    """Keep initial conditions whose excitation energy is within this many eV of the centre."""
    by_brightness: bool = False
    """Draw the geometry and the state together, from all states in the window, in proportion to their oscillator
    strengths. `initial_state` then only sets the default centre."""


class DynamicsSettings(WignerSettings):
    trajectories: int = Field(1000, ge=1, le=MAX_TRAJECTORIES)
    """Number of trajectories, shared equally among the starting isomers."""
    time_step: float = Field(0.25, gt=0, le=5)
    """In fs."""
    duration: float = Field(100, gt=0)
    """In fs."""
    initial_state: int = Field(1, ge=0, lt=MAX_STATES)
    """The state that trajectories start in; 0 is the ground state."""
    hopping: Literal["landau-zener", "zhu-nakamura", "fewest-switches", "none"] = "landau-zener"
    """The hopping rule, or none to stay on one surface."""
    zhu_nakamura: ZhuNakamuraSettings = ZhuNakamuraSettings()
    fewest_switches: FewestSwitchesSettings = FewestSwitchesSettings()
    thermostat: ThermostatSettings | None = None
    """Hold the temperature with a Nose-Hoover chain."""
    reduced_reservoir: bool = True
    """An upward hop that scales all velocities may draw only on one vibrational mode's kinetic energy, Ekin/(3N-6)."""
    excitation_window: ExcitationWindow | None = None
    """Filter the initial conditions by their excitation energy."""
    stop_after_ground_state: float | None = Field(None, ge=0)
    """Stop a trajectory once it has spent this many fs in the ground state."""
    decay_gap: float | None = Field(None, gt=0)
    """Stop a trajectory at an S1/S0 gap below this (eV) and count that as its decay, in place of hops to
    the ground state. Default: 0.2 for a model of CIS or TDA labels, otherwise off."""
    geometry_interval: float = Field(1, gt=0)
    """Time between stored geometries in fs. Hops and last frames are always stored."""
    energy_interval: float | None = Field(None, gt=0)
    """Time between stored energies in fs. Geometries are stored at a multiple of it. Default: every step."""
    oscillator_strengths: bool = True
    """Store oscillator strengths beside the energies, if the potential has them."""
    max_energy_drift: float = Field(0.5, gt=0)
    """A trajectory whose total energy, with any thermostat's, moves by more than this (eV)
    is stopped and counted as broken."""

    @property
    def steps(self) -> int:
        return round(self.duration / self.time_step)

    @property
    def energy_stride(self) -> int:
        return self.steps_in(self.energy_interval or self.time_step)

    @property
    def stride(self) -> int:
        return self.steps_in(self.geometry_interval, self.energy_stride)

    def steps_in(self, interval: float, unit: int = 1) -> int:
        """The nearest multiple of `unit` steps that fits in the duration."""
        return unit * max(1, min(round(min(interval, self.duration) / self.time_step / unit), self.steps // unit))

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not 1 <= self.duration / self.time_step <= MAX_STEPS:
            raise InputError(
                f"A `duration` of {self.duration} fs must be 1 to {MAX_STEPS:,} times the `time_step` of "
                f"{self.time_step} fs: change one of them."
            )
        if self.initial_state == 0 and (self.excitation_window or self.stop_after_ground_state is not None):
            raise InputError(
                "`excitation_window` and `stop_after_ground_state` need an excited start: "
                "remove them or raise `initial_state`."
            )
        if self.thermostat and not (self.thermostat.temperature or self.temperature):
            raise InputError("A thermostat cannot hold 0 K: set `thermostat.temperature` or `temperature`.")
        if self.thermostat and self.thermostat.time_constant < LEAST_THERMOSTAT_STEPS * self.time_step:
            raise InputError(
                f"`thermostat.time_constant` must be at least {LEAST_THERMOSTAT_STEPS} times the `time_step` of "
                f"{self.time_step} fs: raise it."
            )
        return self

    def check_continues(self, earlier: Self) -> None:
        """Refuse these settings for a longer run of the ensemble that had the `earlier` ones."""
        own, others = self.resolved(), earlier.resolved()
        if changed := [name for name in own if name != "duration" and own[name] != others[name]]:
            raise InputError(
                f"A continued ensemble keeps all its settings but `duration`: leave `{changed[0]}` as it was."
            )
        if self.steps <= earlier.steps:
            raise InputError(
                f"The ensemble has run for {earlier.duration:g} fs: set `duration` to a longer total time."
            )
        if (self.stride, self.energy_stride) != (earlier.stride, earlier.energy_stride):
            raise InputError(
                "This ensemble is shorter than its `geometry_interval` or `energy_interval`: run a new one."
            )

    def check_extras(self, offered: Collection[Extra], source: str, remedy: str) -> None:
        """Refuse what needs more than `source` gives. `remedy` says how to get the extra that it names as {}."""
        if self.hopping == "fewest-switches" and self.fewest_switches.needs_vectors and "couplings" not in offered:
            raise InputError(
                f"{source} gives no coupling vectors: {remedy.format('couplings')}, or leave "
                "`fewest_switches.couplings` and `fewest_switches.rescale` at their defaults."
            )
        if self.excitation_window and self.excitation_window.by_brightness and "oscillator_strengths" not in offered:
            raise InputError(
                f"{source} gives no oscillator strengths: {remedy.format('oscillator_strengths')}, or turn off "
                "`excitation_window.by_brightness`."
            )

    def check(self, n_atoms: int, n_states: int) -> None:
        """Refuse what does not fit a molecule and potential of this size."""
        if self.initial_state >= n_states:
            raise InputError(
                f"There is no state {self.initial_state}, since states count from 0 and there are "
                f"{n_states}: lower `initial_state`, or use more `states`."
            )
        if self.decay_gap is not None and n_states < 2:
            raise InputError("`decay_gap` needs two states: remove it.")
        step_bytes = 1 + (8 * n_states + 4) / self.energy_stride + 24 * n_atoms / self.stride
        size = self.trajectories * self.steps * step_bytes
        if size > MAX_ENSEMBLE_BYTES:
            raise InputError(
                f"This ensemble would take {size / 1e9:,.0f} GB, over the limit of "
                f"{MAX_ENSEMBLE_BYTES / 1e9:.0f}: lower `trajectories` or `duration`, or raise `geometry_interval` "
                "and `energy_interval`."
            )


class GapDrivenSettings(Settings):
    lower_state: int | None = Field(None, ge=0, lt=MAX_STATES - 1)
    """Close the gap between this state and the next. Default: a random adjacent pair per trajectory."""
    threshold: float = Field(round(0.03 * HARTREE, 4), gt=0)
    """Follow the gap's force while the gap is above this (eV), and a surface below it."""
    keep_total_energy: bool = True
    """Keep the total energy that the start had in its own state. If false, moving to the upper surface
    adds the gap to it, as in the paper."""


class EnsembleSettings(DynamicsSettings):
    """What the ensemble job adds to the settings of dynamics."""

    gap_driven: GapDrivenSettings | None = None
    """Run gap-driven dynamics, without hops, in place of surface hopping."""
    stop_factor: float | None = Field(None, ge=1)
    """With thresholds: stop a trajectory at a negative gap, or at this multiple of a threshold. If null, uncertain
    trajectories are only flagged."""
    offer_least_certain: bool = False
    """With thresholds: a trajectory that stays below them offers the frame that came nearest to one."""
    hop_probability_tolerance: float | None = Field(None, gt=0, le=1)
    """With an auxiliary model: offer frames for labelling where the hop probabilities differ by more."""
    iteration: int = Field(-1, ge=-1)
    """The active-learning iteration, for the origin of sampled frames."""
    first_trajectory: int = Field(0, ge=0, lt=2**31 - MAX_TRAJECTORIES)
    """The number of the first trajectory. A trajectory's random numbers depend on the seed and its number."""

    def extras(self, offered: Collection[Extra]) -> set[Extra]:
        """What the trajectories ask of a potential at every step."""
        rule = self.fewest_switches
        wanted: dict[Extra, bool] = {
            "couplings": self.hopping == "fewest-switches"
            and (rule.needs_vectors or (rule.couplings is None and "couplings" in offered)),
            "oscillator_strengths": self.oscillator_strengths and "oscillator_strengths" in offered,
        }
        return {name for name, needed in wanted.items() if needed and not self.gap_driven}

    def split(self, edges: Sequence[int]) -> list[Self]:
        """For jobs that run the trajectories between these edges. They keep their numbers, and so their streams."""
        first = self.first_trajectory
        return [
            self.changed(first_trajectory=first + start, trajectories=end - start) for start, end in pairwise(edges)
        ]

    def for_reference(self, single_reference: bool) -> Self:
        """With the default `decay_gap` of such labels."""
        needs_default = single_reference and self.decay_gap is None
        return self.changed(decay_gap=SINGLE_REFERENCE_DECAY_GAP) if needs_default else self

    def check(self, n_atoms: int, n_states: int) -> None:
        super().check(n_atoms, n_states)
        if self.gap_driven and (upper := (self.gap_driven.lower_state or 0) + 1) >= n_states:
            raise InputError(
                f"Gap-driven dynamics needs state {upper}, but there are only {n_states} states: "
                "lower `gap_driven.lower_state`, or use more `states`."
            )


class ModelDynamicsSettings(DynamicsSettings):
    """Dynamics on a given model, from a structure alone."""

    charge: int | None = None
    """Total charge. Default: the one that the model learned this molecule with, otherwise 0."""
    multiplicity: int | None = Field(None, ge=1)
    """Spin multiplicity. Default: the one that the model learned this molecule with, otherwise 1."""

    def ensemble(self) -> EnsembleSettings:
        return EnsembleSettings(**self.model_dump(exclude={"charge", "multiplicity"}))
