"""The images that a diabatic inverse-distance network sees, and the sign of its odd elements in each.

Where states of different symmetry cross, their coupling changes sign as equivalent atoms swap. A sum over images can do
that too, if each enters with its sign. Sums of products over twins cannot, so a few twins become images instead.
"""

import math
from collections.abc import Sequence
from itertools import combinations, permutations, product

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.distance_terms import DistanceTerms
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.training.symmetry import distance_terms, find_symmetry

MAX_IMAGES_WITH_TWINS = 16  # each costs a pass through the network


def signed_terms(molecule: Molecule, positions: Floats, odd_atoms: Sequence[int] | None) -> DistanceTerms:
    """By default the twins are odd: half a turn about their bond swaps them, and turns a p orbital over."""
    terms = distance_terms(molecule, positions, invariant=True)
    twins, images = find_symmetry(molecule, positions)
    if len(images) * math.prod(math.factorial(len(group)) for group in twins) <= MAX_IMAGES_WITH_TWINS:
        places = np.argsort(np.concatenate(twins))
        orders = [np.concatenate(choice)[places] for choice in product(*map(permutations, twins))]
        images = [np.array(image)[order].tolist() for image in images for order in orders]
        plain = distance_terms(molecule, positions, invariant=False).columns
        terms = terms.model_copy(update={"columns": plain, "images": images})
        if odd_atoms is None:
            odd_atoms = [atom for group in twins if len(group) > 1 for atom in group]
    if odd_atoms and max(odd_atoms) >= molecule.n_atoms:
        raise InputError(
            f"`network.odd_atoms` names atom {max(odd_atoms)}, but {molecule.formula} has atoms 0 to "
            f"{molecule.n_atoms - 1}: name some of those."
        )
    equivalent = sorted({image[atom] for image in images for atom in odd_atoms or ()})
    signs = [(-1) ** sum(image[a] > image[b] for a, b in combinations(equivalent, 2)) for image in images]
    if odd_atoms and -1 not in signs:
        raise InputError(
            f"No image of {molecule.formula} swaps an odd number of pairs among `network.odd_atoms`: "
            "name one atom of a pair that a symmetry swaps, or none."
        )
    return terms.model_copy(update={"signs": signs if odd_atoms else []})
