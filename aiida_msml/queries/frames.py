"""Why, when and by which job a frame was labelled."""

from typing import Any, NamedTuple

import numpy as np
from aiida import orm

from aiida_msml.data_types import DatasetData, EnsembleData, ModelData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import HOP_PROBABILITY, LEAST_CERTAIN, TRUST_HOP, TRUST_RANDOM, Frames
from aiida_msml.queries import graph, kinds
from aiida_msml.queries.jobs import attempts
from aiida_msml.queries.sources import Creation, creations, imported_files
from aiida_msml.queries.tables import ROLES, Row, role_of, timestamp
from aiida_msml.workchains.lookup import job_that_ran

TOLERANCE = 1e-3  # Angstrom, in every coordinate
REASONS = {
    "minimum": "It is a minimum.",
    "wigner": "It is a Wigner sample for the initial set.",
    "product_wigner": "It is a Wigner sample around a product's minimum.",
    "interpolation": "It lies on an interpolated path.",
    "path_wigner": "It is a Wigner sample around a point of an interpolated path.",
    "direct": "It is a snapshot of a trajectory on the reference method.",
    "crossing": "It is a minimum-energy crossing point.",
    "mep": "It lies on a minimum-energy path.",
    "scan": "It is a point of a scan.",
    "broadening": "It is a Wigner sample around a training point.",
    "uncertain_current": "The models disagreed about the trajectory's own state.",
    "uncertain_adjacent": "The models disagreed about a state next to the trajectory's.",
    "negative_gap": "The model had two states in the wrong order.",
    "energy_drift": "The trajectory's total energy had drifted.",
    HOP_PROBABILITY: "The models disagreed about a hop's probability.",
    LEAST_CERTAIN: "The models agreed least here, along a trajectory that stayed certain.",
    TRUST_RANDOM: "The trust check drew it at random.",
    TRUST_HOP: "The trust check drew it from the hop points.",
    "imported": "It came from a file.",
}


class _Place(NamedTuple):
    """A frame in a dataset."""

    dataset: int
    part: str  # the repository's key
    frame: Frames


def frame_origin(dataset: DatasetData, frame: int | Frames | orm.StructureData) -> Row:
    """`frame` is an index, in the order of the dataset's export, or a geometry in the dataset's own orientation.

    `model` and `ensemble` are those whose trajectory reached the frame. `job` labelled it, or failed to, and
    `attempts` has that job with all its restarts. A frame that came with its labels from a file has no `job`.
    """
    index, start = _by_index(dataset, frame) if isinstance(frame, int | np.integer) else _by_geometry(dataset, frame)
    trail = _trail(start)
    made, maker = next((step for step in trail if step[1] is None or not step[1].rearranges), trail[-1])
    block, [origin] = start.frame, start.frame.origins
    reason = origin["reason"].decode()
    return {
        "dataset": dataset.pk,
        "frame": index,
        "formula": block.molecule.formula,
        "holds": kinds.contents([made.dataset])[made.dataset],
        "level": block.level or None,
        "energies": [float(energy) if np.isfinite(energy) else None for energy in block.energies[0]],
        "failure": None if block.failures is None else block.failures[0].decode(),
        "reason": reason,
        "why": REASONS.get(reason),
        **{name: int(origin[name]) if origin[name] >= 0 else None for name in ("iteration", "trajectory", "step")},
        **_sampling(*trail[-1], int(origin["step"])),
        **_labelling(made, maker),
    }


def _place(dataset: Any, name: str, block: Frames, row: int) -> _Place:
    """The frame is a copy, so that the rest of its block is freed."""
    return _Place(dataset.pk, dataset.base.repository.get_object(name).key, block[np.array([row])])


def _by_index(dataset: DatasetData, index: int) -> tuple[int, _Place]:
    for name, first, block in dataset.numbered_blocks() if 0 <= index < dataset.size else []:
        if first <= index < first + len(block):
            return int(index), _place(dataset, name, block, index - first)
    raise InputError(f"Dataset {dataset.pk} has {dataset.size} frames, counted from 0: there is no frame {index}.")


