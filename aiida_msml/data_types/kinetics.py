"""The kinetics of an ensemble."""

from typing import Any

from aiida_msml.data_types.base import RecordData
from aiida_msml.engine.records.kinetics import Record, decode_kinetics


class KineticsData(RecordData):
    """One JSON file. The attributes `half_lives`, `lifetimes` (fs) and `yields` have an entry for each isomer.

    SQLite cannot filter on lists, so `half_life`, `lifetime` and `products` (name: yield) repeat the first isomer's.
    Yields are by the user's rules if there are any, and by bonding otherwise. What is not determined is None.
    """

    suffix = ".json"

    def read(self) -> Record:
        with self.stream() as stream:
            return decode_kinetics(stream.read())

    def describe(self) -> dict[str, Any]:
        kinetics = self.read()
        isomers = kinetics["isomers"]
        results = {
            "half_lives": [isomer["half_life"]["value"] for isomer in isomers],
            "lifetimes": [isomer["lifetime"] and isomer["lifetime"]["value"] for isomer in isomers],
            "yields": [_yields(isomer["products"].get("rules", isomer["products"]["bonding"])) for isomer in isomers],
        }
        return {
            "formula": kinetics["formula"],
            "states": len(kinetics["states"]),
            "trajectories": sum(isomer["trajectories"] for isomer in isomers),
            **results,
            "mean_decay_times": [
                isomer["mean_decay_time"] and isomer["mean_decay_time"]["value"] for isomer in isomers
            ],
            "lifetime_fit": isomers[0]["lifetime"] and isomers[0]["lifetime"]["quality"],
            **{
                name: each[0]
                for name, each in zip(("half_life", "lifetime", "products"), results.values(), strict=True)
            },
        }


def _yields(found: Record) -> dict[str, float] | None:
    return {one["name"]: one["yield"]["value"] for one in found["products"]} if found["has_yields"] else None
