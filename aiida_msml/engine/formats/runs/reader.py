"""Reads many sources, one trajectory at a time, and keeps what the user must hear about each."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.runs.inspection import inspected
from aiida_msml.engine.formats.runs.run import Run
from aiida_msml.engine.formats.runs.sources import FORMATS, Source
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.trajectory_import import TrajectoryImportSettings

NAMED = 5


def some_of(names: Sequence[str], separator: str = ", ") -> str:
    return separator.join(names[:NAMED]) + (f" and {len(names) - NAMED} more" if len(names) > NAMED else "")


class Reader:
    def __init__(self, settings: TrajectoryImportSettings, labels: bool = False) -> None:
        self.settings, self._labels = settings, labels
        self._notes: dict[str, dict[str, None]] = {}
        self._seen: dict[bytes, str] = {}

    def note(self, name: str, problem: str) -> None:
        self._notes.setdefault(problem, {})[name] = None

    @property
    def warnings(self) -> list[dict[str, Any]]:
        return [{"trajectories": list(names), "problem": problem} for problem, names in self._notes.items()]

    def runs(self, sources: Iterable[Source]) -> Iterator[Run]:
        """Every source is tried before any is refused, so that one message names all that cannot be read."""
        failures: dict[str, str] = {}
        for source in sources:
            if source.excluded:
                self.note(source.name, "Left out, as it is marked DONT_ANALYZE.")
                continue
            try:
                yield from self._read(source)
            except (InputError, OSError) as error:
                cause = str(getattr(error, "strerror", None) or error).rstrip(".")
                failures[source.name] = re.sub(r"^[A-Z](?=[a-z]* )", lambda first: first[0].lower(), cause)
        if failures and not (self.settings.skip_unreadable and self._seen):
            causes = some_of([f"{name}, as {cause}" for name, cause in failures.items()], "; ")
            skippable = self._seen and not self._labels
            advice = "repair it, or give `--skip-unreadable` to import the rest" if skippable else "check its files"
            raise InputError(f"Cannot read {causes}: {advice}.")
        if not self._seen:
            raise InputError("Every trajectory is marked DONT_ANALYZE: name those to import one by one.")
        for name, cause in failures.items():
            self.note(name, f"Left out, as {cause}.")

    def _read(self, source: Source) -> Iterator[Run]:
        if not source.format:
            raise InputError("it has no trajectory")
        for found in FORMATS[source.format].read(source.files, self._labels):
            name = f"{source.name}: {found.name}" if found.name else source.name
            run = replace(found, name=name, program=found.program or source.format)
            run = inspected(self._with_electrons(run), self.settings.max_energy_drift)
            for problem in run.notes:
                self.note(name, problem)
            ends = run.positions[[0, -1]].astype(np.float32)
            key = hashlib.blake2b(ends.tobytes() + run.steps[run.hop_rows].tobytes()).digest()
            if key in self._seen:
                self.note(name, f"It is a copy of {self._seen[key]}, which makes error bars too small.")
            self._seen.setdefault(key, name)
            yield run

    def _with_electrons(self, run: Run) -> Run:
        electrons: dict[str, Any] = dict(run.electrons)
        stated = replace(run.molecule, **electrons)
        for key in ("charge", "multiplicity"):
            if (asked := getattr(self.settings, key)) is not None and electrons.setdefault(key, asked) != asked:
                # Our own exports say 0 and 1 where nobody knew better, and those may be impossible.
                if _is_possible(stated):
                    raise InputError(f"it has {key} {electrons[key]}, but you asked for {asked}")
                electrons[key] = asked
        run = replace(run, molecule=replace(run.molecule, **electrons))
        if _is_possible(run.molecule):
            return run
        if self._labels or self.settings.charge is not None:
            run.molecule.check_electrons()
        # No analysis of trajectories needs the charge.
        return run.noting(
            f"{run.molecule.formula} cannot have charge {run.molecule.charge} and multiplicity "
            f"{run.molecule.multiplicity}: import with `--charge` before you label its geometries."
        )


def _is_possible(molecule: Molecule) -> bool:
    try:
        molecule.check_electrons()
    except InputError:
        return False
    return True
