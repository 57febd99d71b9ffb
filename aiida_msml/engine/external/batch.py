"""A batch of geometries as calls of another program: what `label.sh` is given, and what it gives back."""

import gzip
import hashlib
import io
import tarfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.failures import CRASHED, NOT_CONVERGED, LabelError
from aiida_msml.engine.records.frames import Frames, join_frames
from aiida_msml.engine.settings.reference import ReferenceSettings

SCRIPT = Path(__file__).with_name("label.sh")
CALLS_FILE, RESULTS_FILE, REPORT_FILE = "calls.tar.gz", "results.tar", "report"
SHARED_FOLDER = "files"  # its content is copied to every call
MOLDEN_FILE = "orbitals.molden"
MAX_RESULT_BYTES = 2**28  # of one file that a call leaves

# Exit statuses: of a call, and of the script.
UNCONVERGED, CANNOT_START, OUT_OF_TIME = 96, (126, 127), 124


class DamagedResultsError(Exception):
    """The archive of results is not whole, which is no fault of any geometry."""


@dataclass(frozen=True)
class Call:
    frames: Frames  # without labels
    files: Mapping[str, str]
    start: int | str | None = None  # whose orbitals it starts from: an earlier call, or a file's name


@dataclass(frozen=True)
class Answer:
    """What one call left."""

    status: int
    files: Mapping[str, bytes]

    def text(self, name: str) -> str:
        return self.files.get(name, b"").decode(errors="replace")

    def last_words(self) -> str:
        return "".join(self.text("log").strip().splitlines()[-1:]).strip()[:200] or "it printed nothing"


@dataclass(frozen=True)
class Outcome:
    labelled: list[Frames]
    failed: list[Frames]
    molden: bytes | None


