"""Settings of the reference methods that run on PySCF. Importing this module does not import PySCF."""

import hashlib
import re
from math import comb
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.potentials.base import Potential, Runtime
from aiida_msml.engine.records.frames import EXTRAS
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.reference import ReferenceSettings

MAX_ACTIVE_ORBITALS = 12
PI_CHARACTER = "pi"
# PySCF also takes paths, basis data and formulas where it takes names, so only plain names may reach it.
BASIS_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9+*(),_-]{0,39}")
FUNCTIONAL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9,_-]{0,39}")
ORBITAL_LABEL = re.compile(r"(?:(\d{1,3}) )?([A-Z][a-z]?) (\d[spdf])([xyz2^-]{0,5})")


def _plain_name(name: str, pattern: re.Pattern[str], example: str) -> str:
    if not pattern.fullmatch(name):
        raise ValueError(f"give a name such as {example}, not a path or a formula")
    return name.upper()


class ActiveSpace(Settings):
    electrons: int = Field(2, ge=1, le=2 * MAX_ACTIVE_ORBITALS)
    """Active electrons."""
    orbitals: int = Field(2, ge=1, le=MAX_ACTIVE_ORBITALS)
    """Active orbitals. Without `indices` or `character`, they are chosen near the HOMO-LUMO gap."""
    indices: tuple[Annotated[int, Field(ge=0)], ...] = ()
    """The active orbitals among the Hartree-Fock orbitals of the first geometry, counted from 0."""
    character: tuple[str, ...] = ()
    """For `casscf`: atomic orbitals that the active orbitals resemble at the first geometry, such as `C 2pz`,
    `3 O 2p` (atom 3 only) or `pi` (the p orbitals normal to the bonds of each unsaturated atom)."""

    @field_validator("character", mode="before")
    @classmethod
    def _allow_one_label(cls, labels: Any) -> Any:
        return [labels] if isinstance(labels, str) else labels

    @field_validator("character")
    @classmethod
    def _check_labels(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if not all(label == PI_CHARACTER or ORBITAL_LABEL.fullmatch(label) for label in labels):
            raise ValueError("write each entry like `C 2pz`, `3 O 2p` or `pi`")
        return labels

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.indices and self.character:
            raise InputError("The active space has both `indices` and `character`: remove one of them.")
        if self.indices and not len(self.indices) == len(set(self.indices)) == self.orbitals:
            raise InputError(
                f"The active space has {self.orbitals} orbitals: list as many different ones in "
                "`active_space.indices`, or change `active_space.orbitals`."
            )
        if self.electrons > 2 * self.orbitals:
            raise InputError(
                f"{self.orbitals} active orbitals cannot hold {self.electrons} electrons: lower "
                "`active_space.electrons` or raise `active_space.orbitals`."
            )
        return self

    @property
    def name(self) -> str:
        """Such as `2,2` or `2,2;pi`: another choice of orbitals may give other surfaces."""
        choice = ",".join([*map(str, sorted(self.indices)), *sorted(set(self.character))])
        if len(choice) > 60:
            choice = hashlib.sha256(choice.encode()).hexdigest()[:12]
        return f"{self.electrons},{self.orbitals}" + (f";{choice}" if choice else "")

    def count_states(self, multiplicity: int) -> int:
        """The number of spin-adapted functions, by Weyl's formula."""
        pairs, size = (self.electrons - multiplicity + 1) // 2, self.orbitals + 1
        return 0 if pairs < 0 else multiplicity * comb(size, pairs) * comb(size, pairs + multiplicity) // size


class QuantumChemistrySettings(ReferenceSettings):
    basis: str = "6-31G"
    """The name of an all-electron basis set in PySCF's library. Its functions are spherical."""

    @field_validator("basis")
    @classmethod
    def _check_basis(cls, basis: str) -> str:
        return _plain_name(basis, BASIS_NAME, "6-31G* or cc-pVDZ")

    def check(self, molecule: Molecule) -> None:
        molecule.check_electrons()

    def check_thoroughly(self, molecule: Molecule) -> None:
        self.build(molecule, Runtime()).close()


class CasscfSettings(QuantumChemistrySettings):
    """CASSCF, averaged with equal weights over all states."""

    carries_orbitals = True
    offers = frozenset(EXTRAS)

    method: Literal["casscf"] = "casscf"
    """State-averaged CASSCF."""
    active_space: ActiveSpace = ActiveSpace()
    """The active space. It is chosen at the first geometry, and carried from there to all others."""

    @property
    def level(self) -> str:
        average = f"SA{self.states}-" if self.states > 1 else ""
        return f"{average}CASSCF({self.active_space.name})/{self.basis}"

    def check(self, molecule: Molecule) -> None:
        super().check(molecule)
        space = self.active_space
        inactive = molecule.n_electrons - space.electrons
        if inactive < 0 or inactive % 2:
            raise InputError(
                f"{molecule.formula} with charge {molecule.charge} has {molecule.n_electrons} electrons: set "
                f"`active_space.electrons` to an {'odd' if molecule.n_electrons % 2 else 'even'} number no "
                "larger than that, or change the charge."
            )
        unpaired = molecule.multiplicity - 1
        paired = (molecule.n_electrons - unpaired) // 2
        held = sum((index < paired) + (index < paired + unpaired) for index in space.indices)
        if space.indices and held != space.electrons:
            raise InputError(
                f"The orbitals in `active_space.indices` hold {held} electrons, not {space.electrons}: choose others "
                f"(the highest occupied one is {paired + unpaired - 1}), or change `active_space.electrons`."
            )
        available = space.count_states(molecule.multiplicity)
        if available < self.states:
            raise InputError(
                f"{space.electrons} electrons in {space.orbitals} orbitals form {available} states of "
                f"multiplicity {molecule.multiplicity}, not {self.states}: enlarge `active_space`"
                + (" or lower `states`." if available else ".")
            )

    def build(self, molecule: Molecule, runtime: Runtime) -> Potential:
        from aiida_msml.engine.potentials.quantum_chemistry.casscf import Casscf
        from aiida_msml.engine.potentials.quantum_chemistry.potential import QuantumChemistryPotential

        self.check(molecule)
        return QuantumChemistryPotential(Casscf(molecule, self), self, runtime)


class SingleExcitationSettings(QuantumChemistrySettings):
    single_reference: ClassVar[bool] = True
    offers = frozenset({"oscillator_strengths"})

    def check(self, molecule: Molecule) -> None:
        super().check(molecule)
        if molecule.multiplicity != 1:
            raise InputError(
                f"{self.method.upper()} gives states of one spin only for singlets: set `method` to casscf "
                f"for multiplicity {molecule.multiplicity}."
            )

    def _build(self, molecule: Molecule, runtime: Runtime, functional: str | None) -> Potential:
        from aiida_msml.engine.potentials.quantum_chemistry.potential import QuantumChemistryPotential
        from aiida_msml.engine.potentials.quantum_chemistry.single_excitations import SingleExcitations

        self.check(molecule)
        method = SingleExcitations(molecule, self.basis, self.states, functional)
        return QuantumChemistryPotential(method, self, runtime)


class CisSettings(SingleExcitationSettings):
    """Single excitations from restricted Hartree-Fock."""

    method: Literal["cis"] = "cis"
    """Configuration interaction singles."""

    @property
    def level(self) -> str:
        return f"CIS/{self.basis}"

    def build(self, molecule: Molecule, runtime: Runtime) -> Potential:
        return self._build(molecule, runtime, None)


class TdaSettings(SingleExcitationSettings):
    """Single excitations from restricted Kohn-Sham."""

    method: Literal["tda"] = "tda"
    """Time-dependent density-functional theory in the Tamm-Dancoff approximation."""
    functional: str = "PBE0"
    """The name of an exchange-correlation functional in PySCF, without a dispersion correction."""

    @field_validator("functional")
    @classmethod
    def _check_functional(cls, functional: str) -> str:
        return _plain_name(functional, FUNCTIONAL_NAME, "PBE0 or CAM-B3LYP")

    @property
    def level(self) -> str:
        return f"TDA-{self.functional}/{self.basis}"

    def build(self, molecule: Molecule, runtime: Runtime) -> Potential:
        return self._build(molecule, runtime, self.functional)
