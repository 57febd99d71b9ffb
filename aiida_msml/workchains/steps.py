"""Steps that several workchains take. Labels and ensembles are split over their stage's jobs, and gathered again."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from aiida import orm

from aiida_msml.calculations.base import job_options
from aiida_msml.calculations.datasets import joined
from aiida_msml.calculations.inputs import in_order, numbered
from aiida_msml.calculations.parts import even_edges, join_ensembles, split_conditions, split_dataset
from aiida_msml.data_types import DatasetData, EnsembleData, InitialConditionsData, ModelData
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from aiida_msml.engine.settings.jobs import LabelSettings
from aiida_msml.engine.settings.stand_ins import ModelReferenceSettings
from aiida_msml.workchains.base import StagedWorkChain
from aiida_msml.workchains.references import launch_label_job
from aiida_msml.workchains.restarts import EnsembleRestart, LabelRestart

LABELS = "labels"  # the call link of every job that runs the reference method on new frames


class Labels(NamedTuple):
    dataset: DatasetData
    failed: DatasetData


def as_reference(model: ModelData) -> ModelReferenceSettings:
    return ModelReferenceSettings(model=model.uuid, states=model.base.attributes.get("states"))


def split_at(geometries: DatasetData, edges: list[int]) -> list[DatasetData]:
    return [geometries] if len(edges) == 2 else in_order(split_dataset(geometries, orm.List(edges)))


def launch_labels(chain: StagedWorkChain, geometries: DatasetData, guides: DatasetData | None) -> None:
    """Label at the level of the chain's `reference`."""
    for part in split_at(geometries, even_edges(geometries.size, chain.jobs_for("labelling"))):
        launch_label_job(chain, LABELS, geometries=part, guides=guides)


def gather_labels(parts: list[orm.ProcessNode]) -> Labels:
    return Labels(*(joined(*(part.outputs[port] for part in parts)) for port in Labels._fields))


def launch_predictions(chain: StagedWorkChain, geometries: DatasetData, model: ModelData) -> None:
    """Evaluate all that a model has learned, as `ctx.predictions`. That takes one thread, so the job asks for one."""
    settings = LabelSettings(reference=as_reference(model).changed(model="", extras=model.card.extras))
    chain.launch_job(
        "predictions", LabelRestart, "dynamics", settings, job_options(1), geometries=geometries, model=model
    )


def split_trajectories[S: EnsembleSettings](
    settings: S, initial_conditions: InitialConditionsData | None, jobs: int
) -> Iterator[tuple[S, InitialConditionsData | None]]:
    """Trajectories keep their numbers in every split, and with them their random numbers."""
    edges = even_edges(settings.trajectories if initial_conditions is None else initial_conditions.size, jobs)
    starts = [initial_conditions] * (len(edges) - 1)
    if initial_conditions is not None and len(starts) > 1:
        starts = in_order(split_conditions(initial_conditions, orm.List(edges)))
    return zip(settings.split(edges), starts, strict=True)


def launch_ensemble(
    chain: StagedWorkChain,
    name: str,
    settings: EnsembleSettings,
    initial_conditions: InitialConditionsData | None = None,
    **inputs: Any,
) -> None:
    for own, start in split_trajectories(settings, initial_conditions, chain.jobs_for("dynamics")):
        chain.launch_job(name, EnsembleRestart, "dynamics", own, part=True, initial_conditions=start, **inputs)


def gather_ensemble(parts: list[orm.ProcessNode], before: EnsembleData | None = None) -> EnsembleData:
    ensembles = [*([] if before is None else [before]), *(part.outputs.ensemble for part in parts)]
    return ensembles[0] if len(ensembles) == 1 else join_ensembles(**numbered(ensembles))


def finished_minima(chain: StagedWorkChain) -> dict[str, Any]:
    """The outputs of the parts in `ctx.minimum`, under the names of their structures."""
    return dict(zip(sorted(chain.inputs.structures), (part.outputs for part in chain.ctx.minimum), strict=True))
