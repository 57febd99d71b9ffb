"""Questions to the provenance graph."""

from aiida_msml.queries.search import find_datasets, find_models

__all__ = ["find_datasets", "find_models"]