class Batch(ABC):
    """The same inputs always give the same calls, so the parser makes a batch of its own to read the results."""

    environment: ClassVar[str] = ""  # shell lines that run before each call, in its folder

    def __init__(self, reference: ReferenceSettings, ground_state_only: bool) -> None:
        """With `ground_state_only`, the other states' forces and the extras are not computed."""
        self.reference = reference
        self.n_gradients = 1 if ground_state_only else reference.states
        self.extras = () if ground_state_only else reference.extras
        self.calls: list[Call] = []
        self.arguments: list[str] = []

    @abstractmethod
    def labels_of(self, number: int, answer: Answer) -> Sequence[Frames | str]:
        """For each frame of a call that ended well, its label or why it has none. May raise `LabelError`."""

    def start_files(self) -> Iterator[tuple[str, str]]:
        """The name and text of each file that a call's `start` names."""
        yield from ()

    def obstacle(self, answer: Answer) -> Exception | None:
        """What the call seems to have failed for, if that is not its geometry. It is raised if all calls have one."""
        return self.refusal(answer) if answer.status in CANNOT_START else None

    def refusal(self, answer: Answer) -> InputError:
        return InputError(f"The program did not start or refused its input: {self.describe_crash(answer)}")

    def describe_crash(self, answer: Answer) -> str:
        return answer.last_words()

    def fingerprint(self, *context: bytes) -> str:
        """Of all that decides the results, so that the checkpoints of other work are never taken up."""
        calls = [(call.files, call.start) for call in self.calls]
        digest = hashlib.sha256(repr((self.reference.resolved(), self.arguments, calls)).encode())
        for part in context:
            digest.update(hashlib.sha256(part).digest())
        return digest.hexdigest()[:16]

    def write(self, path: Path) -> None:
        with tarfile.open(path, "w:gz", compresslevel=1) as archive:
            for name, text in self._files():
                entry, content = tarfile.TarInfo(name), text.encode()
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))

    def _files(self) -> Iterator[tuple[str, str]]:
        yield "environment.sh", self.environment
        yield "waves", "".join(" ".join(map(str, wave)) + "\n" for wave in self.waves())
        yield from ((f"starts/{name}", text) for name, text in self.start_files())
        for number, call in enumerate(self.calls):
            yield from ((f"calls/{number}/{name}", text) for name, text in call.files.items())
            if call.start is not None:
                yield f"calls/{number}.start", str(call.start)

    def waves(self) -> list[list[int]]:
        """The calls of a wave run at once, and start from those of earlier waves."""
        depths: list[int] = []
        waves: dict[int, list[int]] = {}
        for number, call in enumerate(self.calls):
            depths.append(depths[call.start] + 1 if isinstance(call.start, int) else 0)
            waves.setdefault(depths[-1], []).append(number)
        return list(waves.values())

    def read(self, path: Path, fingerprint: str) -> Outcome:
        """Raises `InputError` or `MemoryError` if the program can work at none of the geometries."""
        labelled, failed, molden, obstacles = [], [], None, []
        for number, answer in enumerate(_answers(path, fingerprint, len(self.calls))):
            frames = replace(self.calls[number].frames, level=self.reference.level)
            if obstacle := self.obstacle(answer):
                obstacles.append(obstacle)
            for row, label in enumerate(self._judge(number, answer)):
                frame = frames[row : row + 1]
                if isinstance(label, str):
                    failed.append(replace(frame, failures=np.array([label.encode()])))
                else:
                    labelled.append(self._adopt(frame, label))
                    molden = molden or answer.files.get(MOLDEN_FILE)
        if obstacles and len(obstacles) == len(self.calls):
            raise obstacles[0]
        return Outcome(join_frames(labelled), join_frames(failed), molden)

    def _judge(self, number: int, answer: Answer) -> Sequence[Frames | str]:
        try:
            if answer.status:
                reason = NOT_CONVERGED if answer.status == UNCONVERGED else CRASHED
                raise LabelError(reason, f"exit status {answer.status}, {self.describe_crash(answer)}")
            labels = self.labels_of(number, answer)
        except LabelError as failure:
            return [str(failure)] * len(self.calls[number].frames)
        return [label if isinstance(label, str) else self._flaw(label) or label for label in labels]

    def _flaw(self, label: Frames) -> str:
        if label.n_states != self.reference.states:
            return f"wrong number of states: {label.n_states}, not {self.reference.states}"
        wanted = [("energies", label.energies), ("forces", label.forces[:, : self.n_gradients])]
        for name, values in [*wanted, *((extra, getattr(label, extra)) for extra in self.extras)]:
            if values is None or not np.isfinite(values).all():
                return f"not finite: some {name} are missing or no numbers"
        return "states out of order: the energies must rise" if (np.diff(label.energies) < 0).any() else ""

    def _adopt(self, frame: Frames, label: Frames) -> Frames:
        """The geometry, isotopes and origin stay ours, however the program has rounded or dropped them."""
        taken = {name: getattr(label, name) for name in ("energies", "forces", "orbitals", *self.extras)}
        return replace(frame, single_reference=self.reference.single_reference, **taken)


def without_labels(geometries: Iterable[Frames]) -> list[Frames]:
    """One block for each molecule, whatever labels its frames had before."""
    return join_frames(Frames.unlabelled(block.molecule, block.positions, block.origins) for block in geometries)


def _answers(path: Path, folder: str, count: int) -> Iterator[Answer]:
    try:
        with tarfile.open(path, "r:") as archive:
            entries = {entry.name: entry for entry in archive}
            for number in range(count):
                with gzip.open(archive.extractfile(entries[f"{folder}/{number}.tgz"]) or io.BytesIO()) as stream:
                    files = _unpack(stream)
                    stream.read()  # gzip tests its checksum at the end
                yield Answer(int(files["status"]), files)
    except (OSError, EOFError, KeyError, ValueError, tarfile.TarError, zlib.error) as error:
        raise DamagedResultsError from error


def _unpack(stream: gzip.GzipFile) -> dict[str, bytes]:
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        small = (entry for entry in archive if entry.size <= MAX_RESULT_BYTES)
        return {entry.name: file.read() for entry in small if (file := archive.extractfile(entry))}
