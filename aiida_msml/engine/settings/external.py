"""Settings of the reference methods that are other programs."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.openmolcas_input import Template, fill
from aiida_msml.engine.formats.openmolcas_orbitals import Orbitals, read_orbitals
from aiida_msml.engine.potentials.base import Potential, Runtime
from aiida_msml.engine.records.frames import EXTRAS, Extra, Frames
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.quantum_chemistry import BASIS_NAME, ActiveSpace, CasscfSettings
from aiida_msml.engine.settings.reference import ReferenceSettings

if TYPE_CHECKING:
    from aiida_msml.engine.external.batch import Batch

MAX_FILE_BYTES = 2**26
TEMPLATE_FOLDER = Path(__file__).parents[1] / "external" / "templates"
TEMPLATES = {"sa-casscf": "CASSCF", "xms-caspt2": "XMS-CASPT2"}
COMMAND_INPUT, COMMAND_OUTPUT = "input.extxyz", "output.extxyz"

Files = Mapping[str, bytes]  # by the keys of `paths`


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it must be one line of text")
    return text


Line = Annotated[str, Field(coerce_numbers_to_str=True, max_length=4096), AfterValidator(_one_line)]


class ExternalSettings(ReferenceSettings):
    """The program is the code of the labelling stage, and gets batches of geometries."""

    offers: ClassVar[frozenset[Extra]] = frozenset(EXTRAS)

    @abstractmethod
    def paths(self, folder: Path) -> dict[str, Path]:
        """The files that the settings name, relative to `folder`."""

    @abstractmethod
    def batch(
        self, files: Files, geometries: Sequence[Frames], guides: Sequence[Frames], ground_state_only: bool
    ) -> Batch: ...

    def with_files(self, files: Files) -> Self:
        """Check the files, and give the settings to store."""
        return self

    def check_with_files(self, molecule: Molecule, files: Files) -> None:
        self.check_thoroughly(molecule)

    def check_thoroughly(self, molecule: Molecule) -> None:
        molecule.check_electrons()

    def check(self, molecule: Molecule) -> None:
        """The engine's own jobs ask this, and none of them can run another program."""
        raise self._not_in_engine()

    def build(self, molecule: Molecule, runtime: Runtime) -> Potential:
        raise self._not_in_engine()

    def _not_in_engine(self) -> InputError:
        return InputError(
            f"The method `{self.method}` serves only `msml label` and studies: choose a built-in one or a model here."
        )


