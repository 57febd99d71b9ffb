"""Settings of the active-learning loop."""

from typing import Self

from pydantic import Field, model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.composite_set import CompositeSetSettings
from aiida_msml.engine.settings.dynamics import GapDrivenSettings
from aiida_msml.engine.settings.training import MAX_MEMBERS

MAX_EXPLORERS = 100_000


class InitialSetSettings(Settings):
    step: int = Field(50, ge=10)
    """Wigner samples added at a time. The set starts with twice this, for two points of a learning curve."""
    max_points: int = Field(150, ge=10)
    """The set stops growing here, whatever its learning curve projects."""
    min_gain: float = Field(0.1, gt=0, lt=1)
    """Stop when the learning curve projects that another step lowers the error by less than this share."""
    folds: int = Field(5, ge=2, le=10)
    """Folds of the cross-validation."""
    training_steps: int = Field(150, ge=1)
    """Optimiser steps for each fold's ground-state, energy-only model."""
    composite: CompositeSetSettings | None = None
    """In place of the above: Wigner samples, paths through the crossing point, and short direct trajectories."""

    @property
    def first_points(self) -> int:
        return self.composite.labels() if self.composite else min(2 * self.step, self.max_points)


class TrustSettings(Settings):
    required: bool = True
    """Whether "converged" needs the check to pass. It is run and reported either way."""
    frames: int = Field(100, ge=4, le=100_000)
    """Frames to label, drawn at random from fresh trajectories that no uncertainty stops."""
    hop_share: float = Field(0.3, ge=0, le=0.5)
    """The share of those frames that are hop points."""
    energy_mae: float = Field(0.03, gt=0)
    """Bound on the mean absolute error of energies over all the frames, in eV. With 0.05, barriers can be wrong
    enough to move a yield by 0.1."""
    gap_mae: float = Field(0.1, gt=0)
    """Bound on the mean absolute error of gaps over all the frames, in eV."""
    hop_gap_mae: float = Field(0.2, gt=0)
    """Bound on the mean absolute error of gaps at the hop points alone, in eV."""
    hop_probability_bias: float = Field(0.1, gt=0, le=1)
    """Bound on the mean by which the true gaps would change the probabilities of those hops. It is not tested with
    fewest switches. After a mean over the bound, the next models train from scratch."""
    max_failed: float = Field(0.1, ge=0, lt=1)
    """Bound on the share of frames that the reference cannot label, and of trajectories that break."""


class StabilitySettings(Settings):
    enabled: bool = True
    """Whether "converged" needs populations and yields that have stopped changing."""
    trajectories: int = Field(2000, ge=1, le=MAX_EXPLORERS)
    """For each of the two models, shared among the starting isomers. More of them see smaller changes."""
    tolerance: float = Field(0.02, gt=0, le=1)
    """Bound on the change of any population or yield, unless three standard errors of that change are more."""
    earlier_share: float = Field(0.8, gt=0, lt=1)
    """The earlier model is the latest that had at most this share of the labels. A starting dataset does not count."""


class CommitteeSettings(Settings):
    members: int = Field(2, ge=2, le=MAX_MEMBERS)
    """Differently shaped models, the main one included."""
    force_floor: float = Field(1.5, ge=0)
    """The thresholds of forces and couplings are no lower than this, in eV/Angstrom."""


class LearningSettings(Settings):
    initial_set: InitialSetSettings = InitialSetSettings()
    training_steps: int | None = Field(4000, ge=1)
    """Optimiser steps per iteration. If null, `training.steps`."""
    warm_start: bool = True
    """Start each iteration's models from those of the iteration before."""
    auxiliary_sees_forces: bool = True
    """Train the auxiliary model like the main one, from other initial weights. If false, on energies alone."""
    committee: CommitteeSettings | None = None
    """In place of the auxiliary model: the standard deviation of several models' energies, forces and couplings."""
    threshold_deviations: float = Field(3, gt=0)
    """Threshold = median + this x 1.4826 x MAD of the uncertainty on the first validation set."""
    threshold_floor: float = Field(0.3, ge=0)
    """No threshold is lower than this, in eV."""
    stop_factor: float = Field(2, ge=1)
    """An exploring trajectory stops at this multiple of a threshold, and offers its most uncertain frame."""
    trajectories: int = Field(500, ge=1, le=MAX_EXPLORERS)
    """Surface-hopping trajectories per round of exploration."""
    temperature: float | None = Field(None, ge=0, le=10_000)
    """Explore at this temperature (K), to reach beyond what production will. Default: `dynamics.temperature`."""
    gap_driven_trajectories: int = Field(100, ge=0, le=MAX_EXPLORERS)
    """Gap-driven trajectories per round, spawned from certain frames of the former."""
    gap_driven_duration: float | None = Field(8, gt=0)
    """How long they run at most, in fs. If null, as long as the surface-hopping trajectories."""
    gap_driven: GapDrivenSettings = GapDrivenSettings()
    hop_probability_tolerance: float = Field(0.1, gt=0, le=1)
    """A hop probability is uncertain when the main and auxiliary models differ by more than this."""
    hop_probability_points: int = Field(200, ge=0)
    """At most this many frames per round are taken for their uncertain hop probability. If there are more
    candidates than `points_per_iteration`, these frames and the uncertain ones take turns."""
    label_least_certain: bool = True
    """Where the uncertain frames run out, take the least certain frame of trajectories that stayed certain."""
    points_per_iteration: int | None = Field(200, ge=1)
    """Explore until there are this many new points, and label no more. If null: one round, and all it gives."""
    max_rounds: int = Field(1, ge=1, le=100)
    """Rounds of exploration per iteration, if the target is not reached earlier."""
    broaden_at: float | None = Field(None, ge=0, le=1)
    """Once this share of trajectories is certain, add one Wigner sample around every training point."""
    certain_fraction: float = Field(0.95, gt=0, le=1)
    """The share of surface-hopping trajectories that must finish certain for convergence."""
    trust: TrustSettings = TrustSettings()
    stability: StabilitySettings = StabilitySettings()
    max_iterations: int = Field(40, ge=1, le=1000)
    """Budget of iterations."""
    max_labels: int = Field(10_000, ge=1, le=1_000_000)
    """Budget of reference calculations, failed ones and trust checks included."""
    max_failed_labels: float = Field(0.5, gt=0, le=1)
    """Stop when more than this share of the new labels fails in two iterations running."""

    def is_trusted(self, passed: bool | None) -> bool:
        """By the trust check's result, which is None if the trajectories were too uncertain for one."""
        return passed is not None and (passed or not self.trust.required)

    def has_converged(self, trust_passed: bool | None, stability_passed: bool | None) -> bool:
        return self.is_trusted(trust_passed) and (not self.stability.enabled or bool(stability_passed))

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        needed = self.initial_set.first_points + self.trust.frames
        if self.max_labels < needed:
            size = (
                "the counts under `learning.initial_set.composite`"
                if self.initial_set.composite
                else "`learning.initial_set.max_points`"
            )
            raise InputError(
                f"The initial set and one trust check take {needed} labels: raise `learning.max_labels`, "
                f"or lower {size} and `learning.trust.frames`."
            )
        return self
