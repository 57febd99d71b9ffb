"""Runs a batch in pieces and keeps each among the checkpoints, since a killed job's HDF5 file cannot be trusted."""

from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO

import numpy as np

from aiida_msml.engine.checkpoints import Checkpoints, State
from aiida_msml.engine.dynamics.propagator import Propagator
from aiida_msml.engine.dynamics.recorder import Piece


def _as_bytes(arrays: State) -> State:
    """Checkpoints hold plain arrays only, and some of these are tables."""
    encoded = {}
    for name, values in arrays.items():
        np.save(stream := BytesIO(), values, allow_pickle=False)
        encoded[name] = np.frombuffer(stream.getbuffer(), np.uint8)
    return encoded


class BatchCheckpoints:
    """The numbered pieces that a batch has recorded, and a head that counts them and holds the state after them."""

    def __init__(self, checkpoints: Checkpoints, name: str, propagator: Propagator) -> None:
        self._checkpoints, self._name, self._propagator = checkpoints, name, propagator
        self._pieces = 0

    def restore(self) -> bool:
        """Take up an earlier job's work, if all of it is intact."""
        head, recorder = self._load(self._name), self._propagator.recorder
        if head is None:
            return False
        count, step, end = head["counts"].tolist()
        reached = recorder.start
        for piece in self._read_pieces(count):
            if piece is None or piece["steps"][0] != reached:
                return False
            reached = piece["steps"][1]
        if reached != end:
            return False
        for piece in filter(None, self._read_pieces(count)):
            recorder.write(piece)
        recorder.endings, self._pieces = head["endings"], count
        self._propagator.restore(head["state"], step)
        return True

    def run(self, steps: int, on_save: Callable[[], None]) -> None:
        """Bring the batch to its last step. That is saved too, in case the job's output is damaged on its way."""
        propagator, recorder = self._propagator, self._propagator.recorder
        while propagator.step < steps and len(propagator.now):
            self._checkpoints.stop_if_needed()
            propagator.run(min(steps, recorder.start + recorder.window), partial(self._checkpoints.is_due, self._name))
            recorder.write(piece := recorder.take())
            self._save(f"{self._name}-{self._pieces}", piece)
            self._pieces += 1
            counts = np.array([self._pieces, propagator.step, recorder.start])
            self._save(self._name, {"counts": counts, "endings": recorder.endings, "state": propagator.state()})
            on_save()

    def _read_pieces(self, count: int) -> Iterator[Piece | None]:
        return (self._load(f"{self._name}-{number}") for number in range(count))

    def _save(self, name: str, arrays: State) -> None:
        self._checkpoints.save(name, _as_bytes(arrays) if self._checkpoints.folder else {})

    def _load(self, name: str) -> State | None:
        stored = self._checkpoints.load(name)
        return stored and {name: np.load(BytesIO(content.data)) for name, content in stored.items()}
