"""Geometries and their labels."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Self

from aiida_msml.data_types.base import RecordData, molecule_attributes
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.frames import Frames, join_frames, read_dataset, write_dataset

EXCERPT_FRAMES = 100  # of each system


def system_attributes(systems: list[dict[str, Any]]) -> dict[str, Any]:
    """`systems`, and at the top level, where queries are simplest, whatever they all agree on."""
    values = {key: {system[key] for system in systems} for key in ("formula", "charge", "multiplicity", "level")}
    return {
        "systems": systems,
        **{key: found.pop() if len(found) == 1 else None for key, found in values.items()},
    }


def _layout(block: Frames) -> str:
    """Equal for blocks that differ in nothing but their frames."""
    arrays = block.arrays()
    fields = {name: arrays[name].shape[1:] if name in arrays else value for name, value in vars(block).items()}
    shared = sorted((name, value) for name, value in fields.items() if value is not None)
    return hashlib.blake2b(repr(shared).encode(), digest_size=8).hexdigest()


def _block_attributes(block: Frames) -> dict[str, Any]:
    system = {**molecule_attributes(block.molecule), "level": block.level, "states": block.n_states, "size": len(block)}
    return {
        "systems": [system],
        "layouts": [_layout(block)],
        "iteration": int(block.origins["iteration"].max()),
        "reasons": Counter(reason.decode() for reason in block.origins["reason"]),
    }


def _joined_attributes(pieces: Iterable[dict[str, Any]]) -> dict[str, Any]:
    by_layout: dict[str, dict[str, Any]] = {}
    reasons: Counter[str] = Counter()
    iteration = -1
    for piece in pieces:
        for layout, system in zip(piece["layouts"], piece["systems"], strict=True):
            by_layout.setdefault(layout, {**system, "size": 0})["size"] += system["size"]
        reasons.update(piece["reasons"])
        iteration = max(iteration, piece["iteration"])
    systems = list(by_layout.values())
    return {
        **system_attributes(systems),
        "layouts": list(by_layout),
        "size": sum(system["size"] for system in systems),
        "states": max((system["states"] for system in systems), default=0),
        "iteration": iteration,
        "reasons": dict(reasons),
    }


class DatasetData(RecordData):
    """A list of immutable HDF5 parts. The repository stores a part once, however many datasets hold it."""

    @classmethod
    def from_frames(cls, dataset: Sequence[Frames]) -> Self:
        buffer = BytesIO()
        write_dataset(buffer, dataset)
        return cls.from_bytes(buffer.getvalue())

    @classmethod
    def from_parts_of(cls, datasets: Iterable[DatasetData]) -> Self:
        """Reads no part, so a training set that grows costs the same in every iteration."""
        filled = [dataset for dataset in datasets if dataset.size]
        pieces = [node._summary() for node in filled]
        seen: Counter[str] = Counter()
        parts = excerpt = 0
        for node, piece in zip(filled, pieces, strict=True):
            if any(seen[layout] < EXCERPT_FRAMES for layout in piece["layouts"]):
                excerpt = parts + node._excerpt_parts
            seen.update({key: system["size"] for key, system in zip(piece["layouts"], piece["systems"], strict=True)})
            parts += len(node.filenames)
        return cls.from_files_of(filled, {**_joined_attributes(pieces), "excerpt_parts": excerpt})

    @property
    def size(self) -> int:
        """The number of frames."""
        return int(self.base.attributes.get("size"))

    def blocks(self, parts: int | None = None) -> Iterator[Frames]:
        """The frames as they are stored, of all parts or the first so many. Only one part is in memory."""
        for stream in islice(self.streams(), parts):
            yield from read_dataset(stream)

    def frames(self) -> list[Frames]:
        return join_frames(self.blocks())

    def write(self, path: Path) -> None:
        """All parts as one file. Only one part is in memory."""
        write_dataset(path, self.blocks())

    def numbered_blocks(self) -> Iterator[tuple[str, int, Frames]]:
        """`blocks`, each with its part's name and its first frame's index in `frames`, and so in an export."""
        known = self._summary()
        sizes = (system["size"] for system in known["systems"])
        firsts = dict(zip(known["layouts"], accumulate(sizes, initial=0), strict=False))
        for name, stream in zip(self.filenames, self.streams(), strict=True):
            for block in filter(len, read_dataset(stream)):
                layout = _layout(block)
                yield name, firsts[layout], block
                firsts[layout] += len(block)

    def geometries(self) -> list[Frames]:
        """`blocks` without their labels, which take most of the memory."""
        return [Frames.unlabelled(block.molecule, block.positions, block.origins) for block in self.blocks()]

    def check_with(self, check: Callable[[list[Frames]], None]) -> None:
        """Run an input check on the first parts, which show every system, and on all only if those fail it."""
        if self._excerpt_parts < len(self.filenames):
            with suppress(InputError):
                return check(join_frames(self.blocks(self._excerpt_parts)))
        return check(self.frames())

    def describe(self) -> dict[str, Any]:
        return _joined_attributes(_block_attributes(block) for block in self.blocks() if len(block))

    def _summary(self) -> dict[str, Any]:
        """The attributes, which for a node from before `layouts` have to be read from its parts."""
        stored = self.base.attributes.all
        return stored if "layouts" in stored else self.describe()

    @property
    def _excerpt_parts(self) -> int:
        return int(self.base.attributes.get("excerpt_parts", len(self.filenames)))
