"""The coordinates among which decay modes are sought, with equivalent ones folded together."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise
from math import lcm

import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import squareform

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.geometry import atom_pairs, measure, pair_distances
from aiida_msml.engine.records.decay import Kind, Motion, Statistic
from aiida_msml.engine.records.molecule import BONDED_FRACTION, Chain, Molecule
from aiida_msml.engine.topology import atom_kinds, bonded_chains, smallest_ring

ACCEPTORS = (7, 8, 9, 16, 17)
HYDROGEN_BOND = 2.5  # Angstrom from the hydrogen to the acceptor
CONTACT_MARGIN = 0.8  # Angstrom beyond a bond's length
RARE = 0.01  # atoms come as near as they do in this share of the frames
RING_SIZES = range(4, 9)
NOUNS: dict[Kind, str] = {"coulomb": "Coulomb term", "bond": "stretch", "puckering": "ring puckering"}
STATISTICS: dict[Statistic, np.ufunc] = {"mean": np.add, "largest": np.maximum, "smallest": np.minimum}


class Motions:
    """Makes the coordinates of a molecule with these bonds."""

    def __init__(self, molecule: Molecule, bonds: Iterable[Sequence[int]], fold: bool) -> None:
        self.molecule = molecule
        self._bonded = np.zeros((molecule.n_atoms, molecule.n_atoms), bool)
        for first, second in bonds:
            self._bonded[first, second] = self._bonded[second, first] = True
        self._around = [np.flatnonzero(row).tolist() for row in self._bonded]
        self._steps = shortest_path(self._bonded, unweighted=True).astype(int)
        kinds = atom_kinds(molecule, self._bonded) if fold else range(molecule.n_atoms)
        self._classes = np.unique(kinds, return_inverse=True)[1].tolist()
        self._pairs = [(a, b) for a, b in np.transpose(atom_pairs(molecule.n_atoms)).tolist()]

    def equivalent_pairs(self) -> list[list[Chain]]:
        return self._orbits("coulomb", self._pairs)

    def coulomb_terms(self, pairs: Iterable[Sequence[int]]) -> list[Motion]:
        return self._folded("coulomb", map(tuple, pairs))

    def internal(self, positions: Floats, hotspots: Iterable[Sequence[int]] = ()) -> list[Motion]:
        """All that follow the bonds, those of contacts in these frames, and more that join each hotspot's atoms."""
        bonds, angles, torsions = bonded_chains(self._bonded)
        nearest = squareform(np.quantile(pair_distances(positions[:1000]), RARE, axis=0))
        lengths = squareform(self.molecule.bond_lengths)
        bonding = nearest < BONDED_FRACTION * lengths
        chains: dict[Kind, list[Chain]] = {
            "bond": bonds,
            "distance": [pair for pair in self._pairs if bonding[pair] and not self._bonded[pair]],
            "angle": angles,
            "torsion": torsions,
            "pyramidalisation": [(apex, *atoms) for apex, atoms in enumerate(self._around) if len(atoms) == 3],
            "proton transfer": [*self._transfers(nearest, bonding)],
            "puckering": self._rings(bonds),
        }
        chains["distance"] += [chain[1:] for chain in chains["proton transfer"]]
        for first, last in hotspots:
            # Any other distance would only repeat the Coulomb term, and crowd out the motion that changes it.
            if self._steps[first, last] > 2 and nearest[first, last] < lengths[first, last] + CONTACT_MARGIN:
                chains["distance"].append((first, last))
            for chain in self._joining(first, last):
                chains["angle" if len(chain) == 3 else "torsion"].append(chain)
        # A contact of one atom stands for those of its equivalents too, or their statistic would tell them apart.
        touching = {self._key("distance", pair) for pair in chains["distance"]}
        chains["distance"] = [pair for pair in self._pairs if self._key("distance", pair) in touching]
        return [motion for kind, found in chains.items() for motion in self._folded(kind, found)]

    def _transfers(self, nearest: Floats, bonding: Floats) -> Iterator[Chain]:
        numbers = self.molecule.numbers
        possible = [
            (donor, proton, acceptor)
            for proton in (atom for atom, number in enumerate(numbers) if number == 1)
            for donor in self._around[proton]
            for acceptor, number in enumerate(numbers)
            if number > 1 and acceptor != donor
        ]

        def is_seen(donor: int, proton: int, acceptor: int) -> bool:
            polar = numbers[donor] in ACCEPTORS and numbers[acceptor] in ACCEPTORS and not self._bonded[donor, acceptor]
            return bool(bonding[proton, acceptor] or (polar and nearest[proton, acceptor] < HYDROGEN_BOND))

        seen = {self._key("proton transfer", chain) for chain in possible if is_seen(*chain)}
        return (chain for chain in possible if self._key("proton transfer", chain) in seen)

    def _rings(self, bonds: Iterable[Chain]) -> list[Chain]:
        """The smallest through each bond."""
        rings = (smallest_ring(self._bonded, first, last) for first, last in bonds)
        distinct = {frozenset(ring): ring for ring in reversed([*rings]) if len(ring) in RING_SIZES}
        return sorted(distinct.values())

    def _joining(self, first: int, last: int) -> Iterator[Chain]:
        """The angles and torsions between two distant atoms, about the middle of the ways between them."""
        out, back, length = self._steps[first], self._steps[last], self._steps[first, last]
        if length > 3:
            for atom in np.flatnonzero(out + back == length).tolist():
                if abs(out[atom] - back[atom]) <= 1:
                    yield first, atom, last
                for other in self._around[atom]:
                    if out[atom] + 1 + back[other] == length and abs(out[atom] - back[other]) <= 1:
                        yield first, atom, other, last

    def _key(self, kind: Kind, chain: Chain) -> Chain:
        """Equal for equivalent chains."""
        if kind in ("pyramidalisation", "puckering"):
            return tuple(sorted(self._classes[atom] for atom in (chain[:1] if kind != "puckering" else chain)))
        return min(
            (*(self._classes[atom] for atom in way), *(self._steps[pair] for pair in combinations(way, 2)))
            for way in ((chain,) if kind == "proton transfer" else (chain, chain[::-1]))
        )

    def _orbits(self, kind: Kind, chains: Iterable[Chain]) -> list[list[Chain]]:
        orbits: dict[Chain, list[Chain]] = {}
        for chain in chains:
            members = orbits.setdefault(self._key(kind, chain), [])
            if chain not in members and chain[::-1] not in members:
                members.append(chain)
        return list(orbits.values())

    def _folded(self, kind: Kind, chains: Iterable[Chain]) -> list[Motion]:
        motions = []
        for members in self._orbits(kind, chains):
            count, order = len(members), 1
            if kind == "torsion":
                count, ways = len(_axes(members)), [*members, *(chain[::-1] for chain in members)]
                order = lcm(*(sum(way[ends] == members[0][ends] for way in ways) for ends in (slice(3), slice(1, 4))))
            named = members[0][:1] if kind == "pyramidalisation" else members[0]
            name = f"{self.molecule.chain_name(named)} {NOUNS.get(kind, kind)}"
            if kind in ("angle", "torsion") and not all(self._bonded[pair] for pair in pairwise(named)):
                name = name.replace(" ", " long-range ")
            for statistic in STATISTICS if count > 1 else [None]:
                motions.append(
                    Motion(
                        name=f"{name} ({statistic} of {count})" if statistic else name,
                        kind=kind,
                        members=[list(chain) for chain in members],
                        statistic=statistic,
                        order=order,
                    )
                )
        return motions