def _by_geometry(dataset: DatasetData, geometry: Frames | orm.StructureData) -> tuple[int, _Place]:
    if isinstance(geometry, Frames):
        numbers, [positions] = geometry.molecule.numbers, geometry.positions
    else:
        atoms = geometry.get_ase()
        numbers, positions = tuple(atoms.numbers), atoms.positions
    nearest = []
    for name, first, block in dataset.numbered_blocks():
        if block.molecule.numbers == numbers:
            distances = abs(block.positions - positions).max(axis=(1, 2))
            row = int(distances.argmin())
            nearest.append((distances[row], first + row, _place(dataset, name, block, row)))
    if not nearest:
        raise InputError(f"Dataset {dataset.pk} has no frame with these elements in this order: name another dataset.")
    distance, index, place = min(nearest, key=lambda entry: entry[:2])
    if not distance <= TOLERANCE:
        raise InputError(
            f"Dataset {dataset.pk} lacks this geometry: give it as the dataset's export has it, or ask for the "
            f"nearest, frame {index}, which is up to {distance:.3f} Angstrom off."
        )
    return index, place


def _trail(start: _Place) -> list[tuple[_Place, Creation | None]]:
    """The frame in one dataset after another, back to the first that had its geometry, and what made each."""
    trail, place = [], start
    while True:
        creation = creations([place.dataset]).get(place.dataset)
        trail.append((place, creation))
        if creation is None or (earlier := _before(place, creation)) is None:
            return trail
        place = earlier


def _before(place: _Place, creation: Creation) -> _Place | None:
    for source, parts in creation.datasets.items():
        if place.part in parts:
            return place._replace(dataset=source)
    frame, found = place.frame, []
    for node in sorted(graph.load_all(creation.datasets), key=lambda node: (node.size, node.pk)):
        for name, _, block in node.numbered_blocks():
            if block.positions.shape[1:] == frame.positions.shape[1:]:
                rows = np.flatnonzero((block.positions == frame.positions).all(axis=(1, 2)))
                found += [_place(node, name, block, int(row)) for row in rows]
        if found and not creation.rearranges:
            break
    # A merge may have had the geometry several times, and kept one of them.
    order = list(creation.datasets)
    return min(found, key=lambda other: (*_differences(other.frame, frame), order.index(other.dataset)), default=None)


def _differences(one: Frames, other: Frames) -> tuple[bool, ...]:
    names = ("forces", "energies", "origins")
    same = (getattr(one, name).tobytes() == getattr(other, name).tobytes() for name in names)
    return (one.molecule != other.molecule, *(not equal for equal in same), one.level != other.level)


def _sampling(place: _Place, creation: Creation | None, step: int) -> Row:
    found: Row = dict.fromkeys(("sampled_by", "file", "ensemble", "time_fs", *ROLES))
    if creation is None:
        return found
    process = [creation.process]
    explorer = creation.process if not place.frame.n_states else None
    for _, _, ensemble, _ in (
        *graph.outgoing(process, EnsembleData, project=["*"]),
        *graph.incoming(process, EnsembleData, project=["*"]),
    )[:1]:
        explorer = job.pk if (job := job_that_ran(ensemble)) else None
        found.update(ensemble=ensemble.pk, time_fs=step * ensemble.base.attributes.get("time_step"))
    models = {port: pk for _, pk, port in graph.incoming([explorer] if explorer else [], ModelData)}
    found.update((port, pk) for port, pk in models.items() if port in ROLES)
    found["committee"] = [pk for port, pk in sorted(models.items()) if role_of(port) == "committee"] or None
    file = imported_files([place.dataset]).get(place.dataset)
    return {**found, "sampled_by": graph.names(process)[creation.process], "file": file}


def _labelling(place: _Place, creation: Creation | None) -> Row:
    found = {
        "when": timestamp(orm.load_node(place.dataset).ctime),
        "from": graph.made_by([place.dataset]).get(place.dataset),
    }
    was_attempted = place.frame.n_states or place.frame.failures is not None
    if not (creation and was_attempted and isinstance(orm.load_node(creation.process), orm.CalcJobNode)):
        return {**found, "job": None, "computer": None, "restarts": None, "attempts": []}
    tried = attempts([creation.process])
    [job] = (attempt for attempt in tried if attempt["pk"] == creation.process)
    return {**found, "job": job["pk"], "computer": job["computer"], "restarts": len(tried) - 1, "attempts": tried}
