"""Labels from OpenMolcas, kept on one CASSCF solution by starting each from a neighbour's orbitals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.external.batch import MOLDEN_FILE, Answer, Batch, Call, without_labels
from aiida_msml.engine.external.starts import Guides, active_overlap, completed, pack_orbitals
from aiida_msml.engine.formats.openmolcas_input import fill, geometry_values
from aiida_msml.engine.formats.openmolcas_log import Log
from aiida_msml.engine.formats.openmolcas_orbitals import Orbitals, read_orbitals, write_orbitals
from aiida_msml.engine.potentials.continuity import (
    MIN_FIRST_OVERLAP,
    MIN_OVERLAP,
    check_active_overlap,
    electronic_system,
)
from aiida_msml.engine.potentials.failures import CRASHED, LabelError
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.external import OpenMolcasSettings

INPUT, GIVEN = "point.input", "given"
INPUT_ERRORS, MEMORY_ERROR = range(112, 128), 139  # exit statuses
MIN_WEIGHT_RATIO = 0.7  # of a state's CASPT2 reference weight to the largest


class OpenMolcasBatch(Batch):
    # Debian's driver starts the first python3 on the PATH, and crashes unless that is Debian's own.
    environment = """\
[[ ${command[0]} == /* ]] && PATH=${command[0]%/*}:$PATH
export Project=point WorkDir=$PWD/work MOLCAS_OUTPUT=WORKDIR MOLCAS_PRINT=NORMAL MOLCAS_TRAP=ON MOLCAS_COLOR=NO
export MOLCAS_NPROCS=1 MOLCAS_THREADS=$MSML_THREADS
((MSML_MEMORY_MB)) && export MOLCAS_MEM=$((MSML_MEMORY_MB * 3 / 4))
"""
    reference: OpenMolcasSettings

    def __init__(
        self,
        reference: OpenMolcasSettings,
        files: Mapping[str, bytes],
        geometries: Sequence[Frames],
        guides: Sequence[Frames] = (),
        ground_state_only: bool = False,
    ) -> None:
        super().__init__(reference, ground_state_only)
        self.arguments = [INPUT]
        self._template, given = reference.read_files(files)
        self._starts: dict[str, Floats] = {} if given is None else {GIVEN: given.coefficients}
        self._turns: list[Floats] = []
        self._solved: dict[int, Floats] = {}  # the occupied orbitals of the calls that have been read
        # They are stored for the user to look at: the first without guides, and those of a minimum.
        self._wants_molden = not ground_state_only and (not guides or sum(map(len, geometries)) == 1)
        systems: dict[Molecule, list[Frames]] = {}
        for block in without_labels(geometries):
            own = systems.setdefault(electronic_system(block.molecule), [])
            own += [block[row : row + 1] for row in range(len(block))]
        for frames in systems.values():
            self._plan(frames, guides)

    def _plan(self, frames: Sequence[Frames], labelled: Sequence[Frames]) -> None:
        """One call for each of these single frames, which share an active space."""
        reference, molecule, first = self.reference, frames[0].molecule, len(self.calls)
        guides = Guides(labelled, frames[0], reference.level)
        lines = self._template.wavefunction(molecule, reference.swaps(molecule))
        lines += [f">>> COPY $Project.rasscf.molden $CurrDir/{MOLDEN_FILE}"] * self._wants_molden
        lines += self._template.properties(reference.states, self.n_gradients, self.extras)
        text = fill("\n".join([*lines, ""]), reference.values(molecule))
        places = guides.place(np.concatenate([frame.positions for frame in frames]))
        for frame, place in zip(frames, places, strict=True):
            start: int | str | None = GIVEN if GIVEN in self._starts else None
            if place.parent is not None:
                start = first + place.parent
            elif place.guide is not None:
                self._starts[start := f"guide-{first}-{place.guide}"] = guides.orbitals(place.guide)
            own = fill(text, geometry_values(molecule, place.positions, reference.basis))
            self.calls.append(Call(frame, {INPUT: own}, start))
            self._turns.append(place.turn)

    def fingerprint(self, *context: bytes) -> str:
        return super().fingerprint(*context, *(orbitals.tobytes() for orbitals in self._starts.values()))

    def start_files(self) -> Iterator[tuple[str, str]]:
        return ((name, write_orbitals(completed(orbitals))) for name, orbitals in self._starts.items())

    def obstacle(self, answer: Answer) -> Exception | None:
        if answer.status == MEMORY_ERROR:
            return MemoryError()
        refused = answer.status in INPUT_ERRORS or not Log(answer.text("log")).has_started
        return self.refusal(answer) if refused else None

    def describe_crash(self, answer: Answer) -> str:
        return Log(answer.text("log")).failed_module() or answer.last_words()

    def labels_of(self, number: int, answer: Answer) -> list[Frames | str]:
        log, frame, turn = Log(answer.text("log")), self.calls[number].frames, self._turns[number]
        molecule, states = frame.molecule, self.reference.states
        if trouble := log.trouble():
            raise LabelError(CRASHED, trouble)
        try:
            orbitals = read_orbitals(answer.text("orbitals"), "the result")
            electrons, energies, weights = log.electrons(), log.energies()[:states], log.reference_weights()[:states]
            strengths = log.oscillator_strengths(states)
        except ValueError as error:
            raise LabelError("unreadable output", str(error)) from None
        if electrons != (molecule.charge, molecule.multiplicity) or len(energies) < states:
            raise InputError(
                f"The template gives {len(energies)} (multi-state) energies with charge and multiplicity {electrons}, "
                f"not {states} with {molecule.charge, molecule.multiplicity}: correct it."
            )
        self._check_active_space(number, orbitals)
        self._solved[number] = occupied = orbitals.coefficients[:, : orbitals.active.stop]
        if weights and min(weights) < MIN_WEIGHT_RATIO * max(weights):
            raise LabelError("intruder state", f"a reference weight is {min(weights):.2f}, not {max(weights):.2f}")

        def turned_back(vectors: Floats, count: int) -> Floats:
            whole = np.full((1, count, molecule.n_atoms, 3), np.nan)
            whole[0, : len(vectors)] = vectors[:count] @ turn.T
            return whole

        label = replace(
            frame,
            energies=energies[None],
            forces=-turned_back(log.gradients(molecule.n_atoms), states),
            couplings=turned_back(log.couplings(molecule.n_atoms), len(strengths)),
            oscillator_strengths=strengths[None],
            orbitals=pack_orbitals(occupied, turn)[None],
        )
        return [label]

    def _check_active_space(self, number: int, final: Orbitals) -> None:
        """Against the last start that is known to be good, since the script passes on a swapped space too."""
        call = self.calls[number]
        source = call.start
        while isinstance(source, int) and source not in self._solved:
            source = self.calls[source].start
        if source in (None, GIVEN):  # the first good point of a molecule sets the space for the others
            system = electronic_system(call.frames.molecule)
            alike = (other for other in self._solved if electronic_system(self.calls[other].frames.molecule) == system)
            source = next(alike, source)
        if source is None:
            return
        start = self._solved[source] if isinstance(source, int) else self._starts[source]
        if len(start) != len(final.coefficients):
            raise InputError("The starting orbitals belong to another molecule or basis set: give ones that fit.")
        overlap = active_overlap(start, final.coefficients, final.active)
        check_active_overlap(overlap, MIN_FIRST_OVERLAP if source == GIVEN else MIN_OVERLAP)
