"""What a job saves as it goes, so that another job with the same inputs can go on from there."""

import json
import math
import os
import struct
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from aiida_msml.engine.arrays import Backend
from aiida_msml.engine.errors import OutOfTimeError, TerminatedError

State = dict[str, NDArray[Any]]

SAVE_SECONDS = 60.0
_ARRAY = "stored array"
_HEADER = struct.Struct("<QI")  # a record's length and checksum


def pack(tree: Any, backend: Backend) -> State:
    """Nested dictionaries and lists of numbers, text and the backend's arrays, as a state."""
    arrays: State = {}

    def set_aside(values: Any) -> dict[str, str]:
        arrays[name := str(len(arrays))] = backend.get(values)
        return {_ARRAY: name}

    text = json.dumps(tree, default=set_aside)
    return {**arrays, "tree": np.frombuffer(text.encode(), np.uint8)}


def unpack(state: State, backend: Backend) -> Any:
    def put_back(entry: dict[str, Any]) -> Any:
        return backend.put(state[entry[_ARRAY]]) if _ARRAY in entry else entry

    return json.loads(state["tree"].tobytes(), object_hook=put_back)


def _record(state: State) -> bytes:
    body = save({name: values.copy(order="C") for name, values in state.items()})
    return _HEADER.pack(len(body), zlib.crc32(body)) + body


def _whole_records(path: Path) -> tuple[list[State], int]:
    """The records before the first that is cut short or damaged, and the bytes that they take."""
    content = path.read_bytes() if path.exists() else b""
    states, end = [], 0
    while end + _HEADER.size < len(content):
        length, checksum = _HEADER.unpack_from(content, end)
        body = content[end + _HEADER.size : end + _HEADER.size + length]
        if zlib.crc32(body) != checksum:
            break
        try:
            states.append({name: values.copy() for name, values in load(body).items()})
        except SafetensorError:  # a run of zeros has a valid checksum
            break
        end += _HEADER.size + length
    return states, end


class Checkpoints:
    """Named states, in a folder that belongs to one set of inputs. Without a folder, nothing is kept.

    A state is either replaced whole (`offer`, `save`, `load`) or added to a journal (`append`, `replay`). Threads
    may use different names at once.
    """

    def __init__(
        self,
        folder: Path | None = None,
        seconds_left: float = math.inf,
        interval: float = SAVE_SECONDS,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.folder, self._interval, self._on_progress = folder, interval, on_progress
        self._started = time.monotonic()
        self._deadline = self._started + seconds_left
        self._saved_at: dict[str, float] = {}
        self._terminated = False
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)

    def terminate(self) -> None:
        """Ask the work to stop where it next can. Safe in a signal handler."""
        self._terminated = True

    @property
    def must_stop(self) -> bool:
        return self._terminated or time.monotonic() > self._deadline

    def stop_if_needed(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTimeError("The wall time ran out.")
        if self._terminated:
            raise TerminatedError("The job was cancelled.")

    def is_due(self, name: str) -> bool:
        return self.must_stop or time.monotonic() > self._saved_at.get(name, self._started) + self._interval

    def offer(self, name: str, state: Callable[[], State]) -> None:
        """Call this wherever work can be resumed: it saves if that is due, and raises if the job must stop."""
        if self.is_due(name):
            self.save(name, state())
            self.stop_if_needed()

    def save(self, name: str, state: State) -> None:
        self._saved_at[name] = time.monotonic()
        if self.folder is not None:
            self._write(partial := self.folder / f"{name}.partial", "wb", state)
            partial.replace(self.folder / name)

    def load(self, name: str) -> State | None:
        return next(iter(self.replay(name)), None)

    def append(self, name: str, state: State) -> None:
        if self.folder is not None:
            self._write(self.folder / name, "ab", state)

    def replay(self, name: str) -> list[State]:
        """A journal's entries. A torn end is cut off, so that later entries can be read."""
        if self.folder is None or not (path := self.folder / name).exists():
            return []
        states, end = _whole_records(path)
        os.truncate(path, end)
        return states

    def _write(self, path: Path, mode: str, state: State) -> None:
        with path.open(mode) as file:
            file.write(_record(state))
            file.flush()
            os.fsync(file.fileno())  # or a lost node takes it along
        self._on_progress()
