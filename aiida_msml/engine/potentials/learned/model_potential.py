"""A learned model as a potential, on whichever device runs its networks."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aiida_msml.engine.arrays import Array, Ints
from aiida_msml.engine.phases import pairs_among
from aiida_msml.engine.potentials.base import Potential, Prediction
from aiida_msml.engine.potentials.learned.extras import blended_couplings, couplings_from, strengths_from
from aiida_msml.engine.records.frames import Extra
from aiida_msml.engine.records.model import Model, Quantity
from aiida_msml.engine.records.molecule import Molecule

# positions, wanted (batch, k) -> outputs (models, batch, outputs), the first model's gradients (batch, k, atoms, 3)
type Evaluator = Callable[[Array, Array], tuple[Array, Array]]
# Bounds the memory of the virtual potentials' whole gradients, of which only a part is kept.
MAX_GRADIENT_VECTORS = 1 << 17


@dataclass(frozen=True)
class Request:
    """What an evaluator is to give: a quantity's first `outputs` outputs, plus an offset for each model."""

    quantity: Quantity
    outputs: int
    offsets: list[float]
    between_states: bool = False  # a diabatic network's <i|grad H|j> for the pairs i < j, in place of its gradients

    @property
    def elements(self) -> Ints:
        """(gradients on offer, 2): the two states of each."""
        own = (np.arange(self.outputs),) * 2
        return np.column_stack(np.triu_indices(self.outputs, 1) if self.between_states else own)


class ModelPotential(Potential):
    """An extra's networks are not even prepared until it is included."""

    def __init__(self, model: Model, molecule: Molecule, auxiliary: Model | None = None) -> None:
        self._model, self._molecule = model, molecule
        self.n_states = model.card.states_for(molecule)
        self.offers = frozenset(model.card.extras)
        self._own_pairs = self.backend.put(pairs_among(self.n_states, model.card.states))
        models = [model] if auxiliary is None else [model, auxiliary]
        # Inverse-distance terms follow from the first training set, so two models need not have the same.
        groups = [models] if models[-1].card.distances == model.card.distances else [[model], [models[-1]]]
        self._energies, *self._apart = (
            self._evaluator(group, Request("energies", self.n_states, [m.card.offset_for(molecule) for m in group]))
            for group in groups
        )
        self._prepared: dict[Extra, Evaluator] = {}

    @abstractmethod
    def _evaluator(self, models: Sequence[Model], request: Request) -> Evaluator:
        """For one or two models that share a descriptor."""

    def evaluate(self, positions: Array, gradient_states: Array) -> Prediction:
        energies, gradients = self._energies(positions, gradient_states)
        found = Prediction(energies[0], gradients, energies[1] if len(energies) > 1 else None)
        for evaluator in self._apart:
            found.auxiliary_energies = evaluator(positions, gradient_states[:, :0])[0][0]
        if "couplings" in self.extras:
            found.couplings = self._couplings(positions)[:, self._own_pairs]
            if self._model.card.matrix_size() and self.n_states > 1:
                found.couplings = self._with_eigenvectors(found.couplings, positions)
        if "oscillator_strengths" in self.extras:
            outputs, _ = self._extra("oscillator_strengths")(positions, gradient_states[:, :0])
            with np.errstate(invalid="ignore"):  # a failed geometry is NaN
                found.oscillator_strengths = strengths_from(outputs[0], self.backend.xp)[:, self._own_pairs]
        return found

    def _extra(self, name: Extra) -> Evaluator:
        if name not in self._prepared:
            request = Request(name, self._model.card.outputs_for(name), [0.0])
            self._prepared[name] = self._evaluator([self._model], request)
        return self._prepared[name]

    @cached_property
    def _between_states(self) -> Evaluator:
        return self._evaluator([self._model], Request("energies", self.n_states, [0.0], between_states=True))

    def _with_eigenvectors(self, learned: Array, positions: Array) -> Array:
        wanted = self.backend.put(np.arange(learned.shape[1])[None].repeat(len(positions), axis=0))
        energies, own = self._between_states(positions, wanted)
        return blended_couplings(learned, own, energies[0], self.backend)

    def _couplings(self, positions: Array) -> Array:
        outputs, pairs = self._model.card.outputs_for("couplings"), len(self._own_pairs)
        size = max(MAX_GRADIENT_VECTORS // (outputs * self._molecule.n_atoms), 1)
        couplings = self.backend.put(np.empty((len(positions), pairs, *positions.shape[1:])))
        for start in range(0, len(positions), size):
            chunk = positions[start : start + size]
            wanted = self.backend.put(np.arange(outputs)[None].repeat(len(chunk), axis=0))
            couplings[start : start + size] = couplings_from(self._extra("couplings")(chunk, wanted)[1], pairs)
        return couplings
