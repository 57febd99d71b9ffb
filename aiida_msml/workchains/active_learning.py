"""Active learning of excited-state surfaces (Martyka et al. 2025, Fig. 4)."""

from itertools import zip_longest
from typing import Any

from aiida import orm
from aiida.engine import ExitCode, if_, while_

from aiida_msml.calculations.base import cores_in, job_options
from aiida_msml.calculations.datasets import compare, joined
from aiida_msml.calculations.inputs import numbered
from aiida_msml.calculations.results import certain_share, conclude, record_iteration
from aiida_msml.calculations.sampling import derive_thresholds, select_points, spawn_gap_driven
from aiida_msml.data_types import DatasetData, ModelData, NormalModesData, ThresholdsData
from aiida_msml.engine.sampling.failed_labels import count_failures
from aiida_msml.workchains.base import after_children
from aiida_msml.workchains.loop_checks import LoopChecks
from aiida_msml.workchains.resources import runs_here
from aiida_msml.workchains.restarts import BroadenRestart, TrainRestart
from aiida_msml.workchains.steps import (
    gather_ensemble,
    gather_labels,
    launch_ensemble,
    launch_labels,
    launch_predictions,
)
from aiida_msml.workchains.trust_check import TrustCheckWorkChain


class ActiveLearningWorkChain(LoopChecks):
    """Ends with exit status 410, and all its outputs, if it has not converged."""

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        spec.outline(
            cls.check_remote_codes,
            if_(cls.is_resumed)(cls.finish_earlier_labels, cls.take_over).else_(
                cls.find_minima, cls.find_products, cls.set_out
            ),
            if_(cls.needs_initial_set)(cls.sample_initial_set, cls.add_initial_set),
            while_(cls.is_learning)(
                cls.train_main_and_auxiliary,
                cls.freeze_thresholds,
                while_(cls.needs_points)(cls.run_surface_hopping, cls.run_gap_driven, cls.sample_points),
                if_(cls.trajectories_are_certain)(cls.check_trust, cls.add_trust_labels),
                if_(cls.can_check_stability)(cls.check_stability, cls.report_stability),
                cls.decide,
                if_(cls.is_learning)(
                    if_(cls.should_broaden)(cls.broaden, cls.add_broadened),
                    cls.label_points,
                    cls.add_labels,
                ),
                cls.close_iteration,
            ),
            cls.choose_best,
            if_(cls.is_unchecked)(cls.check_trust, cls.add_trust_labels),
            cls.results,
        )
        spec.output("summary", valid_type=orm.Dict, help="`converged`, `labels`, and a `message` in plain words.")
        spec.output("model", valid_type=ModelData, help="The best model.")
        spec.output("auxiliary_model", valid_type=ModelData, required=False)
        spec.output_namespace(
            "committee", valid_type=ModelData, required=False, help="In its place: the other members."
        )
        spec.output("thresholds", valid_type=ThresholdsData)
        spec.output("dataset", valid_type=DatasetData, help="Every good label, the last trust check's included.")
        spec.output("failed", valid_type=DatasetData, help="The geometries that could not be labelled.")
        spec.output("learning_curve", valid_type=orm.Dict, required=False)
        spec.output("minima", valid_type=DatasetData, help="The labelled minima.")
        spec.output_namespace("modes", valid_type=NormalModesData)
        spec.output_namespace("product_modes", valid_type=NormalModesData, required=False)
        spec.output_namespace(
            "orbitals", valid_type=orm.SinglefileData, required=False, help="Molden, at each minimum."
        )
        spec.output_namespace("history", valid_type=orm.Dict, help="One row per iteration.")
        spec.expose_outputs(TrustCheckWorkChain, namespace="trust")

    def is_learning(self) -> bool:
        return self.ctx.stopped_by is None

    def train_main_and_auxiliary(self) -> None:
        ctx, study = self.ctx, self.settings
        ctx.iteration += 1
        ctx.update(hopping={}, candidates=[], selected=None, trust=None, stability=None, batch={})
        self.report(f"Iteration {ctx.iteration}: training on {ctx.dataset.size} points.")
        starts = ctx.models if ctx.iteration == 1 or (study.learning.warm_start and not self._is_stuck()) else []
        recipes = [study.main_training(ctx.iteration), *study.auxiliary_trainings(ctx.iteration)]
        if self._gives_up_odd_atoms(next(iter(starts), None)):
            recipes = [recipe.without_forced_cones() for recipe in recipes]
        # They run side by side, so without a scheduler they share the stage's cores.
        shared = runs_here(self.inputs.training.code)
        options = job_options(max(1, cores_in(self.options_for("training")) // len(recipes))) if shared else None
        for index, (recipe, start) in enumerate(zip_longest(recipes, starts)):
            name, inputs = "train_auxiliary" if index else "train_main", {"dataset": ctx.dataset, "start": start}
            self.launch_job(name, TrainRestart, "training", recipe, options, part=True, **inputs)

    @after_children
    def freeze_thresholds(self) -> None:
        trained = [part.outputs for part in (*self.ctx.train_main, *self.ctx.train_auxiliary)]
        self.ctx.models = [outputs.model for outputs in trained]
        if self.ctx.thresholds is None:
            main, *others = (outputs.predictions for outputs in trained)
            self.ctx.thresholds = derive_thresholds(self.inputs.settings, self._first_modes(), main, **numbered(others))
            self.out("thresholds", self.ctx.thresholds)
            self.report(f"Thresholds: {', '.join(f'{value:.3f}' for value in self.ctx.thresholds.values)} eV.")

    def needs_points(self) -> bool:
        ctx, learning = self.ctx, self.settings.learning
        if not ctx.hopping:
            return True
        if learning.points_per_iteration is None or ctx.iteration == learning.max_iterations:
            return False
        short = ctx.selected.size < min(learning.points_per_iteration, self._labels_left())
        return short and len(ctx.hopping) < learning.max_rounds and not self.trajectories_are_certain()

    def run_surface_hopping(self) -> None:
        settings = self.settings.exploration(self.ctx.iteration, len(self.ctx.hopping))
        self._explore("surface_hopping", settings, modes=self.ctx.modes)

    @after_children
    def run_gap_driven(self) -> None:
        ctx, ensemble = self.ctx, gather_ensemble(self.ctx.surface_hopping)
        settings = self.settings.exploration(ctx.iteration, len(ctx.hopping), gap_driven=True)
        ctx.hopping[f"round_{len(ctx.hopping)}"] = ensemble
        ctx.candidates += [part.outputs.candidates for part in ctx.surface_hopping]
        ctx.gap_driven = []
        if (starts := spawn_gap_driven(self.inputs.settings, ensemble)).size:
            self._explore("gap_driven", settings, initial_conditions=starts)

    @after_children
    def sample_points(self) -> None:
        """By negative gap, by uncertainty of the current and adjacent states, and by hop probability."""
        ctx, learning = self.ctx, self.settings.learning
        ctx.candidates += [part.outputs.candidates for part in ctx.gap_driven]
        ctx.selected = self._select(
            ctx.candidates, min(learning.points_per_iteration or learning.max_labels, self._labels_left())
        )
        self.report(
            f"Iteration {ctx.iteration}: {self._certain():.1%} of the trajectories are certain; "
            f"{ctx.selected.size} points sampled."
        )

    def trajectories_are_certain(self) -> bool:
        return self._certain() >= self.settings.learning.certain_fraction

    def decide(self) -> None:
        ctx, learning = self.ctx, self.settings.learning
        checked = ctx.trust is not None
        if learning.has_converged(self._passed("trust"), self._passed("stability")):
            ctx.stopped_by = "converged"
        elif ctx.iteration >= learning.max_iterations:
            ctx.stopped_by = "iterations"
        elif self._labels_left() <= 0:
            ctx.stopped_by = "labels"
        elif ctx.bad_batches >= 2:
            ctx.stopped_by = "failing_labels"
        elif not ctx.selected.size and not (checked and ctx.trust.outputs.dataset.size):
            ctx.stopped_by = "no_new_points"
        elif ctx.selected.size > self._labels_left():  # the trust check has used some of the budget
            ctx.selected = self._select([ctx.selected], self._labels_left())

    def should_broaden(self) -> bool:
        at = self.settings.learning.broaden_at
        return at is not None and not self.ctx.broadened and self._certain() >= at

    def broaden(self) -> None:
        self.ctx.broadened = True
        settings = self.settings.broadening(self.ctx.iteration)
        self.launch_job(
            "broadening",
            BroadenRestart,
            "dynamics",
            settings,
            model=self.ctx.models[0],
            dataset=self.ctx.dataset,
        )

    @after_children
    def add_broadened(self) -> None:
        outputs = self.ctx.broadening.outputs
        self.ctx.selected = self._select([self.ctx.selected, outputs.geometries], self._labels_left())
        self.report(
            f"Broadened to {self.ctx.selected.size} new points; "
            f"{outputs.summary['imaginary_modes']} imaginary modes were left undisplaced."
        )

    def label_points(self) -> None:
        if self.ctx.selected.size:
            launch_labels(self, self.ctx.selected, self.ctx.dataset)
            launch_predictions(self, self.ctx.selected, self.ctx.models[0])

    @after_children
    def add_labels(self) -> None:
        ctx = self.ctx
        if not ctx.selected.size:
            return
        outputs = gather_labels(ctx.labels)
        self._add(outputs)
        errors = compare(outputs.dataset, ctx.predictions.outputs.dataset)
        ctx.batch = {"failed": outputs.failed, "batch_errors": errors}
        too_many = outputs.failed.size > self.settings.learning.max_failed_labels * ctx.selected.size
        ctx.bad_batches = ctx.bad_batches + 1 if too_many else 0
        reasons = count_failures(outputs.failed.frames())
        failures = "".join(f"; {count} failed ({reason})" for reason, count in reasons.items())
        accuracy = f", with an energy MAE of {errors['mae']['energy']:.3f} eV" if outputs.dataset.size else ""
        self.report(f"Iteration {ctx.iteration}: {outputs.dataset.size} new labels{accuracy}{failures}.")

    def close_iteration(self) -> None:
        ctx = self.ctx
        counts = orm.Dict({"iteration": ctx.iteration, "labels": ctx.spent})
        checked = {name: ctx[name].outputs.verdict for name in ("trust", "stability") if ctx[name]}
        row = record_iteration(
            counts, selected=ctx.selected, hopping=ctx.hopping, **self._models(), **checked, **ctx.batch
        )
        self.out(f"history.iteration_{ctx.iteration:04}", row)
        # The best is the latest of the models whose trajectories were certain enough, or else the most certain one.
        enough = self.settings.learning.certain_fraction
        if ctx.best is None or row["certain"] >= min(ctx.best["row"]["certain"], enough):
            ctx.best = {"row": row, "models": ctx.models, "trust": ctx.trust}

    def choose_best(self) -> None:
        ctx = self.ctx
        ctx.update(ctx.best, iterations=ctx.iteration, iteration=ctx.best["row"]["iteration"])

    def is_unchecked(self) -> bool:
        return self.ctx.trust is None

    def results(self) -> ExitCode | None:
        ctx = self.ctx
        failed = joined(*ctx.failed)
        outcome = orm.Dict({"stopped_by": ctx.stopped_by, "iterations": ctx.iterations, "labels": ctx.spent})
        summary = conclude(outcome, ctx.row, ctx.trust.outputs.verdict, failed, self._first_modes())
        self.out_many({"summary": summary, **self._models(), "dataset": ctx.dataset, "failed": failed})
        self.out_many(self.exposed_outputs(ctx.trust, TrustCheckWorkChain, namespace="trust"))
        self.report(summary["message"])
        return (
            None if summary["converged"] else self.exit_codes.WARNING_NOT_CONVERGED.format(message=summary["message"])
        )

    def _models(self) -> dict[str, Any]:
        main, *others = self.ctx.models
        if self.settings.learning.committee:
            return {"model": main, "committee": numbered(others)}
        return {"model": main, "auxiliary_model": others[0]}

    def _certain(self) -> float:
        return certain_share(list(self.ctx.hopping.values()))

    def _labels_left(self) -> int:
        """What the budget leaves, once the trust check that ends every study is set aside."""
        learning = self.settings.learning
        return int(max(0, learning.max_labels - learning.trust.frames - self.ctx.spent))

    def _explore(self, name: str, settings: Any, **start: Any) -> None:
        launch_ensemble(self, name, settings, thresholds=self.ctx.thresholds, **self._models(), **start)

    def _select(self, candidates: list[DatasetData], most: int) -> DatasetData:
        ctx = self.ctx
        limits = {
            "seed": self.settings.seed_for("selection", ctx.iteration),
            "most": most,
            "most_for_probability": self.settings.learning.hop_probability_points * len(ctx.hopping),
        }
        return select_points(orm.Dict(limits), self._first_modes(), ctx.dataset, *ctx.failed, **numbered(candidates))
