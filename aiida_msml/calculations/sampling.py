"""Calcfunctions that choose geometries, and judge models by them. `settings` is a whole study's."""

import numpy as np
from aiida import orm
from aiida.engine import calcfunction

from aiida_msml.calculations.inputs import in_order
from aiida_msml.data_types import (
    DatasetData,
    EnsembleData,
    InitialConditionsData,
    KineticsData,
    ModelData,
    NormalModesData,
    ThresholdsData,
)
from aiida_msml.engine.analysis.accuracy import match
from aiida_msml.engine.analysis.stability import judge_stability
from aiida_msml.engine.analysis.trust import hop_probability_errors, judge_trust
from aiida_msml.engine.records.frames import Frames, join_frames, make_origins
from aiida_msml.engine.sampling import selection, statistics
from aiida_msml.engine.sampling.thresholds import thresholds_for
from aiida_msml.engine.sampling.wigner import sample_geometries
from aiida_msml.engine.settings.study import StudySettings


def _study(settings: orm.Dict) -> StudySettings:
    return StudySettings.parse(settings.get_dict())


@calcfunction
def sample_initial_points(settings: orm.Dict, first: orm.Int, count: orm.Int, **modes: NormalModesData) -> DatasetData:
    minima = [node.read() for node in in_order(modes)]
    keys = first.value + np.arange(count.value)
    return DatasetData.from_frames([sample_geometries(minima, _study(settings).wigner("initial set"), keys)])


@calcfunction
def project_learning_curve(settings: orm.Dict, **summaries: orm.Dict) -> orm.Dict:
    sizes, errors = ([value for node in in_order(summaries) for value in node[key]] for key in ("sizes", "errors"))
    gain = statistics.projected_gain(sizes, errors, _study(settings).learning.initial_set.step)
    return orm.Dict({"sizes": sizes, "errors": errors, "projected_gain": gain})


@calcfunction
def derive_thresholds(
    settings: orm.Dict, modes: NormalModesData, main: DatasetData, **others: DatasetData
) -> ThresholdsData:
    """From all models' predictions for the validation frames of the molecule that `modes` is of."""
    study, formula = _study(settings), modes.read().molecule.formula
    opinions = [node.frames() for node in in_order(others)]
    found = thresholds_for(formula, study.reference.states, main.frames(), opinions, study.learning)
    return ThresholdsData.from_bytes(found.encode())


@calcfunction
def spawn_gap_driven(settings: orm.Dict, ensemble: EnsembleData) -> InitialConditionsData:
    study = _study(settings)
    with ensemble.open() as parents:
        seed = study.seed_for(f"spawn {parents.endings['trajectory'][0]}", parents.iteration)
        starts = selection.spawn(parents, study.learning.gap_driven_trajectories, np.random.default_rng(seed))
    return InitialConditionsData.from_record(starts)


@calcfunction
def select_points(
    limits: orm.Dict,
    modes: NormalModesData,
    labelled: DatasetData,
    failed: DatasetData | None = None,
    **candidates: DatasetData,
) -> DatasetData:
    """`limits` has `seed`, `most` and `most_for_probability`.

    The result's attribute `skipped` counts the candidates that lay in regions where labelling keeps failing.
    """
    molecule = modes.read().molecule
    offered = [
        Frames.unlabelled(molecule, block.positions, block.origins)
        for node in in_order(candidates)
        for block in node.frames()
        if block.molecule.numbers == molecule.numbers
    ]
    [pooled] = join_frames(offered) or [Frames.unlabelled(molecule, np.empty(0), make_origins(0, ""))]
    rng = np.random.default_rng(limits["seed"])
    lost = [] if failed is None else failed.frames()
    chosen, skipped = selection.select(
        pooled, labelled.geometries(), lost, limits["most"], limits["most_for_probability"], rng
    )
    result = DatasetData.from_frames([chosen])
    result.base.attributes.set("skipped", skipped)
    return result


@calcfunction
def draw_trust_frames(settings: orm.Dict, ensemble: EnsembleData) -> DatasetData:
    study = _study(settings)
    trust = study.learning.trust
    with ensemble.open() as trajectories:
        rng = np.random.default_rng(study.seed_for("trust frames", trajectories.iteration))
        return DatasetData.from_frames(selection.draw_trust_frames(trajectories, trust.frames, trust.hop_share, rng))


@calcfunction
def judge_model(
    settings: orm.Dict,
    ensemble: EnsembleData,
    reference: DatasetData,
    failed: DatasetData,
    predicted: DatasetData,
) -> orm.Dict:
    study, counts = _study(settings), ensemble.base.attributes.all
    with ensemble.open() as trajectories:
        # Fewest switches hop anywhere, so their probabilities are not those of a whole passage.
        hops = trajectories.hops[: 0 if study.dynamics.hopping == "fewest-switches" else None]
    verdict = judge_trust(
        list(match(reference.frames(), predicted.frames())),
        hop_probability_errors(hops, reference.frames()),
        failed.size / max(failed.size + reference.size, 1),
        counts["broken"] / counts["trajectories"],
        study.learning.trust,
    )
    return orm.Dict({**verdict, "iteration": counts["iteration"]})


@calcfunction
def judge_changes(
    settings: orm.Dict,
    earlier_model: ModelData,
    earlier: EnsembleData,
    later: EnsembleData,
    earlier_kinetics: KineticsData,
    later_kinetics: KineticsData,
) -> orm.Dict:
    tolerance = _study(settings).learning.stability.tolerance
    with earlier.open() as before, later.open() as after:
        verdict = judge_stability((before, after), (earlier_kinetics.read(), later_kinetics.read()), tolerance)
    return orm.Dict({**verdict, "earlier_size": earlier_model.base.attributes.get("size")})
