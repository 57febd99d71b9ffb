"""Questions to the provenance graph."""

from aiida_msml.queries.frames import frame_origin
from aiida_msml.queries.history import study_history
from aiida_msml.queries.jobs import compute_time
from aiida_msml.queries.lineages import lineage, training_set, warm_starts
from aiida_msml.queries.search import find_datasets, find_models
from aiida_msml.queries.tables import ensembles_using

__all__ = [
    "compute_time",
    "ensembles_using",
    "find_datasets",
    "find_models",
    "frame_origin",
    "lineage",
    "study_history",
    "training_set",
    "warm_starts",
]
