"""The descriptors of one molecule on the CPU."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.lanes import EXPONENT_LIMIT, LANES, aligned_zeros
from aiida_msml.engine.potentials.learned import descriptor_kernels, distance_kernels
from aiida_msml.engine.potentials.learned.descriptor_terms import NEIGHBOUR_COLUMNS, Constants, Workspace
from aiida_msml.engine.potentials.learned.network_kernels import BLOCK_ROWS
from aiida_msml.engine.records.distance_terms import DistanceTerms
from aiida_msml.engine.records.model import ModelCard


def sort_by_element(card: ModelCard, symbols: Sequence[str]) -> tuple[Ints, Ints]:
    """The atoms in the order of the card's elements, and each one's element."""
    species = np.array([card.elements.index(symbol) for symbol in symbols])
    atoms = np.argsort(species, kind="stable")
    return atoms, species[atoms]


def element_spans(species: Ints) -> dict[int, slice]:
    """Where each element that is present stands among the sorted atoms."""
    elements, starts, counts = (part.tolist() for part in np.unique(species, return_index=True, return_counts=True))
    return {
        element: slice(start, start + count) for element, start, count in zip(elements, starts, counts, strict=True)
    }


class Descriptor(ABC):
    """Descriptors are indexed (site, geometry, column). A network sees one site, and the sites' outputs are summed.

    Positions and gradients keep the molecule's order. An instance serves one thread.
    """

    kernels: ModuleType
    constants: Any  # the kernels' first argument
    sites: int
    length: int
    spans: dict[int, slice]  # the sites of each network that has any
    chunk: int  # how many geometries are best evaluated at once

    @abstractmethod
    def workspace(self, sets: int) -> Any:
        """Scratch memory for that many sets of weights or displacements."""

    def describe(self, positions: Floats) -> Floats:
        """(batch, atoms, 3) -> (sites, batch, length)"""
        out = np.empty((self.sites, len(positions), self.length), np.float32)
        self.kernels.describe(self.constants, self.workspace(0), np.ascontiguousarray(positions, float), out)
        return out

    def pull_back(self, positions: Floats, weights: Floats) -> Floats:
        """Derivatives by the descriptors (sets, sites, batch, length) -> gradients (batch, sets, atoms, 3)"""
        out = np.empty((len(positions), len(weights), *positions.shape[1:]))
        arrays = np.ascontiguousarray(positions, float), np.ascontiguousarray(weights, np.float32)
        self.kernels.pull_back(self.constants, self.workspace(len(weights)), *arrays, out)
        return out

    def push_forward(self, positions: Floats, moves: Floats) -> Floats:
        """Displacements (batch, sets, atoms, 3) -> changes of the descriptors (sets, sites, batch, length)"""
        batch, sets = moves.shape[:2]
        out = np.empty((sets, self.sites, batch, self.length), np.float32)
        arrays = np.ascontiguousarray(positions, float), np.ascontiguousarray(moves, float)
        self.kernels.push_forward(self.constants, self.workspace(sets), *arrays, out)
        return out


def make_descriptor(card: ModelCard, symbols: Sequence[str]) -> Descriptor:
    return DistanceDescriptor(card.distances) if card.distances else AniDescriptor(card, symbols)


class DistanceDescriptor(Descriptor):
    """The sites are the molecule's images, and share one network."""

    kernels = distance_kernels
    chunk = BLOCK_ROWS

    def __init__(self, terms: DistanceTerms) -> None:
        self.sites, self.length = len(terms.images), len(terms.columns)
        self.spans = {0: slice(0, self.sites)}
        self.constants = distance_kernels.tabulate(terms)
        self._workspace = distance_kernels.make_workspace(self.constants)

    def workspace(self, sets: int) -> distance_kernels.Workspace:
        return self._workspace


class AniDescriptor(Descriptor):
    """The sites are the atoms, sorted by element."""

    kernels = descriptor_kernels
    chunk = LANES

    def __init__(self, card: ModelCard, symbols: Sequence[str]) -> None:
        settings, n_elements = card.descriptor, len(card.elements)
        atoms, species = sort_by_element(card, symbols)
        radial_shifts, angular_shifts, peaks = settings.peaks()
        first, second = np.triu_indices(n_elements)
        pair_starts = np.empty((n_elements, n_elements), np.int64)
        pair_starts[first, second] = pair_starts[second, first] = n_elements * len(radial_shifts) + np.arange(
            len(first)
        ) * len(angular_shifts) * len(peaks)
        self.sites, self.length = len(atoms), settings.length(n_elements)
        self.spans = element_spans(species)
        self.constants = Constants(
            radial_cutoff=settings.radial_cutoff,
            radial_eta=settings.radial_eta,
            radial_shifts=radial_shifts.astype(np.float32),
            angular_cutoff=settings.angular_cutoff,
            angular_eta=settings.angular_eta,
            angular_shifts=angular_shifts.astype(np.float32),
            peak_cosines=np.cos(peaks).astype(np.float32),
            peak_sines=np.sin(peaks).astype(np.float32),
            squarings=settings.zeta.bit_length() - 1,
            section_floor=math.exp(-EXPONENT_LIMIT / settings.zeta),
            atoms=atoms,
            species=species,
            pair_starts=pair_starts,
        )
        self._workspaces: dict[int, Workspace] = {}

    def workspace(self, sets: int) -> Workspace:
        if sets not in self._workspaces:
            n_atoms = len(self.constants.atoms)
            self._workspaces[sets] = Workspace(
                positions=aligned_zeros(n_atoms, 3, LANES),
                members=np.zeros(n_atoms, np.int64),
                neighbours=aligned_zeros(n_atoms, NEIGHBOUR_COLUMNS, LANES),
                shells=aligned_zeros(len(self.constants.angular_shifts), 3, LANES),
                sections=aligned_zeros(len(self.constants.peak_sines), 2, LANES),
                features=aligned_zeros(max(sets, 1), self.length, LANES),
                vectors=aligned_zeros(sets, n_atoms, 3, LANES),
                changes=aligned_zeros(sets, n_atoms, 4, LANES),
            )
        return self._workspaces[sets]
