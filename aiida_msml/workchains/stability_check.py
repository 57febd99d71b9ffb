"""Whether a model's populations and yields are still those of an earlier one."""

from typing import Any

from aiida import orm

from aiida_msml.calculations.sampling import judge_changes
from aiida_msml.data_types import ModelData, NormalModesData
from aiida_msml.workchains.base import after_children
from aiida_msml.workchains.restarts import KineticsRestart
from aiida_msml.workchains.steps import gather_ensemble, launch_ensemble
from aiida_msml.workchains.study_part import StudyPart

SIDES = ("earlier", "later")


class StabilityCheckWorkChain(StudyPart):
    """Both models run trajectories from one seed, so that most of the sampling noise cancels."""

    stages = ("dynamics",)

    @classmethod
    def define(cls, spec: Any) -> None:
        super().define(spec)
        spec.input("earlier", valid_type=ModelData, help="A model of fewer labels.")
        spec.input("later", valid_type=ModelData)
        spec.input_namespace("modes", valid_type=NormalModesData, help="The starting isomers.")
        spec.input("iteration", valid_type=orm.Int, default=lambda: orm.Int(0), help="Enters the seeds.")
        spec.outline(cls.run_trajectories, cls.find_yields, cls.judge)
        spec.output("verdict", valid_type=orm.Dict)

    def run_trajectories(self) -> None:
        settings = self.settings.stability_ensemble(self.inputs.iteration.value)
        for side in SIDES:
            launch_ensemble(self, f"{side}_ensemble", settings, model=self.inputs[side], modes=self.inputs.modes)

    @after_children
    def find_yields(self) -> None:
        self.ctx.ensembles = {side: gather_ensemble(self.ctx[f"{side}_ensemble"]) for side in SIDES}
        for side, ensemble in self.ctx.ensembles.items():
            settings = self.settings.analysis.kinetics
            self.launch_job(f"{side}_kinetics", KineticsRestart, "dynamics", settings, ensemble=ensemble)

    @after_children
    def judge(self) -> None:
        kinetics = {f"{side}_kinetics": self.ctx[f"{side}_kinetics"].outputs.kinetics for side in SIDES}
        self.out("verdict", judge_changes(self.inputs.settings, self.inputs.earlier, **self.ctx.ensembles, **kinetics))
