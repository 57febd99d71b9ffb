"""The kinetics of an ensemble."""

from typing import Any

from aiida_msml.data_types.base import RecordData
from aiida_msml.engine.records.kinetics import Record, decode_kinetics


class KineticsData(RecordData):
    """One JSON file. The attribute `half_lives` (fs) has an entry for each starting isomer."""

    suffix = ".json"

    def read(self) -> Record:
        with self.stream() as stream:
            return decode_kinetics(stream.read())

    def describe(self) -> dict[str, Any]:
        kinetics = self.read()
        return {
            "formula": kinetics["formula"],
            "half_lives": [one["half_life"]["value"] for one in kinetics["isomers"]],
        }
