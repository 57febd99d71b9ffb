"""A model file as an ASE calculator. This needs no AiiDA profile, and never imports AiiDA."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator, all_changes
from ase.outputs import Properties, all_outputs

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.base import Potential, Runtime
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.records.frames import EXTRAS
from aiida_msml.engine.records.model import read_card
from aiida_msml.engine.records.molecule import Molecule


class ModelCalculator(Calculator):
    """`energy` and `forces` are those of `state`, which `set(state=...)` changes.

    The other properties are `state_energies` (states,) and `state_forces` (states, atoms, 3) and, if the model has
    learned them, `couplings` (pairs, atoms, 3) and `oscillator_strengths` (pairs,). Pairs are 0-1, 0-2, ..., 1-2, ...,
    and couplings are gap times derivative coupling in eV/Angstrom.
    """

    default_parameters: ClassVar = {"state": 0}  # type: ignore[misc]
    discard_results_on_any_change = True

    def __init__(self, model: str | PathLike[str], state: int = 0, device: str = "cpu") -> None:
        self.path, self.device = Path(model).absolute(), device
        self.card = read_card(self.path)
        self.implemented_properties = ["energy", "free_energy", "forces", "state_energies", "state_forces"]
        self.implemented_properties += self.card.extras
        self._loaded: tuple[tuple[int, ...], Potential] | None = None
        super().__init__(state=state)

    def set(self, **parameters: Any) -> Any:
        if unknown := parameters.keys() - {"state"}:
            raise InputError(f"A model has no parameter `{min(unknown)}`: set only `state`.")
        if parameters.get("state", 0) not in range(self.card.states):
            raise InputError(f"The model has no state {parameters['state']}: choose 0 to {self.card.states - 1}.")
        return super().set(**parameters)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        potential, state = self._potential_for(self.atoms), int(self.parameters["state"])
        if state >= potential.n_states:
            raise InputError(f"The model has {potential.n_states} states of this molecule: choose a lower `state`.")
        states = range(potential.n_states) if "state_forces" in properties else [state]
        found = potential.evaluate_states(self.atoms.positions[None], states)
        energies, forces = np.array(found.energies[0]), -found.gradients[0]
        self.results = {
            "energy": float(energies[state]),
            "free_energy": float(energies[state]),
            "forces": forces[states.index(state)],
            "state_energies": energies,
            **({"state_forces": forces} if "state_forces" in properties else {}),
            **{name: np.array(values[0]) for name in EXTRAS if (values := getattr(found, name)) is not None},
        }

    def export_properties(self) -> Properties:
        """For `Atoms.get_properties`, which refuses any name that ASE does not know."""
        return Properties({name: value for name, value in self.results.items() if name in all_outputs})

    def _potential_for(self, atoms: Any) -> Potential:
        if atoms.pbc.any():
            raise InputError("The atoms are periodic, but a model describes an isolated molecule: set `pbc` to false.")
        numbers = tuple(atoms.numbers.tolist())
        if self._loaded is None or self._loaded[0] != numbers:
            # The descriptor does not see the charge, so the molecule has the one that it was learned with.
            known = self.card.system_for(molecule := Molecule(numbers))
            molecule = Molecule(numbers, known.charge, known.multiplicity) if known else molecule
            self.card.check_bonds(molecule, atoms.positions)
            potential = load_potential(self.path, molecule, Runtime(device=self.device))
            potential.include(potential.offers)
            self._loaded = numbers, potential
        return self._loaded[1]
