"""A first training set that reaches the crossing point: Wigner samples, interpolated paths and short trajectories."""

from typing import Any

from aiida import orm
from aiida.engine import ExitCode

from aiida_msml.calculations.composite_set import (
    composite_of,
    minimum_geometry,
    sample_minima,
    sample_paths,
    untried_geometries,
)
from aiida_msml.calculations.datasets import joined
from aiida_msml.calculations.ensemble import check_direct_dynamics, common_molecule
from aiida_msml.calculations.inputs import Inputs, in_order, numbered
from aiida_msml.data_types import DatasetData, NormalModesData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.paths.starts import check_path_size, one_frame
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.sampling.failed_labels import count_failures
from aiida_msml.engine.sampling.wigner import check_real
from aiida_msml.engine.settings.direct_dynamics import DirectEnsembleSettings
from aiida_msml.engine.settings.external import ExternalSettings
from aiida_msml.engine.settings.paths import PathSettings
from aiida_msml.engine.settings.study import StudySettings
from aiida_msml.workchains.base import after_children
from aiida_msml.workchains.direct_dynamics import gather_snapshots, launch_direct_dynamics
from aiida_msml.workchains.initial_set import InitialSetWorkChain
from aiida_msml.workchains.paths import launch_path
from aiida_msml.workchains.references import check_reference_inputs, launch_label_job
from aiida_msml.workchains.steps import LABELS, gather_labels, launch_labels
from aiida_msml.workchains.study_part import StudyPart

GROUP = "learning.initial_set.composite"


def _crossing_search(study: StudySettings) -> PathSettings:
    composite = composite_of(study)
    if composite.crossing_state >= study.reference.states:
        raise InputError(f"There are {study.reference.states} states, counted from 0: lower `{GROUP}.crossing_state`.")
    chosen = {"state": composite.crossing_state, "crossing": composite.crossing, "seed": study.seed_for("crossing")}
    return PathSettings.parse({"kind": "crossing", "reference": study.reference, **chosen})


def _trajectories(study: StudySettings) -> DirectEnsembleSettings:
    composite = composite_of(study)
    return DirectEnsembleSettings.parse(
        {
            **study.dynamics.resolved(),
            **composite.model_dump(include={"trajectories", "duration", "time_step", "snapshot_interval"}),
            "reference": study.reference,
            "seed": study.seed_for("direct dynamics"),
            "iteration": 0,
            "geometry_interval": composite.snapshot_interval,
            "energy_interval": None,
            "oscillator_strengths": False,
        }
    )


def check_composite_set(study: StudySettings, molecule: Molecule, isomers: int, inputs: Inputs) -> None:
    """Of the `inputs`, this needs only how many `products` there are, the `crossing` and the reference's own."""
    composite, learning, given = composite_of(study), study.learning, inputs.get("crossing")
    needed = composite.labels(isomers + len(inputs.get("products", {})), isomers if given is None else 1)
    if needed + learning.trust.frames > learning.max_labels:
        raise InputError(
            f"The composite set and one trust check take {needed + learning.trust.frames} labels: raise "
            f"`learning.max_labels`, or ask for fewer under `{GROUP}`."
        )
    searches = composite.path_steps and given is None
    if isinstance(study.reference, ExternalSettings) and (searches or composite.trajectories):
        raise InputError(
            f"The method `{study.reference.method}` can neither search for a crossing point nor run trajectories: "
            f"under `{GROUP}`, set `trajectories` to 0, and either set `path_steps` to 0 or give the crossing point."
        )
    if composite.path_steps:
        check_path_size(molecule)
    if searches:
        _crossing_search(study)
    if composite.trajectories:
        check_direct_dynamics(_trajectories(study), molecule, inputs.get("reference_model"))
    if given is not None:
        crossing = one_frame(given.frames())
        if crossing.molecule.numbers != molecule.numbers:
            raise InputError(
                "The crossing point has other atoms than the structures: give the same, in the same order."
            )
        molecule.check_start(crossing.positions[0], "the crossing point")