def _axes(members: Iterable[Sequence[int]]) -> list[list[int]]:
    """The indices of the dihedrals about each bond."""
    axes: dict[frozenset[int], list[int]] = {}
    for index, chain in enumerate(members):
        axes.setdefault(frozenset(chain[1:3]), []).append(index)
    return list(axes.values())


def coulomb_matrix(molecule: Molecule, positions: Floats) -> Floats:
    """(frames, pairs): Z_i Z_j / r_ij. The diagonal, 0.5 Z^2.4, is the same in every frame, and tells nothing."""
    charges = np.array(molecule.numbers, positions.dtype)[np.array(atom_pairs(molecule.n_atoms))]
    return np.asarray(charges.prod(axis=0) / pair_distances(positions))


def _member_values(motion: Motion, molecule: Molecule, positions: Floats) -> Floats:
    """(frames, members), or for a torsion (frames, axes)."""
    atoms = positions[:, motion.members].astype(float)
    match motion.kind:
        case "coulomb":
            return np.asarray(np.array(molecule.numbers)[motion.members].prod(axis=1) / measure(atoms))
        case "angle":
            return np.degrees(measure(atoms))
        case "torsion":
            # Equivalent ends lie a whole period apart, so their phases add up however the atoms are numbered.
            phases = np.exp(1j * motion.order * measure(atoms))
            twists = np.transpose([np.angle(phases[:, axis].sum(axis=1)) for axis in _axes(motion.members)])
            return np.degrees(abs(twists) if motion.statistic else twists) / motion.order
        case "pyramidalisation":  # the angle that all three bonds make with one plane: 19.5 degrees in ammonium
            tips = atoms[:, :, 1:] - atoms[:, :, :1]
            tips /= np.linalg.norm(tips, axis=-1, keepdims=True)
            normal = np.cross(tips[:, :, 1] - tips[:, :, 0], tips[:, :, 2] - tips[:, :, 0])
            height = abs((normal * tips[:, :, 0]).sum(-1)) / np.linalg.norm(normal, axis=-1)
            return np.degrees(np.arcsin(height.clip(max=1)))
        case "proton transfer":  # negative while the donor holds it
            return measure(atoms[:, :, :2]) - measure(atoms[:, :, 1:])
        case "puckering":  # the total amplitude of Cremer and Pople (1975)
            atoms -= atoms.mean(axis=2, keepdims=True)
            phases = 2 * np.pi * np.arange(atoms.shape[2]) / atoms.shape[2]
            normal = np.cross(np.sin(phases) @ atoms, np.cos(phases) @ atoms)
            heights = (atoms * normal[:, :, None]).sum(-1) / np.linalg.norm(normal, axis=-1, keepdims=True)
            return np.asarray(np.linalg.norm(heights, axis=-1))
    return measure(atoms)


def motion_values(motions: Sequence[Motion], molecule: Molecule, positions: Floats) -> Floats:
    """(motions, frames), each in its unit."""
    values = np.empty((len(motions), len(positions)))
    for row, motion in zip(values, motions, strict=True):
        members = _member_values(motion, molecule, positions)
        row[:] = STATISTICS[motion.statistic or "mean"].reduce(members, axis=1)
        row /= members.shape[1] if motion.statistic == "mean" else 1
    return values
