"""Several models of one molecule, whose disagreement measures the uncertainty."""

from collections.abc import Iterable, Sequence

from aiida_msml.engine.arrays import Array
from aiida_msml.engine.phases import aligned, pairs_among
from aiida_msml.engine.potentials.base import Potential, Prediction
from aiida_msml.engine.records.frames import Extra


class Committee(Potential):
    """Predicts what its first member does, with the sample standard deviations over all members.

    The others must have at least the first one's states. Couplings are on offer only if every member has them.
    """

    def __init__(self, first: Potential, others: Sequence[Potential]) -> None:
        self._first, self._others = first, others
        self.n_states, self.backend = first.n_states, first.backend
        self._pairs = [self.backend.put(pairs_among(self.n_states, other.n_states)) for other in others]
        all_couple = all("couplings" in other.offers for other in others)
        self.offers = first.offers if all_couple else first.offers - {"couplings"}

    def include(self, extras: Iterable[Extra]) -> None:
        super().include(extras)
        self._first.include(self.extras)
        for other in self._others:
            other.include(self.extras & {"couplings"})

    def evaluate(self, positions: Array, gradient_states: Array) -> Prediction:
        found = self._first.evaluate(positions, gradient_states)
        others = [other.evaluate(positions, gradient_states) for other in self._others]
        energies = [other.energies[:, : self.n_states] for other in others]
        found.auxiliary_energies = sum(energies) / len(energies)
        found.energy_spread = spread([found.energies, *energies])
        found.gradient_spread = spread([each.gradients for each in (found, *others)])
        if found.couplings is not None:
            couplings: list[Array] = [other.couplings for other in others]
            alike = [
                aligned(values[:, pairs], found.couplings, self.backend)
                for values, pairs in zip(couplings, self._pairs, strict=True)
            ]
            found.coupling_spread = spread([found.couplings, *alike])
        return found


def spread(members: Sequence[Array]) -> Array:
    """The sample standard deviation. It is written out, because `std` takes longer than a small network."""
    first, *others = members
    mean = sum(others, first) / len(members)
    return (sum(((other - mean) ** 2 for other in others), (first - mean) ** 2) / len(others)) ** 0.5
