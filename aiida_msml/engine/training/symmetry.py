"""Which atoms of a molecule are equivalent, and the inverse-distance descriptor that does not tell them apart.

Swapping atoms of one element never changes an energy. The bonds only say which swaps are worth building in. Twins,
such as a methyl group's hydrogens, are made alike by sums of products of inverse distances. What symmetry is left
takes the molecule to a few images, and the network is summed over those.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement, islice, pairwise

import numpy as np
from scipy.spatial.distance import squareform

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.geometry import atom_pairs, shape_vectors
from aiida_msml.engine.records.distance_terms import MAX_IMAGES, Column, DistanceTerms, find_bonds, renumbered_pairs
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.topology import symmetric_images, twin_groups

# In Angstrom: they bring the first and each further factor of a product to the size that the networks train best on.
FIRST_GAIN, FURTHER_GAIN = 5.0, 5.0
MAX_PRODUCT_COLUMNS = 128

Product = tuple[int, ...]


def find_symmetry(molecule: Molecule, positions: Floats) -> tuple[list[list[int]], list[list[int]]]:
    """The twins and the images, by the bonds that most of the geometries have."""
    bonds = squareform(find_bonds(molecule, positions).mean(axis=0) > 0.5)
    twins = twin_groups(molecule, bonds)
    images = list(islice(symmetric_images(molecule, bonds, twins), MAX_IMAGES + 1))
    if len(images) > MAX_IMAGES:
        raise InputError(
            f"{molecule.formula} has more than {MAX_IMAGES} symmetric images, each of which costs a pass through the "
            "network: set `descriptor.invariant` to false, or use the descriptor `ani`."
        )
    return twins, images


def _swaps(twins: list[list[int]], n_atoms: int) -> list[list[int]]:
    """As renumberings of the pairs: each swap of a twin with the next."""
    swaps = []
    for group in twins:
        for first, second in pairwise(group):
            order = list(range(n_atoms))
            order[first], order[second] = second, first
            swaps.append(renumbered_pairs(order).tolist())
    return swaps


def _orbit(product: Product, renumberings: list[list[int]]) -> list[Product]:
    """All that the renumberings, applied again and again, make of a product."""
    found, waiting = {product}, [product]
    while waiting:
        current = waiting.pop()
        new = {tuple(sorted(pairs[pair] for pair in current)) for pairs in renumberings} - found
        found |= new
        waiting += new
    return sorted(found)


def _twin_products(twins: list[list[int]], n_atoms: int, centres: Floats) -> list[Product]:
    """What a sum over twins hides is told by products of one twin's distances. The shortest come first."""
    first, second = atom_pairs(n_atoms)
    products: list[Product] = []
    for group in twins:
        if len(group) > 1:
            own = np.flatnonzero((first == group[0]) | (second == group[0])).tolist()
            products += combinations_with_replacement(own, 2)
            products += [(pair,) * 3 for pair in own if len(group) > 2]
    return sorted(products, key=lambda product: -centres[product[0]] * centres[product[-1]])


def distance_terms(molecule: Molecule, positions: Floats, invariant: bool) -> DistanceTerms:
    n_atoms = molecule.n_atoms
    twins, images = find_symmetry(molecule, positions) if invariant else ([], [list(range(n_atoms))])
    swaps, means = _swaps(twins, n_atoms), shape_vectors(positions).mean(axis=0)
    renumberings = [*swaps, *(renumbered_pairs(image).tolist() for image in images)]
    equivalents = [[other for (other,) in _orbit((pair,), renumberings)] for pair in range(len(means))]
    centres = np.array([means[pairs].mean() for pairs in equivalents])
    bonds = find_bonds(molecule, positions)

    def orbits(products: list[Product]) -> Iterator[list[Product]]:
        covered: set[Product] = set()
        for product in products:
            if product not in covered:
                covered.update(orbit := _orbit(product, swaps))
                yield orbit

    sums = [
        *orbits([(pair,) for pair in range(len(means))]),
        *islice(orbits(_twin_products(twins, n_atoms, centres)), MAX_PRODUCT_COLUMNS),
    ]
    return DistanceTerms(
        symbols=molecule.symbols,
        centres=centres.tolist(),
        columns=[
            Column(
                factor=FIRST_GAIN * FURTHER_GAIN ** (len(products[0]) - 1) / np.sqrt(len(products)),
                products=[list(product) for product in products],
            )
            for products in sums
        ],
        images=images,
        bonded=[pair for pair, pairs in enumerate(equivalents) if bonds[:, pairs].any()],
    )
