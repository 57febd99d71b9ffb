"""A learned model on a torch device, where the ANI descriptor is torchani's."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torchani.aev import AEVComputer

from aiida_msml.engine.potentials.learned.descriptor import AniDescriptor, make_descriptor
from aiida_msml.engine.potentials.learned.diabatic import Spectrum
from aiida_msml.engine.potentials.learned.distance_kernels import Table
from aiida_msml.engine.potentials.learned.model_potential import Evaluator, ModelPotential, Request
from aiida_msml.engine.potentials.learned.network import NetworkPass
from aiida_msml.engine.potentials.learned.torch_backend import TorchBackend, activate
from aiida_msml.engine.records.model import Model, ModelCard
from aiida_msml.engine.records.molecule import Molecule

Describe = Callable[[Tensor], Tensor]  # positions (batch, atoms, 3) -> (sites, batch, length), float32
ATOMS_PER_CHUNK = 1 << 14  # bounds the memory of torchani's triples, whatever the batch


def torchani_descriptor(card: ModelCard) -> AEVComputer:
    settings = card.descriptor
    radial_shifts, angular_shifts, sections = settings.peaks()
    return AEVComputer.from_constants(
        radial_cutoff=settings.radial_cutoff,
        angular_cutoff=settings.angular_cutoff,
        radial_eta=settings.radial_eta,
        radial_shifts=radial_shifts.tolist(),
        angular_eta=settings.angular_eta,
        angular_zeta=settings.zeta,
        angular_shifts=angular_shifts.tolist(),
        sections=sections.tolist(),
        num_species=len(card.elements),
    )


def _ani(card: ModelCard, descriptor: AniDescriptor, backend: TorchBackend) -> Describe:
    atoms, species = backend.put(descriptor.constants.atoms), backend.put(descriptor.constants.species)
    computer = torchani_descriptor(card).to(backend.device)

    def describe(positions: Tensor) -> Tensor:
        return computer(species.repeat(len(positions), 1), positions.float()[:, atoms].contiguous()).transpose(0, 1)

    return describe


def _inverse_distances(table: Table, images: int, backend: TorchBackend) -> Describe:
    columns = np.repeat(np.arange(len(table.starts) - 1), np.diff(table.starts))
    atoms, entries, owners = (backend.put(values.astype(np.int64)) for values in (table.atoms, table.entries, columns))
    centres, factors = backend.put(table.centres), backend.put(table.factors * table.shares)

    def describe(positions: Tensor) -> Tensor:
        values = 1 / (positions[:, atoms[:, 0]] - positions[:, atoms[:, 1]]).norm(dim=2) - centres
        products = torch.nn.functional.pad(values, (0, 1), value=1.0)[:, entries].prod(2) * factors
        sums = products.new_zeros(len(positions), len(table.starts) - 1).index_add(1, owners, products)
        return sums.float().unflatten(1, (images, -1)).transpose(0, 1)

    return describe


class _Networks:
    """One model's networks for one quantity of one molecule."""

    def __init__(self, model: Model, request: Request, spans: dict[int, slice], backend: TorchBackend) -> None:
        quantity, self._outputs = request.quantity, request.outputs
        self._spans, self._backend = spans, backend
        self._size, self._signs = model.card.matrix_size(quantity), model.card.output_signs()
        self._layers = [[backend.put(each[: self._outputs]) for each in net] for net in model.layers_for(quantity)]
        self._state_numbers = backend.put(np.arange(self._outputs, dtype=np.float32))
        self._activation = partial(activate, model.card.network_for(quantity).activation)
        self._elements = backend.put(request.elements)

    def run(self, descriptors: Tensor, wanted: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """(sites, batch, length) -> the values (batch, outputs), and each wanted one's derivative by the former."""
        passes = [
            NetworkPass(self._layers[element], descriptors[span].flatten(0, 1), self._state_numbers, self._activation)
            for element, span in self._spans.items()
        ]
        outputs = torch.cat([each.outputs for each in passes], dim=1).unflatten(1, descriptors.shape[:2])
        geometries = torch.arange(len(wanted), device=wanted.device)

        def slopes(mixtures: Sequence[Tensor | None]) -> Tensor:
            own = [each.descriptor_gradients(mixture) for each, mixture in zip(passes, mixtures, strict=True)]
            return torch.cat(own, dim=1).unflatten(1, descriptors.shape[:2])

        if not self._size:
            spectrum, values = None, outputs.double().sum(1).T
        else:
            spectrum = Spectrum(outputs, self._signs, self._size, self._backend)
            values = spectrum.energies[:, : self._outputs]
        if not wanted.numel():
            return values, []
        if spectrum is None:
            every = slopes([None] * len(passes))
            return values, [every[states, :, geometries].transpose(0, 1) for states in wanted.T]
        mixtures = spectrum.mix(*spectrum.states[geometries[:, None, None], self._elements[wanted]].unbind(2)).float()
        return values, slopes([mixtures[:, span].flatten(1, 2) for span in self._spans.values()]).unbind()


class _TorchEvaluator:
    def __init__(self, describe: Describe, networks: list[_Networks], outputs: int, offsets: Tensor) -> None:
        self._describe, self._networks, self._outputs, self._offsets = describe, networks, outputs, offsets

    def __call__(self, positions: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        outputs = positions.new_empty((len(self._networks), len(positions), self._outputs))
        gradients = positions.new_empty((*wanted.shape, *positions.shape[1:]))
        size = ATOMS_PER_CHUNK // positions.shape[1]
        for start in range(0, len(positions), size):
            rows = slice(start, start + size)
            self._fill(positions[rows], wanted[rows], outputs[:, rows], gradients[rows])
        # An atom at NaN is in nobody's range, and so would pass for an isolated atom.
        broken = ~(positions.sum((1, 2)) + outputs[0, :, 0]).isfinite()
        outputs.masked_fill_(broken[:, None], torch.nan)
        gradients.masked_fill_(broken[:, None, None, None], torch.nan)
        return outputs + self._offsets[:, None, None], gradients

    def _fill(self, positions: Tensor, wanted: Tensor, outputs: Tensor, gradients: Tensor) -> None:
        with torch.set_grad_enabled(wanted.numel() > 0):
            centred = (positions - positions.mean(1, keepdim=True)).requires_grad_()
            descriptors = self._describe(centred)
        values = descriptors.detach().contiguous()
        outputs[0], slopes = self._networks[0].run(values, wanted)
        if len(self._networks) > 1:
            outputs[1] = self._networks[1].run(values, wanted[:, :0])[0]
        for slot, weights in enumerate(slopes):
            gradients[:, slot] = torch.autograd.grad(descriptors, centred, weights, retain_graph=True)[0]


class TorchPotential(ModelPotential):
    """Takes and gives float64 tensors on its device."""

    backend: TorchBackend

    def __init__(self, model: Model, molecule: Molecule, auxiliary: Model | None, device: str) -> None:
        self.backend = TorchBackend(device)
        super().__init__(model, molecule, auxiliary)

    def _evaluator(self, models: Sequence[Model], request: Request) -> Evaluator:
        card, backend = models[0].card, self.backend
        descriptor = make_descriptor(card, self._molecule.symbols)
        if isinstance(descriptor, AniDescriptor):
            describe = _ani(card, descriptor, backend)
        else:
            describe = _inverse_distances(descriptor.constants, descriptor.sites, backend)
        networks = [_Networks(each, request, descriptor.spans, backend) for each in models]
        return _TorchEvaluator(describe, networks, request.outputs, backend.put(np.array(request.offsets)))
