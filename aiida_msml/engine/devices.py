"""Whether networks can run on a device. Only a GPU pays for the import of torch, or needs it installed."""

from aiida_msml.engine.errors import InputError


def check_device(device: str) -> None:
    if device == "cpu":
        return
    try:
        import torch
    except ModuleNotFoundError:
        raise InputError("A GPU needs the extra `gpu`: run `pip install '.[gpu]'` where the engine runs.") from None
    if torch.device(device).type == "cuda" and not torch.cuda.is_available():
        raise InputError("Here torch finds no GPU: use the device `cpu`, or a GPU node.")
