"""The calcfunctions of a trial: its geometries, and what a study would cost by its timing."""

import numpy as np
from aiida import orm
from aiida.engine import calcfunction

from aiida_msml.calculations.inputs import in_order
from aiida_msml.data_types import DatasetData
from aiida_msml.data_types.structure import structure_frame
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.sampling.failed_labels import count_failures
from aiida_msml.engine.settings.study import StudySettings

DISPLACEMENT = 0.04  # Angstrom along each axis, about a heavy atom's zero-point motion
OPTIMISATION_STEPS = 20  # a usual number


@calcfunction
def starting_frames(settings: orm.Dict, **structures: orm.StructureData) -> DatasetData:
    study = StudySettings.parse(settings.get_dict())
    return DatasetData.from_frames(
        [structure_frame(node, study.charge, study.multiplicity) for node in in_order(structures)]
    )


@calcfunction
def nearby_frames(settings: orm.Dict, starts: DatasetData, count: orm.Int) -> DatasetData:
    [frames], size = starts.frames(), count.value
    random = np.random.default_rng(StudySettings.parse(settings.get_dict()).seed_for("trial"))
    positions = frames.positions[np.arange(size) % len(frames)]
    positions = positions + random.normal(0, DISPLACEMENT, positions.shape)
    return DatasetData.from_frames([Frames.unlabelled(frames.molecule, positions, make_origins(size, "trial"))])


@calcfunction
def estimate_cost(
    settings: orm.Dict, jobs: orm.Int, starts: DatasetData, timing: orm.Dict, failed: DatasetData
) -> orm.Dict:
    """`timing` is the summary of one job on nearby frames. Hours are wall time, with `jobs` such jobs at once."""
    learning, [frames] = StudySettings.parse(settings.get_dict()).learning, starts.frames()
    timed, cores = timing["labelled"] + timing["failed"], timing["environment"]["cores"]
    seconds = timing["seconds"] / timed
    first = learning.initial_set.first_points + learning.trust.frames
    per_iteration = learning.points_per_iteration or learning.max_labels
    most = max(first, learning.initial_set.max_points)
    most += learning.max_iterations * (per_iteration + learning.trust.frames)
    parts = [
        ("minima and normal modes", len(frames) * (OPTIMISATION_STEPS + 6 * frames.molecule.n_atoms), len(frames)),
        ("initial set and one trust check", first, jobs.value),
        ("each iteration, at most", min(per_iteration, learning.max_labels), jobs.value),
        ("the whole budget", min(most, learning.max_labels), jobs.value),
    ]
    return orm.Dict(
        {
            "excitation_energies": (frames.energies[:, 1:] - frames.energies[:, :1]).tolist(),
            "seconds_per_label": seconds,
            "cores": cores,
            "timed_labels": timed,
            "failures": count_failures(failed.frames()),
            "cost": [
                {
                    "part": part,
                    "labels": labels,
                    "hours": labels * seconds / at_once / 3600,
                    "core_hours": labels * seconds * cores / 3600,
                }
                for part, labels, at_once in parts
            ],
        }
    )
