"""The kinetics file: JSON, with null for whatever could not be determined."""

import json
import math
from typing import Any

import numpy as np

from aiida_msml.engine.records.hdf5 import FORMAT_VERSION, check_format_version

Record = dict[str, Any]
DIGITS = 7


def as_json_data(value: Any) -> Any:
    """Arrays become lists, and numbers that are not finite None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: as_json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json_data(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{DIGITS}g}") if math.isfinite(value) else None
    return value


def encode_kinetics(kinetics: Record) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **as_json_data(kinetics)}, separators=(",", ":")).encode()


def decode_kinetics(content: bytes) -> Record:
    kinetics: Record = json.loads(content)
    check_format_version(kinetics["format_version"], "kinetics file")
    return kinetics
