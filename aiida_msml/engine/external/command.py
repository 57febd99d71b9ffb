"""Labels from any command that reads and writes extended XYZ."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.external.batch import Answer, Batch, Call, LabelFailure
from aiida_msml.engine.formats.extxyz import read_extxyz, write_frame
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.settings.external import COMMAND_INPUT, COMMAND_OUTPUT, CommandSettings

SAME_POSITION = 1e-4  # Angstrom; enough for a program that prints five decimals


class CommandBatch(Batch):
    def __init__(self, reference: CommandSettings, geometries: Sequence[Frames], ground_state_only: bool) -> None:
        super().__init__(reference, ground_state_only)
        self.arguments = [*reference.arguments, COMMAND_INPUT, COMMAND_OUTPUT]
        for block in geometries:
            bare = Frames.unlabelled(block.molecule, block.positions, block.origins)
            for first in range(0, len(bare), reference.frames_per_call):
                frames = bare[first : first + reference.frames_per_call]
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
            raise LabelFailure(f"missing frame: the command wrote no {COMMAND_OUTPUT}, {answer.last_words()}")
        stated = {name: getattr(frames.molecule, name) for name in ("charge", "multiplicity")}
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch) / COMMAND_OUTPUT).write_bytes(answer.files[COMMAND_OUTPUT])
            try:
                blocks = read_extxyz(path, {**stated, "level": self.reference.level})
            except InputError as error:
                raise LabelFailure(f"unreadable output: {error}") from None
        blocks = [block for block in blocks if block.molecule.numbers == frames.molecule.numbers]
        if not blocks:
            raise LabelFailure("other atoms: the output must have the input's elements, in their order")
        return [_frame_at(positions, blocks) for positions in frames.positions]


def _frame_at(positions: np.ndarray, blocks: Sequence[Frames]) -> Frames | str:
    """Frames are matched by geometry, so that one that is left out shifts no other."""
    shifts = [abs(block.positions - positions).max(axis=(1, 2)) for block in blocks]
    block, shift = min(zip(blocks, shifts, strict=True), key=lambda pair: pair[1].min())
    if shift.min() > SAME_POSITION:
        return f"missing frame: the nearest geometry in the output is {shift.min():.2g} Angstrom off"
    return block[shift.argmin(keepdims=True)]
