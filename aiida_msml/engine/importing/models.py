"""A user's model file, as one of ours."""

import shutil
import zipfile
from pathlib import Path

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.mlatom_model import convert_mlatom_model
from aiida_msml.engine.records.model import read_model


def convert_model(source: Path, output: Path, states: int | None) -> None:
    """Our own model file, or MLatom's MS-ANI file, which does not say how many states it has."""
    if source.suffix.lower() == ".safetensors":
        known = read_model(source).card.states
        if states not in (None, known):
            raise InputError(f"{source.name} has {known} states, not {states}: leave `--states` out.")
        shutil.copyfile(source, output)
    elif not zipfile.is_zipfile(source):
        raise InputError(f"{source.name} is not a model: give a .safetensors file of ours, or MLatom's MS-ANI file.")
    elif states is None:
        raise InputError(f"An MLatom model such as {source.name} does not store its state count: give `--states`.")
    else:
        convert_mlatom_model(source, output, states)
