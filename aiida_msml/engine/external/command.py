"""Labels from any command that reads and writes extended XYZ."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.external.batch import Answer, Batch, Call, without_labels
from aiida_msml.engine.formats.extxyz import read_extxyz, write_frame
from aiida_msml.engine.potentials.failures import LabelError
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.settings.external import COMMAND_INPUT, COMMAND_OUTPUT, CommandSettings

SAME_POSITION = 1e-4  # Angstrom; enough for a program that prints five decimals
MISSING_FRAME = "missing frame"


class CommandBatch(Batch):
    def __init__(self, reference: CommandSettings, geometries: Sequence[Frames], ground_state_only: bool) -> None:
        super().__init__(reference, ground_state_only)
        self.arguments = [*reference.arguments, COMMAND_INPUT, COMMAND_OUTPUT]
        for block in without_labels(geometries):
            for first in range(0, len(block), reference.frames_per_call):
                frames = block[first : first + reference.frames_per_call]
                self.calls.append(Call(frames, {COMMAND_INPUT: self._request(frames)}))

    def _request(self, frames: Frames) -> str:
        text = io.StringIO()
        wanted = {"states": self.reference.states, "gradients": self.n_gradients}
        for positions in frames.positions:
            write_frame(text, frames.molecule, {"pos": positions}, {**wanted, **dict.fromkeys(self.extras, "T")})
        return text.getvalue()

    def labels_of(self, number: int, answer: Answer) -> list[Frames | str]:
        frames = self.calls[number].frames
        if not answer.files.get(COMMAND_OUTPUT, b"").strip():
            raise LabelError(MISSING_FRAME, f"the command wrote no {COMMAND_OUTPUT}, {answer.last_words()}")
        stated = {name: getattr(frames.molecule, name) for name in ("charge", "multiplicity")}
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch) / COMMAND_OUTPUT).write_bytes(answer.files[COMMAND_OUTPUT])
            try:
                blocks = read_extxyz(path, {**stated, "level": self.reference.level})
            except InputError as error:
                raise LabelError("unreadable output", str(error)) from None
        blocks = [block for block in blocks if block.molecule.numbers == frames.molecule.numbers]
        if not blocks:
            raise LabelError("other atoms", "the output must have the input's elements, in their order")
        return _frames_at(frames.positions, blocks)


def _frames_at(geometries: Floats, blocks: Sequence[Frames]) -> list[Frames | str]:
    """Frames are matched by geometry, so that one that is left out shifts no other."""
    written = [block[row : row + 1] for block in blocks for row in range(len(block))]
    tree = KDTree([frame.positions.ravel() for frame in written])
    return [
        written[nearest]
        if shift <= SAME_POSITION
        else f"{MISSING_FRAME}: the nearest geometry in the output is {shift:.2g} Angstrom off"
        for shift, nearest in zip(*tree.query(geometries.reshape(len(geometries), -1), p=np.inf), strict=True)
    ]
