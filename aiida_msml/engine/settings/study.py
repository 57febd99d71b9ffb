"""The settings of a whole study, and how each of its jobs gets its own from them."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.randomness import derive_seed
from aiida_msml.engine.settings.analysis import AnalysisSettings
from aiida_msml.engine.settings.base import merge
from aiida_msml.engine.settings.dynamics import DynamicsSettings, EnsembleSettings, Seed, WignerSettings
from aiida_msml.engine.settings.jobs import (
    BroadenSettings,
    LearningCurveSettings,
    MoleculeSettings,
)
from aiida_msml.engine.settings.learning import LearningSettings
from aiida_msml.engine.settings.training import TrainingSettings

STABILITY_FRAMES = 20


class StudySettings(MoleculeSettings):
    seed: Seed = 0
    """Enters every seed of the study, so that another value gives an independent repeat."""
    training: TrainingSettings = TrainingSettings()
    learning: LearningSettings = LearningSettings()
    dynamics: DynamicsSettings = DynamicsSettings()
    analysis: AnalysisSettings = AnalysisSettings()

    @model_validator(mode="before")
    @classmethod
    def _learn_what_is_labelled(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and isinstance(reference := data.get("reference"), Mapping):
            return merge({"training": {"extras": reference["extras"]}}, data) if reference.get("extras") else data
        return data

    @model_validator(mode="after")
    def _check_extras(self) -> Self:
        if missing := sorted(set(self.training.extras) - set(self.reference.extras)):
            raise InputError(f"`training.extras` needs labels of `{missing[0]}`: add that to `reference.extras`.")
        remedy = "add `{}` to `reference.extras`, and to `training.extras` if that is set"
        self.dynamics.check_extras(self.training.extras, "This study's model", remedy)
        return self

    @model_validator(mode="after")
    def _check_states(self) -> Self:
        if self.reference.states < 2:
            raise InputError("Photodynamics needs an excited state: set `reference.states` to 2 or more.")
        return self

    def check_dynamics(self, n_atoms: int) -> None:
        for ensemble in (self.production(), self.exploration(1, 0, gap_driven=True)):
            ensemble.check(n_atoms, self.reference.states)

    def seed_for(self, purpose: str, iteration: int = 0) -> int:
        return derive_seed(self.seed, purpose, iteration)

    def wigner(self, purpose: str) -> WignerSettings:
        return WignerSettings(
            seed=self.seed_for(purpose),
            temperature=self.dynamics.temperature,
            frequency_floor=self.dynamics.frequency_floor,
        )

    def broadening(self, iteration: int) -> BroadenSettings:
        return BroadenSettings(**self.wigner("broadening").resolved(), iteration=iteration)

    def learning_curve(self, sizes: list[int]) -> LearningCurveSettings:
        initial = self.learning.initial_set
        training = self.main_training(0).energy_only().changed(steps=initial.training_steps)
        return LearningCurveSettings(training=training, folds=initial.folds, sizes=sizes)

    def main_training(self, iteration: int) -> TrainingSettings:
        return self.training.changed(
            steps=self.learning.training_steps or self.training.steps,
            seed=self.seed_for(f"main {self.training.seed}", iteration) % 2**31,
        )

    def auxiliary_trainings(self, iteration: int) -> list[TrainingSettings]:
        """Of the auxiliary model, or of a committee's other members."""
        seed = self.seed_for(f"auxiliary {self.training.seed}", iteration) % 2**31
        main, committee = self.main_training(iteration), self.learning.committee
        if committee is None:
            return [(main if self.learning.auxiliary_sees_forces else main.energy_only()).changed(seed=seed, extras=())]
        member = main.changed(seed=seed, extras=[name for name in main.extras if name == "couplings"])
        return [member.committee_member(index) for index in range(1, committee.members)]

    def production(self) -> EnsembleSettings:
        return EnsembleSettings(**self.dynamics.resolved()).changed(seed=self.seed + self.dynamics.seed)

    def exploration(self, iteration: int, round_: int, gap_driven: bool = False) -> EnsembleSettings:
        learning = self.learning
        # Trajectory numbers are unique within an iteration, so that a frame's origin names one trajectory.
        first = round_ * (learning.trajectories + learning.gap_driven_trajectories)
        hopping = self.production().changed(
            seed=self.seed_for("exploration", iteration),
            trajectories=learning.trajectories,
            first_trajectory=first,
            iteration=iteration,
            stop_factor=learning.stop_factor,
            offer_least_certain=learning.label_least_certain and not gap_driven,
            hop_probability_tolerance=learning.hop_probability_tolerance,
        )
        if learning.temperature is not None:
            bath = hopping.thermostat and {"temperature": None}  # so that it follows
            hopping = hopping.changed(temperature=learning.temperature, thermostat=bath)
        if not gap_driven:
            return hopping
        return hopping.changed(
            trajectories=max(learning.gap_driven_trajectories, 1),
            first_trajectory=first + learning.trajectories,
            duration=max(min(learning.gap_driven_duration or hopping.duration, hopping.duration), hopping.time_step),
            gap_driven=learning.gap_driven.resolved(),
        )

    def stability_ensemble(self, iteration: int) -> EnsembleSettings:
        """States are stored at every step, and the yields need few geometries."""
        production = self.production()
        interval = max(production.geometry_interval, production.duration / STABILITY_FRAMES)
        return production.changed(
            seed=self.seed_for("stability", iteration),
            trajectories=self.learning.stability.trajectories,
            geometry_interval=interval,
            energy_interval=interval,
            iteration=iteration,
        )

    def trust_ensemble(self, iteration: int) -> EnsembleSettings:
        return self.production().changed(
            seed=self.seed_for("trust", iteration),
            trajectories=max(self.learning.trajectories, self.learning.trust.frames),
            iteration=iteration,
        )
