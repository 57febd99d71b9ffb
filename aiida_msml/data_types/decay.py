"""The steps of the search for decay modes."""

from typing import Any

from aiida_msml.data_types.base import RecordData
from aiida_msml.engine.records.decay import Findings, Sample, read_samples


class DecayModesData(RecordData):
    """All that is known after the `step` in its attributes. `leading_modes` has each channel's first for the gap."""

    suffix = ".json"

    def read(self) -> Findings:
        with self.stream() as stream:
            return Findings.decode(stream.read())

    def describe(self) -> dict[str, Any]:
        findings = self.read()
        gaps = [channel.targets.get("gap") for channel in findings.analysed]
        return {
            "formula": findings.formula,
            "step": findings.step,
            "channels": [channel.name for channel in findings.analysed],
            "leading_modes": [gap.significant[0].motion.name if gap and gap.significant else None for gap in gaps],
        }


class DecaySampleData(RecordData):
    """The Coulomb matrix's distributions, and the frames that the search works on."""

    def read(self) -> list[Sample]:
        with self.stream() as stream:
            return read_samples(stream)
