"""Learned models as potentials: numba kernels on the CPU, torch and torchani on a GPU."""

from collections.abc import Sequence
from pathlib import Path

from aiida_msml.engine.devices import check_device
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.base import Potential, Runtime
from aiida_msml.engine.potentials.committee import Committee
from aiida_msml.engine.potentials.learned.cpu_potential import CpuPotential
from aiida_msml.engine.records.model import Model, read_card, read_model
from aiida_msml.engine.records.molecule import Molecule


def load_potential(
    model: Path, molecule: Molecule, runtime: Runtime, auxiliary: Path | None = None, committee: Sequence[Path] = ()
) -> Potential:
    """The second opinion, if any, is an `auxiliary` model's energies or the further members of a `committee`."""
    if committee:
        if auxiliary is not None:
            raise InputError("An auxiliary model and a committee are two measures of uncertainty: give only one.")
        first = load_potential(model, molecule, runtime)
        for member in committee:
            read_card(member).check(molecule, first.n_states)
        return Committee(first, [load_potential(member, molecule, runtime) for member in committee])
    main = read_model(model)
    main.card.check(molecule)
    second = None if auxiliary is None else _read_auxiliary(auxiliary, main, molecule)
    if runtime.device == "cpu":
        return CpuPotential(main, molecule, second)
    check_device(runtime.device)
    from aiida_msml.engine.potentials.learned.torch_potential import TorchPotential

    return TorchPotential(main, molecule, second, runtime.device)


def _read_auxiliary(path: Path, main: Model, molecule: Molecule) -> Model:
    auxiliary = read_model(path)
    auxiliary.card.check(molecule, main.card.states_for(molecule))
    if (auxiliary.card.elements, auxiliary.card.descriptor) != (main.card.elements, main.card.descriptor):
        raise InputError(
            "The auxiliary model has other elements or another descriptor than the main model: "
            "train both on the same data with the same descriptor."
        )
    return auxiliary
