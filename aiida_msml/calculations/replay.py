"""Calcfunctions that find a minimum from labels which other jobs compute."""

from itertools import pairwise
from typing import Any

from aiida import orm
from aiida.engine import ExitCode, calcfunction

from aiida_msml.calculations.inputs import in_order, numbered
from aiida_msml.calculations.parts import even_edges
from aiida_msml.data_types import DatasetData, NormalModesData
from aiida_msml.data_types.structure import structure_frame
from aiida_msml.engine.errors import CalculationError
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.sampling.replay import LabelsNeeded, RecordedPotential
from aiida_msml.engine.settings.jobs import MinimumSettings

NO_RESULT = 400


@calcfunction
def advance_minimum(structure: orm.StructureData, settings: orm.Dict, jobs: orm.Int, **recorded: DatasetData) -> Any:
    """The `geometries` to label next, in parts. At the end that is the minimum, and its `modes` come with it."""
    from aiida_msml.engine.sampling.minimum import find_minimum

    search = MinimumSettings.parse(settings.get_dict())
    start = structure_frame(structure, search.charge, search.multiplicity)
    blocks = [block for dataset in in_order(recorded) for block in dataset.frames()]
    found: dict[str, Any] = {}
    try:
        potential = RecordedPotential(blocks, search.reference.states)
        modes, saddles = find_minimum(potential, start.molecule, start.positions[0], search)
        positions, origins = modes.positions, make_origins(1, "minimum", iteration=0)
        found = {"modes": NormalModesData.from_record(modes), "saddles": orm.List(saddles)}
    except LabelsNeeded as needed:
        positions, origins = needed.positions, make_origins(len(needed.positions), "optimisation")
    except CalculationError as error:
        return ExitCode(NO_RESULT, str(error), invalidates_cache=True)
    frames = Frames.unlabelled(start.molecule, positions, origins)
    parts = [frames[first:stop] for first, stop in pairwise(even_edges(len(frames), jobs.value))]
    return {**found, "geometries": numbered([DatasetData.from_frames([part]) for part in parts])}


@calcfunction
def summarise_minimum(dataset: DatasetData, saddles: orm.List) -> orm.Dict:
    [[ground, *excited]] = dataset.frames()[0].energies.tolist()
    excitations = [energy - ground for energy in excited]
    return orm.Dict({"energy": ground, "excitation_energies": excitations, "saddle_frequencies": saddles.get_list()})
