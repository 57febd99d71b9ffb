"""The uncertainties up to which a frame counts as certain, as a small JSON file."""

import json
from dataclasses import asdict, dataclass
from typing import Self

from aiida_msml.engine.records.hdf5 import FORMAT_VERSION, check_format_version


@dataclass(frozen=True)
class Thresholds:
    """Of |E_main - E_aux| or, with `force`, of a committee's standard deviations."""

    values: list[float]  # of each state's energy, in eV
    force: float | None = None  # of any force component, in eV/Angstrom
    coupling: float | None = None  # likewise

    def encode(self) -> bytes:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return json.dumps({"format_version": FORMAT_VERSION, "unit": "eV", **given}).encode()

    @classmethod
    def decode(cls, content: bytes) -> Self:
        stored = json.loads(content)
        check_format_version(stored["format_version"], "thresholds file")
        return cls(stored["values"], stored.get("force"), stored.get("coupling"))