class CompositeSetWorkChain(StudyPart):
    """It takes the inputs of `InitialSetWorkChain`, and gives the same `dataset` and `failed`."""

    stages = ("labelling",)

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        for name in ("modes", "guides", "earlier"):  # exposing them would also replace this class's validator
            spec.inputs[name] = InitialSetWorkChain.spec().inputs[name]
        spec.input_namespace(
            "products", valid_type=NormalModesData, required=False, help="Minima to sample, where nothing starts."
        )
        spec.input("crossing", valid_type=DatasetData, required=False, help="One geometry, in place of the search.")
        spec.outline(cls.explore, cls.label_paths, cls.label_samples, cls.results)
        spec.expose_outputs(InitialSetWorkChain, include=("dataset", "failed"))
        spec.output_namespace("crossings", valid_type=DatasetData, required=False, help="Those found, by isomer.")
        spec.exit_code(
            401,
            "ERROR_LABELS_FAILED",
            message="Most of the composite set could not be labelled ({reason}): check the reference method and its "
            "active space.",
        )

    @classmethod
    def check(cls, settings: StudySettings, inputs: Inputs) -> None:
        isomers, products = ([node.read() for node in in_order(inputs.get(port, {}))] for port in ("modes", "products"))
        molecule = common_molecule([modes.molecule for modes in isomers])
        common_molecule([molecule, *(modes.molecule for modes in products)])
        for modes in (*isomers, *products):
            check_real(modes)
        check_reference_inputs(settings.reference, molecule, inputs)
        check_composite_set(settings, molecule, len(isomers), inputs)

    def explore(self) -> None:
        composite, guides = composite_of(self.settings), self.inputs.get("guides")
        self.ctx.update(crossing=[], direct=[], good=[], bad=[])
        if earlier := self.inputs.get("earlier"):
            self.ctx.update(good=[earlier["dataset"]], bad=[earlier["failed"]])
        if composite.path_steps and "crossing" not in self.inputs:
            self.report("Initial set: searching for a crossing point from each starting isomer.")
            for modes in in_order(self.inputs.modes):
                start = numbered([minimum_geometry(modes)])
                launch_path(self, "crossing", _crossing_search(self.settings), structures=start, guides=guides)
        if composite.trajectories:
            self.report(f"Initial set: running {composite.trajectories} direct trajectories.")
            launch_direct_dynamics(self, "direct", _trajectories(self.settings), modes=self.inputs.modes, guides=guides)

    @after_children
    def label_paths(self) -> None:
        """In one job, which carries the orbitals from point to point."""
        minima = [*in_order(self.inputs.modes), *in_order(self.inputs.get("products", {}))]
        self.ctx.samples = [sample_minima(self.inputs.settings, orm.Int(len(self.inputs.modes)), **numbered(minima))]
        if self.ctx.direct:
            self.ctx.samples.append(gather_snapshots(self.ctx.direct))
        if not composite_of(self.settings).path_steps:
            return
        crossings = [part.outputs.dataset for part in self.ctx.crossing]
        for isomer, part in zip(sorted(self.inputs.modes), self.ctx.crossing, strict=False):
            self.report(
                f"Initial set: the crossing point of {isomer} has a gap of {part.outputs.summary['gap']:.3f} eV."
            )
            self.out(f"crossings.{isomer}", part.outputs.dataset)
        paths = sample_paths(self.inputs.settings, **numbered([*minima, *(crossings or [self.inputs.crossing])]))
        self.ctx.samples.append(paths["samples"])
        if (points := self._untried(paths["points"])).size:
            self.report(f"Initial set: labelling {points.size} interpolated points.")
            launch_label_job(self, LABELS, geometries=points, guides=self._guides())

    @after_children
    def label_samples(self) -> None:
        self._gather()
        if (samples := self._untried(joined(*self.ctx.samples))).size:
            self.report(f"Initial set: labelling {samples.size} Wigner samples and snapshots.")
            launch_labels(self, samples, self._guides())

    @after_children
    def results(self) -> ExitCode | None:
        self._gather()
        dataset, failed = joined(*self.ctx.good), joined(*self.ctx.bad)
        if failed.size > dataset.size:
            return self.exit_codes.ERROR_LABELS_FAILED.format(reason=next(iter(count_failures(failed.frames()))))
        self.out_many({"dataset": dataset, "failed": failed})
        return None

    def _gather(self) -> None:
        if parts := self.ctx.pop(LABELS, None):
            good, bad = gather_labels(parts)
            self.ctx.good.append(good)
            self.ctx.bad.append(bad)

    def _guides(self) -> DatasetData | None:
        guides = [*([self.inputs.guides] if "guides" in self.inputs else []), *self.ctx.good]
        return joined(*guides) if guides else None

    def _untried(self, geometries: DatasetData) -> DatasetData:
        earlier = self.inputs.get("earlier")
        return untried_geometries(geometries, **earlier) if earlier else geometries
