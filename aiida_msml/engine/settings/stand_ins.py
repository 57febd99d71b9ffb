"""Cheap reference methods, for trying out and benchmarking the loop."""

from pydantic import Field

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.base import Potential, Runtime
from aiida_msml.engine.potentials.morse import MorsePotential
from aiida_msml.engine.records.frames import EXTRAS
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.reference import ReferenceSettings


class ModelReferenceSettings(ReferenceSettings):
    """A trained model stands in for quantum chemistry."""

    offers = frozenset(EXTRAS)  # `ModelCard.check_extras` says which one model has

    method: str = "model"
    """The name of the method."""
    model: str = Field(coerce_numbers_to_str=True)
    """The model's pk, UUID or label."""

    @property
    def level(self) -> str:
        """A model that is not named only predicts: its results are no labels, also once they are exported."""
        return f"model {self.model}".strip()

    def build(self, molecule: Molecule, runtime: Runtime) -> Potential:
        from aiida_msml.engine.potentials.learned import load_potential

        if runtime.model is None:
            raise InputError("The reference method `model` needs a model: give the job its `model` input.")
        return load_potential(runtime.model, molecule, runtime)


class MorseSettings(ReferenceSettings):
    """Coupled Morse surfaces between all pairs of atoms: a toy for two to four atoms."""

    offers = MorsePotential.offers

    method: str = "morse"
    """The name of the method."""
    coupling: float = Field(0.1, gt=0)
    """Coupling between neighbouring diabatic states in eV: half the gap where they cross."""

    @property
    def level(self) -> str:
        return f"Morse({self.states} states, coupling {self.coupling} eV)"

    def build(self, molecule: Molecule, runtime: Runtime) -> Potential:
        return MorsePotential(molecule, self.states, self.coupling)
