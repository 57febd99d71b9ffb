"""The first training set: Wigner samples, added until their learning curve flattens."""

from typing import Any

from aiida import orm
from aiida.engine import ExitCode, if_, while_

from aiida_msml.calculations.datasets import joined
from aiida_msml.calculations.inputs import numbered
from aiida_msml.calculations.sampling import project_learning_curve, sample_initial_points
from aiida_msml.data_types import DatasetData, NormalModesData
from aiida_msml.engine.sampling.failed_labels import count_failures
from aiida_msml.workchains.base import after_children
from aiida_msml.workchains.restarts import LearningCurveRestart
from aiida_msml.workchains.steps import gather_labels, launch_labels
from aiida_msml.workchains.study_part import StudyPart


class InitialSetWorkChain(StudyPart):
    stages = ("labelling", "training")

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        spec.input_namespace("modes", valid_type=NormalModesData, help="The starting isomers.")
        spec.input("guides", valid_type=DatasetData, required=False, help="Their labelled minima.")
        spec.input_namespace(
            "earlier", valid_type=DatasetData, required=False, help="`dataset` and `failed` of the samples so far."
        )
        spec.outline(
            cls.setup,
            while_(cls.should_grow)(
                cls.label_wigner_samples,
                cls.add_labels,
                if_(cls.has_room)(cls.cross_validate, cls.project_gain),
            ),
            cls.results,
        )
        spec.output("dataset", valid_type=DatasetData)
        spec.output("failed", valid_type=DatasetData)
        spec.output("learning_curve", valid_type=orm.Dict, required=False)
        spec.exit_code(
            401,
            "ERROR_LABELS_FAILED",
            message="{failed} of {total} geometries near the minimum could not be labelled ({reason}): "
            "check the reference method and its active space.",
        )

    def setup(self) -> None:
        self.ctx.update(drawn=0, good=[], bad=[], summaries=[], curve=None)
        if earlier := self.inputs.get("earlier"):
            good, bad = earlier["dataset"], earlier["failed"]
            self.ctx.update(drawn=good.size + bad.size, good=[good], bad=[bad], dataset=good)

    def _room(self) -> int:
        learning = self.settings.learning
        return int(min(learning.initial_set.max_points, learning.max_labels - learning.trust.frames) - self.ctx.drawn)

    def has_room(self) -> bool:
        return self._room() > 0

    def should_grow(self) -> bool:
        flat = (
            self.ctx.curve is not None
            and self.ctx.curve["projected_gain"] < self.settings.learning.initial_set.min_gain
        )
        return self.has_room() and not flat

    def label_wigner_samples(self) -> None:
        initial = self.settings.learning.initial_set
        count = min(initial.step if self.ctx.drawn else initial.first_points, self._room())
        points = sample_initial_points(
            self.inputs.settings, orm.Int(self.ctx.drawn), orm.Int(count), **self.inputs.modes
        )
        self.ctx.drawn += count
        self.report(f"Initial set: labelling {count} Wigner samples.")
        launch_labels(self, points, self.inputs.get("guides"))

    @after_children
    def add_labels(self) -> ExitCode | None:
        outputs = gather_labels(self.ctx.labels)
        self.ctx.good.append(outputs.dataset)
        self.ctx.bad.append(outputs.failed)
        self.ctx.dataset = joined(*self.ctx.good)
        failed = self.ctx.drawn - self.ctx.dataset.size
        if failed > self.ctx.drawn / 2:
            reason = next(iter(count_failures([block for node in self.ctx.bad for block in node.frames()])))
            return self.exit_codes.ERROR_LABELS_FAILED.format(failed=failed, total=self.ctx.drawn, reason=reason)
        return None

    def cross_validate(self) -> None:
        size = self.ctx.dataset.size
        settings = self.settings.learning_curve([size] if self.ctx.summaries else [size // 2, size])
        self.launch_job("learning_curve", LearningCurveRestart, "training", settings, dataset=self.ctx.dataset)

    @after_children
    def project_gain(self) -> None:
        self.ctx.summaries.append(self.ctx.learning_curve.outputs.summary)
        curve = self.ctx.curve = project_learning_curve(self.inputs.settings, **numbered(self.ctx.summaries))
        self.report(
            f"Initial set: {curve['sizes'][-1]} points give a cross-validated error of {curve['errors'][-1]:.3f} eV; "
            f"more would gain {curve['projected_gain']:.0%}."
        )

    def results(self) -> None:
        self.out("dataset", self.ctx.dataset)
        self.out("failed", joined(*self.ctx.bad))
        if self.ctx.curve is not None:
            self.out("learning_curve", self.ctx.curve)
