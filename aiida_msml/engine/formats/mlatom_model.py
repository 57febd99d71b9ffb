"""MLatom's MS-ANI models."""

from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.torch_archive import read_torch_archive
from aiida_msml.engine.records.model import CELU_ALPHA, Model, ModelCard, write_model
from aiida_msml.engine.records.molecule import MAX_STATES
from aiida_msml.engine.settings.training import DescriptorSettings, NetworkSettings
from aiida_msml.engine.units import HARTREE

CLASSES = {
    "torch.nn.modules.container.Sequential",
    "torch.nn.modules.linear.Linear",
    "torch.nn.modules.activation.CELU",
    "torchani.aev.AEVComputer",
    "torchani.utils.EnergyShifter",
}


def convert_mlatom_model(source: Path, output: Path, states: int) -> None:
    """Write `source` as a model of ours. The file does not say how many states it was trained on."""
    if not 1 <= states <= MAX_STATES:
        raise InputError(f"A model has 1 to {MAX_STATES} states, not {states}: give the number it learned.")
    content = read_torch_archive(source, CLASSES)
    try:
        model = _convert(content, states)
    except InputError:
        raise
    except LookupError, TypeError, ValueError, AttributeError:
        raise InputError(f"{source.name} is not an MS-ANI model of MLatom: give a file that is one.") from None
    write_model(output, model)


def _convert(content: Any, states: int) -> Model:
    arguments, tensors = content["args"], content["nn"]
    elements = list(arguments["species_order"])
    if len(set(elements) & set(atomic_numbers)) != len(elements):
        raise ValueError("the species are not distinct elements")
    (depth,) = {_count_layers(content["network"][element]) for element in elements}
    layers = [
        [
            np.vstack([tensors[f"{element}.{2 * k}.weight"].T, tensors[f"{element}.{2 * k}.bias"]])[None]
            for k in range(depth)
        ]
        for element in elements
    ]
    card = ModelCard(
        elements=elements,
        states=states,
        descriptor=_descriptor(arguments),
        network=NetworkSettings(
            kind="multi-state", hidden=tuple(matrix.shape[2] for matrix in layers[0][:-1]), activation="celu"
        ),
        self_energies=dict(zip(elements, (arguments["self_energies"] * HARTREE).tolist(), strict=True)),
    )
    for network in layers:
        shapes = [matrix.shape for matrix in network]
        if shapes != card.layer_shapes() or not all(np.isfinite(matrix).all() for matrix in network):
            raise ValueError("the weights do not fit a descriptor and a state number")
        network[-1] *= HARTREE
    return Model(card, layers)


def _count_layers(sequence: Any) -> int:
    modules = list(sequence.state["_modules"].values())
    linear = all(module.name.endswith(".Linear") for module in modules[::2])
    if not linear or any(module.state.get("alpha") != CELU_ALPHA for module in modules[1::2]):
        raise InputError("This model's networks are not linear layers with CELU(0.1): train it again here.")
    if len(modules) % 2 == 0:
        raise ValueError("the network ends in an activation")
    return len(modules) // 2 + 1


def _descriptor(arguments: Any) -> DescriptorSettings:
    stored = [np.ravel(arguments[name]) for name in ("ShfR", "ShfA", "ShfZ")]
    values = {
        # float32 holds the shift 0.9 as 0.89999998.
        "first_shift": round(float(stored[0][0]), 6),
        "radial_cutoff": float(arguments["Rcr"]),
        "radial_shifts": len(stored[0]),
        "radial_eta": round(arguments["EtaR"].item(), 5),
        "angular_cutoff": float(arguments["Rca"]),
        "angular_shifts": len(stored[1]),
        "angular_eta": round(arguments["EtaA"].item(), 5),
        "sections": len(stored[2]),
        "zeta": arguments["Zeta"].item(),
    }
    try:
        settings = DescriptorSettings.parse(values)
        if np.allclose(np.concatenate(stored), np.concatenate(settings.peaks()), rtol=0, atol=2e-6):
            return settings
    except InputError:
        pass
    raise InputError(
        "This model's descriptor has uneven shifts or a zeta that is no power of two: train it again here."
    )
