"""A running job's view of its folder."""

import hashlib
import json
import math
import time
from pathlib import Path

from aiida_msml.engine.checkpoints import SAVE_SECONDS, Checkpoints
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.records.frames import Frames, join_frames, read_dataset
from aiida_msml.engine.settings.jobs import CHECKPOINT_FOLDER, PROGRESS_FILE, SAVED_FILE, JobDescription

PROGRESS_SECONDS = 0.5
# The work stops this long before the wall time does, as a share of it and at most in seconds.
MARGIN_SHARE, MAX_MARGIN = 0.1, 300


def working_seconds(wall: float) -> float:
    return wall - min(MARGIN_SHARE * wall, MAX_MARGIN)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Job:
    def __init__(self, description: JobDescription, folder: Path, seconds_spent: float = 0) -> None:
        self.description, self.folder = description, folder
        self.settings = description.settings
        self._reported = 0.0
        wall = description.wall_seconds or math.inf
        self.checkpoints = Checkpoints(
            folder / CHECKPOINT_FOLDER / self._fingerprint(),
            working_seconds(wall) - seconds_spent,
            min(SAVE_SECONDS, MARGIN_SHARE * wall),
            (folder / SAVED_FILE).touch,
        )

    def paths(self, name: str) -> list[Path]:
        return [self.folder / file for file in self.description.files.get(name, [])]

    def path(self, name: str) -> Path | None:
        return next(iter(self.paths(name)), None)

    def dataset(self, name: str) -> list[Frames]:
        return join_frames(block for path in self.paths(name) for block in read_dataset(path))

    def runtime(self) -> Runtime:
        cores, device = self.description.cores, self.description.device
        return Runtime(cores, device, self.path("model"), self.dataset("guides"), self._show_progress, self.checkpoints)

    def _fingerprint(self) -> str:
        """Of all that decides the result, so that the checkpoints of other work are never taken up."""
        inputs = {name: [digest(path) for path in self.paths(name)] for name in self.description.files}
        text = json.dumps([self.description.task, self.settings, inputs], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _show_progress(self, done: int, total: int) -> None:
        if time.monotonic() > self._reported + PROGRESS_SECONDS:
            self._reported = time.monotonic()
            (self.folder / PROGRESS_FILE).write_text(f"{done}/{total}")
