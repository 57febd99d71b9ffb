"""Arrays and activations on a torch device."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn import functional

from aiida_msml.engine.arrays import Array, Backend
from aiida_msml.engine.records.model import CELU_ALPHA, SOFTPLUS_LEAK

FUNCTIONS = {
    "celu": lambda z: functional.celu(z, CELU_ALPHA),
    "gelu": lambda z: functional.gelu(z, approximate="tanh"),
    "leaky-softplus": lambda z: (1 - SOFTPLUS_LEAK) * functional.softplus(z) + SOFTPLUS_LEAK * z,
}


class TorchBackend(Backend):
    xp = torch
    on_device = True

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)

    def put(self, values: NDArray[Any]) -> Array:
        return torch.from_numpy(values.copy()).to(self.device)

    def get(self, values: Array) -> NDArray[Any]:
        return values.cpu().numpy()


def activate(name: str, z: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Value, slope and curvature."""
    with torch.enable_grad():
        z = z.detach().requires_grad_()
        value = FUNCTIONS[name](z)
        (slope,) = torch.autograd.grad(value.sum(), z, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), z)
    return value.detach(), slope.detach(), curvature