class CommandSettings(ExternalSettings):
    """Any program that reads and writes extended XYZ."""

    method: Literal["command"] = "command"
    """Your own command."""
    level_of_theory: Annotated[Line, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    """What the command computes, such as `MR-CISD(6,6)/6-31G*`. Labels with equal levels are trained on together."""
    multireference: bool
    """Whether it describes S1/S0 intersections. If not, as for TDDFT or ADC(2), trajectories stop near them."""
    arguments: tuple[Line, ...] = ()
    """Arguments for the code, before the names of its input and output. No shell reads them."""
    files: tuple[Line, ...] = Field((), max_length=100)
    """Files to store, and to copy into the folder of each call, such as a script and its templates."""
    frames_per_call: int = Field(1, ge=1, le=10_000)
    """Geometries in one call. Raise it for a fast method that is slow to start."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [*(Path(file).name for file in self.files), COMMAND_INPUT, COMMAND_OUTPUT, "log", "status"]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"A call's folder has another file named {twice[0]}: rename the one in `files`.")
        return self

    @property
    def level(self) -> str:
        return self.level_of_theory

    @property
    def single_reference(self) -> bool:  # type: ignore[override]
        return not self.multireference

    def paths(self, folder: Path) -> dict[str, Path]:
        return {f"file_{index:03}": folder / Path(name).expanduser() for index, name in enumerate(self.files)}

    def batch(
        self, files: Files, geometries: Sequence[Frames], guides: Sequence[Frames], ground_state_only: bool
    ) -> Batch:
        from aiida_msml.engine.external.command import CommandBatch

        return CommandBatch(self, geometries, ground_state_only)


class OpenMolcasSettings(ExternalSettings):
    """CASSCF, RASSCF or multi-state CASPT2 in OpenMolcas."""

    method: Literal["openmolcas"] = "openmolcas"
    """OpenMolcas."""
    template: Line = "sa-casscf"
    """`sa-casscf`, `xms-caspt2`, or your own input file."""
    basis: Annotated[str, StringConstraints(pattern=f"^{BASIS_NAME.pattern}$", to_upper=True)] = "6-31G"
    """The name of a basis set in OpenMolcas's library. Its functions are spherical."""
    active_space: ActiveSpace = ActiveSpace()
    """The active space, without `character`. By default its orbitals are those next to the HOMO-LUMO gap."""
    orbitals: Line | None = None
    """A RasOrb or ScfOrb file without symmetry, for the first geometry as it is oriented. Default: Hartree-Fock."""
    fingerprint: str | None = None
    """Leave this out. It is set from the template and the orbitals, and ends the name of the level."""

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.active_space.character or (self.active_space.indices and self.orbitals):
            raise InputError("Choose OpenMolcas's active orbitals by either `active_space.indices` or `orbitals`.")
        return self

    @property
    def level(self) -> str:
        method = TEMPLATES.get(self.template.lower())
        known = f"SA{self.states}-{method}({self.active_space.name})/{self.basis} " if method else ""
        return f"{known}OpenMolcas {self.fingerprint or ''}".strip()

    def paths(self, folder: Path) -> dict[str, Path]:
        paths = {
            key: folder / Path(name).expanduser() for key in ("template", "orbitals") if (name := getattr(self, key))
        }
        if self.template.lower() in TEMPLATES:
            paths["template"] = TEMPLATE_FOLDER / f"{self.template.lower()}.input"
        return paths

    def read_files(self, files: Files) -> tuple[Template, Orbitals | None]:
        texts = {key: TextIOWrapper(BytesIO(content), "utf-8-sig", "replace").read() for key, content in files.items()}
        orbitals = read_orbitals(texts["orbitals"], self.orbitals) if self.orbitals else None
        return Template(texts.get("template", ""), f"The template {self.template}"), orbitals

    def with_files(self, files: Files) -> Self:
        template, orbitals = self.read_files(files)
        for name, needs in (("basis", {"atoms"}), ("active_space", {"electrons", "orbitals", "inactive"})):
            if getattr(self, name) != type(self).model_fields[name].default and not needs <= template.placeholders:
                wanted = ", ".join(f"{{{placeholder}}}" for placeholder in sorted(needs))
                raise InputError(f"The template {self.template} takes `{name}` only through {wanted}: remove one.")
        if "couplings" in self.extras and not template.has_analytic_gradients:
            raise InputError("CASPT2 with numerical gradients gives no `couplings`: remove that from `extras`.")
        # Another choice of active orbitals may give other surfaces, as another template does.
        text = fill(template.text(), {**self._own_values(), "atoms": self.basis}).lower().replace("=", " ")
        digest = hashlib.sha256(repr((text.split(), sorted(self.active_space.indices))).encode())
        digest.update(orbitals.coefficients.astype("<f8").tobytes() if orbitals else b"")
        return self.model_copy(update={"fingerprint": digest.hexdigest()[:10]})

    def check_with_files(self, molecule: Molecule, files: Files) -> None:
        super().check_with_files(molecule, files)
        template, orbitals = self.read_files(files)
        if {"electrons", "orbitals"} <= template.placeholders:
            CasscfSettings(states=self.states, active_space=self.active_space).check(molecule)
            if orbitals and orbitals.active and orbitals.active != (wanted := self._window(molecule)):
                raise InputError(
                    f"{self.orbitals} marks {orbitals.active.start} inactive and {len(orbitals.active)} active "
                    f"orbitals, but `active_space` gives {wanted.start} and {len(wanted)}: make them agree."
                )

    def values(self, molecule: Molecule) -> dict[str, Any]:
        """Of the placeholders that do not depend on the geometry."""
        electrons = {"charge": molecule.charge, "multiplicity": molecule.multiplicity}
        return {**self._own_values(), **electrons, "inactive": self._window(molecule).start}

    def swaps(self, molecule: Molecule) -> list[tuple[int, int]]:
        """The pairs of orbitals that change places to make those of `indices` active."""
        window = set(self._window(molecule))
        chosen = set(self.active_space.indices) or window
        return list(zip(sorted(chosen - window), sorted(window - chosen), strict=True))

    def _own_values(self) -> dict[str, Any]:
        return {"states": self.states, "electrons": self.active_space.electrons, "orbitals": self.active_space.orbitals}

    def _window(self, molecule: Molecule) -> range:
        inactive = (molecule.n_electrons - self.active_space.electrons) // 2
        return range(inactive, inactive + self.active_space.orbitals)

    def batch(
        self, files: Files, geometries: Sequence[Frames], guides: Sequence[Frames], ground_state_only: bool
    ) -> Batch:
        from aiida_msml.engine.external.openmolcas import OpenMolcasBatch

        return OpenMolcasBatch(self, files, geometries, guides, ground_state_only)
