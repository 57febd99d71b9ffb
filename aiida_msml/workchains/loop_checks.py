"""The steps of active learning that test a model: against fresh labels, and against an earlier model."""

from aiida import orm

from aiida_msml.calculations.ensemble import models_of
from aiida_msml.calculations.inputs import in_order
from aiida_msml.data_types import ModelData
from aiida_msml.engine.analysis.trust import has_false_cone, misshapes_crossings
from aiida_msml.workchains.base import after_children
from aiida_msml.workchains.loop_start import LoopStart
from aiida_msml.workchains.stability_check import StabilityCheckWorkChain
from aiida_msml.workchains.trust_check import TrustCheckWorkChain


class LoopChecks(LoopStart):
    def check_trust(self) -> None:
        self.report(f"Trust check of the model of iteration {self.ctx.iteration}.")
        inputs = {
            "model": self.ctx.models[0],
            "guides": self.ctx.dataset,
            "iteration": orm.Int(self.ctx.iteration),
        }
        self._launch_part("trust", TrustCheckWorkChain, **inputs)

    @after_children
    def add_trust_labels(self) -> None:
        verdict = self.ctx.trust.outputs.verdict
        self._add(self.ctx.trust.outputs)
        findings = ", ".join(
            f"{check['name']} {check['value']:.3f}"
            + ("" if check["passed"] else f" (may be {check['limit']:.3f}, over the bound of {check['bound']:g})")
            for check in verdict["checks"]
        )
        self.report(f"Trust check {'passed' if verdict['passed'] else 'failed'}: {findings}.")

    def can_check_stability(self) -> bool:
        return self.settings.learning.is_trusted(self._passed("trust")) and self._earlier_model() is not None

    def check_stability(self) -> None:
        self.report(f"Stability check of the model of iteration {self.ctx.iteration}.")
        models = {"earlier": self._earlier_model(), "later": self.ctx.models[0]}
        self._launch_part("stability", StabilityCheckWorkChain, **models, iteration=orm.Int(self.ctx.iteration))

    @after_children
    def report_stability(self) -> None:
        verdict = self.ctx.stability.outputs.verdict
        findings = ", ".join(
            f"{check['name']} by {check['change']:+.3f} (bound {check['bound']:.3f})" for check in verdict["checks"]
        )
        result = "passed" if verdict["passed"] else "failed"
        self.report(f"Stability check {result}. Changed since {verdict['earlier_size']} points: {findings}.")

    def _passed(self, check: str) -> bool | None:
        return self.ctx[check].outputs.verdict["passed"] if self.ctx[check] else None

    def _history(self) -> list[orm.Dict]:
        return in_order(self.outputs.get("history", {}))

    def _is_stuck(self) -> bool:
        """Whether the last iteration's model has a fault that a warm start would keep."""
        verdict = self._history()[-1]["trust"]
        return verdict is not None and misshapes_crossings(verdict)

    def _gives_up_odd_atoms(self, start: ModelData | None) -> bool:
        if start is not None:  # a warm start cannot change its form
            return start.card.network.odd_atoms == ()
        return has_false_cone([row["trust"] for row in self._history() if row["trust"]])

    def _earlier_model(self) -> ModelData | None:
        """The latest one with few enough labels to show whether more of them still change the results."""
        if not (stability := self.settings.learning.stability).enabled:
            return None
        given = self.inputs.start_dataset.size if "start_dataset" in self.inputs else 0
        most = given + stability.earlier_share * (self.ctx.models[0].base.attributes.get("size") - given)
        rows = [row for row in self._history() if row["training_size"] <= most]
        return models_of(rows[-1].creator)["model"] if rows else None
