"""The whole study: active learning, a production ensemble, and its analysis."""

from typing import Any

from aiida import orm
from aiida.engine import ExitCode, if_

from aiida_msml.calculations.ensemble import models_in
from aiida_msml.calculations.inputs import as_dicts
from aiida_msml.calculations.results import state_populations
from aiida_msml.data_types import EnsembleData
from aiida_msml.workchains.active_learning import ActiveLearningWorkChain
from aiida_msml.workchains.analysis import AnalysisWorkChain
from aiida_msml.workchains.base import after_children
from aiida_msml.workchains.references import reference_inputs
from aiida_msml.workchains.steps import gather_ensemble, launch_ensemble
from aiida_msml.workchains.study_inputs import START_PORTS, StudyInputs


class StudyWorkChain(StudyInputs):
    """Ends with exit status 410, and all its outputs, if the learning has not converged."""

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        spec.input("resumes", valid_type=orm.Str, required=False, help="From `resume_builder`: that study's UUID.")
        spec.input_namespace(
            "learned", valid_type=orm.Data, required=False, help="From `resume_builder`: a finished loop's outputs."
        )
        spec.input(
            "earlier_ensemble",
            valid_type=EnsembleData,
            required=False,
            help="From `resume_builder`: the first trajectories of the production ensemble.",
        )
        spec.outline(if_(cls.must_learn)(cls.learn), cls.run_production, cls.analyse, cls.results)
        spec.expose_outputs(ActiveLearningWorkChain)
        spec.expose_outputs(AnalysisWorkChain)
        spec.output("ensemble", valid_type=EnsembleData, help="Uncertain trajectories are flagged, not stopped.")
        spec.output("populations", valid_type=orm.ArrayData)

    def must_learn(self) -> bool:
        return not self.inputs.get("learned")

    def learn(self) -> None:
        inputs: dict[str, Any] = {port: self.inputs.get(port) for port in (*START_PORTS, "earlier")}
        self.launch_workchain("learning", ActiveLearningWorkChain, **inputs, **reference_inputs(self.inputs))

    @after_children
    def run_production(self) -> None:
        learned = self._learned()
        self.out_many(learned)
        settings, earlier = self.settings.production(), self.inputs.get("earlier_ensemble")
        if earlier is not None:
            done = earlier.base.attributes.get("trajectories")
            if done == settings.trajectories:
                return
            settings = settings.changed(first_trajectory=done, trajectories=settings.trajectories - done)
        self.report(f"Production: {settings.trajectories} trajectories of {settings.duration:g} fs.")
        launch_ensemble(self, "production", settings, modes=learned["modes"], **models_in(learned))

    @after_children
    def analyse(self) -> None:
        ensemble = gather_ensemble(self.ctx.get("production", []), self.inputs.get("earlier_ensemble"))
        self.out("ensemble", ensemble)
        self.out("populations", state_populations(ensemble))
        self.launch_workchain("analysis", AnalysisWorkChain, ensemble=ensemble, settings=self.settings.analysis)

    @after_children
    def results(self) -> ExitCode | None:
        self.out_many(self.exposed_outputs(self.ctx.analysis, AnalysisWorkChain))
        summary = self._learned()["summary"]
        return (
            None if summary["converged"] else self.exit_codes.WARNING_NOT_CONVERGED.format(message=summary["message"])
        )

    def _learned(self) -> dict[str, Any]:
        if self.must_learn():
            return self.exposed_outputs(self.ctx.learning, ActiveLearningWorkChain)
        return as_dicts(self.inputs.learned)
