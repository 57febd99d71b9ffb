"""The inverse-distance descriptor of one molecule, as a model's card stores it."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from aiida_msml.engine.arrays import Bools, Floats, Ints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.geometry import atom_pairs, pair_distances
from aiida_msml.engine.records.molecule import BONDED_FRACTION, Molecule

MAX_DISTANCE_ATOMS = 64
MAX_IMAGES = 48
MAX_DEGREE = 3

Product = Annotated[list[int], Field(min_length=1, max_length=MAX_DEGREE)]


def renumbered_pairs(order: Sequence[int]) -> Ints:
    """The pair that each pair of atoms becomes when atom i becomes `order[i]`."""
    first, second = atom_pairs(len(order))
    numbers = np.zeros((len(order), len(order)), np.int64)
    numbers[first, second] = numbers[second, first] = np.arange(len(first))
    return numbers[np.ix_(order, order)][first, second]


def find_bonds(molecule: Molecule, positions: Floats) -> Bools:
    """(frames, atoms, 3) -> (frames, pairs)"""
    return pair_distances(positions) < BONDED_FRACTION * molecule.bond_lengths


class Column(BaseModel):
    """`factor` times a sum of products. A product lists pairs of atoms, each of which stands for 1/r - centre."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    factor: float
    products: list[Product] = Field(min_length=1)


class DistanceTerms(BaseModel):
    """Pairs of atoms count as in `atom_pairs`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    symbols: list[str] = Field(min_length=2, max_length=MAX_DISTANCE_ATOMS)
    centres: list[float]  # by pair, in 1/Angstrom
    columns: list[Column] = Field(min_length=1)
    # Renumberings of the atoms. The network sees each, and its outputs are summed.
    images: list[list[int]] = Field(min_length=1, max_length=MAX_IMAGES)
    # By image: the sign with which it enters a diabatic matrix's odd elements. Empty if there are none.
    signs: list[Literal[1, -1]] = []
    bonded: list[int]  # the pairs that have a bond in any training frame, or in an equivalent one

    @model_validator(mode="after")
    def _refuse_stray_indices(self) -> Self:
        """The kernels check no bounds."""
        atoms = list(range(len(self.symbols)))
        used = {pair for column in self.columns for product in column.products for pair in product}
        if (
            len(self.centres) != sum(atoms)
            or any(sorted(image) != atoms for image in self.images)
            or len(self.signs) not in (0, len(self.images))
            or not used.union(self.bonded) <= set(range(len(self.centres)))
        ):
            raise ValueError("the terms do not fit the atoms")
        return self

    def check_order(self, molecule: Molecule) -> None:
        if molecule.symbols != self.symbols:
            raise InputError(
                f"An inverse-distance model serves one molecule in one atom order, here {' '.join(self.symbols)}, "
                f"not {' '.join(molecule.symbols)}: give those atoms in that order, or use another model."
            )

    def check_bonds(self, molecule: Molecule, positions: Floats) -> None:
        """Refuse geometries (frames, atoms, 3) that all have a bond unknown to the model, as renumbered ones do."""
        unknown = find_bonds(molecule, positions)
        unknown[:, self.bonded] = False
        if len(unknown) and unknown.any(axis=1).all():
            pair = int(unknown[0].argmax())
            raise InputError(
                f"The inverse-distance model has never seen the bond {molecule.pair_name(pair)}: "
                "number the atoms as in its training set, or train it on this isomer."
            )
