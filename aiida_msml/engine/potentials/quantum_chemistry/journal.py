"""The outcomes that a job has computed, kept so that its restart computes none again."""

import hashlib
from dataclasses import fields

import numpy as np

from aiida_msml.engine.checkpoints import Checkpoints
from aiida_msml.engine.potentials.failures import CRASHED
from aiida_msml.engine.potentials.quantum_chemistry.method import Label, Request


def _key(request: Request) -> bytes:
    geometries = [request.positions, *(guide.positions for guide in request.guides)]
    content = repr((request.gradient_states, request.extras)).encode() + np.array(geometries).tobytes()
    return hashlib.blake2b(content, digest_size=16).digest()


class Journal:
    """A restart makes the same requests in the same rounds, so its results are those of an unbroken job."""

    def __init__(self, checkpoints: Checkpoints, name: str) -> None:
        self._checkpoints, self._name = checkpoints, name
        self._known: dict[bytes, Label | str] = {}
        for entry in checkpoints.replay(name):
            key = entry.pop("key").tobytes()
            self._known[key] = entry["failure"].tobytes().decode() if "failure" in entry else Label(**entry)

    def recall(self, request: Request) -> Label | str | None:
        return self._known.get(_key(request)) if self._known else None

    def add(self, request: Request, outcome: Label | str) -> None:
        if isinstance(outcome, Label):
            entry = {part.name: found for part in fields(Label) if (found := getattr(outcome, part.name)) is not None}
        elif outcome.startswith(CRASHED):  # whatever ended the job may have caused it
            return
        else:
            entry = {"failure": np.frombuffer(outcome.encode(), np.uint8)}
        self._checkpoints.append(self._name, {"key": np.frombuffer(_key(request), np.uint8), **entry})
