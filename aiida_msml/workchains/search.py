"""A search for good training settings."""

from functools import cached_property
from typing import Any

from aiida import orm
from aiida.engine import ExitCode, while_

from aiida_msml.calculations.inputs import Inputs, numbered
from aiida_msml.calculations.search import rank_trials
from aiida_msml.data_types import DatasetData, ModelData
from aiida_msml.engine.settings.search import SearchSettings
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.checks import check_trainable
from aiida_msml.workchains.base import StagedWorkChain
from aiida_msml.workchains.restarts import TrainRestart


class SearchWorkChain(StagedWorkChain):
    """Trains a model for each trial, `training.jobs` at a time, and ranks them by validation error and by speed."""

    stages = ("training",)
    settings_class = SearchSettings

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        spec.input("dataset", valid_type=DatasetData, help="Labelled frames. All trials hold out the same ones.")
        spec.outline(cls.setup, while_(cls.has_trials_left)(cls.train, cls.inspect), cls.results)
        spec.output("ranking", valid_type=orm.Dict, help="The trials by error, with their speed; and the failed ones.")
        spec.output("model", valid_type=ModelData, help="The model with the lowest validation error.")
        spec.output("training_settings", valid_type=orm.Dict, help="What that model was trained with.")

    @classmethod
    def check(cls, settings: SearchSettings, inputs: Inputs) -> None:
        dataset = inputs["dataset"].frames()
        # Of what may vary, only the descriptor decides whether a dataset can be learned.
        for trial in {trial.descriptor: trial for trial in settings.trial_settings()}.values():
            check_trainable(dataset, trial, None)

    @cached_property
    def trials(self) -> dict[str, TrainingSettings]:
        return numbered(self.settings.trial_settings(), "trial_")

    def setup(self) -> None:
        self.ctx.outcomes = {}

    def has_trials_left(self) -> bool:
        return len(self.ctx.outcomes) < len(self.trials)

    def train(self) -> None:
        for name in list(self.trials)[len(self.ctx.outcomes) :][: self.jobs_for("training")]:
            self.launch_job(name, TrainRestart, "training", self.trials[name], dataset=self.inputs.dataset)

    def inspect(self) -> None:
        for name in self.ctx.pop("launched"):
            child, outcome = self.ctx[name], {"settings": self.settings.varied(self.trials[name])}
            if child.is_finished_ok:
                outcome["model"] = child.outputs.model.uuid
                if (rate := _trained_with(child)["optimiser"]["rate"]) != self.trials[name].optimiser.rate:
                    outcome["diverged_until_rate"] = rate
            else:
                outcome["reason"] = child.exit_message or f"It did not finish: see `verdi process report {child.pk}`."
                self.report(f"{name} failed: {outcome['reason']}")
            self.ctx.outcomes[name] = outcome
        self.report(f"{len(self.ctx.outcomes)} of {len(self.trials)} trials are done.")

    def results(self) -> ExitCode | None:
        summaries = {name: self.ctx[name].outputs.summary for name in self.trials if self.ctx[name].is_finished_ok}
        ranking = rank_trials(self.inputs.settings, orm.Dict(self.ctx.outcomes), **summaries)
        self.out("ranking", ranking)
        if not ranking["trials"]:
            first = ranking["failed"][0]["reason"]
            return self.exit_codes.ERROR_CHILD_FAILED.format(reason=f"Every trial failed. The first: {first}")
        best = self.ctx[ranking["trials"][0]["trial"]]
        self.out("model", best.outputs.model)
        self.out("training_settings", _trained_with(best))
        return None


def _trained_with(restart: orm.WorkChainNode) -> orm.Dict:
    """The last job's settings, whose rate is lower than the trial's if an earlier job diverged."""
    return restart.outputs.model.creator.inputs.settings
