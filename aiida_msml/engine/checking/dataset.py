"""All checks of a file's frames. A fault of the whole file refuses it, and single frames are set aside."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from aiida_msml.engine.arrays import Ints
from aiida_msml.engine.checking.bonds import Bonds, check_scale, wrong_geometries
from aiida_msml.engine.checking.forces import Slope, slopes_of, unit_for, wrong_forces, wrong_stretch
from aiida_msml.engine.checking.outliers import all_electron_energy, energy_outliers, force_outliers
from aiida_msml.engine.checking.steps import Steps
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.file_units import Units
from aiida_msml.engine.formats.reading import Reading
from aiida_msml.engine.records.frames import Frames, join_frames
from aiida_msml.engine.settings.importing import DatasetOptions
from aiida_msml.engine.units import HARTREE

MOST_NAMED = 1000  # frames of each kind in a report
HARTREE_LIKE = (0.97, 1.08)  # a total energy over `all_electron_energy`
LARGEST_NUMBER = 1e12  # beyond any label, and far from overflow


@dataclass(frozen=True)
class Checked:
    dataset: list[Frames]
    suspect: list[Frames]  # those set aside, with the causes as their `failures`
    report: dict[str, Any]  # JSON data
    files: Sequence[Path]  # as in `Reading`


@dataclass
class _Findings:
    """Frames go by their numbers in the file."""

    suspect: dict[int, str] = field(default_factory=dict)
    masked: dict[int, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # of the whole file
    slopes: list[Slope] = field(default_factory=list)
    has_forces: bool = False


def check_reading(reading: Reading, options: DatasetOptions, name: str) -> Checked:
    found, dataset, suspect, place = _Findings(), [], [], reading.place
    groups = list(_alike(reading.blocks))
    if not groups:
        raise InputError(f"{name} has no geometry: give a file that has one.")
    for frames, numbers in groups:
        # An ion that passed for neutral would be trained on, and later run, as the wrong molecule.
        frames.molecule.check_electrons()
        if len(unusable := _unusable(frames)):
            raise InputError(f"A number in {place(int(numbers[unusable[0]]))} of {name} is not finite: correct it.")
        frames = _mask_zero_forces(frames, numbers, found)
        causes = _inspect(frames, numbers, found, reading, options, name)
        found.suspect.update({int(numbers[row]): cause for row, cause in causes.items()})
        apart = np.array([] if options.keep_suspect else sorted(causes), dtype=int)
        dataset.append(frames[np.delete(np.arange(len(frames)), apart)] if len(apart) else frames)
        failures = np.array([f"{causes[row]} ({place(int(numbers[row]))})".encode() for row in apart], dtype="S")
        suspect.append(replace(frames[apart], failures=failures))
    if found.faults and not options.keep_suspect:
        raise InputError(found.faults[0])
    if not any(map(len, dataset)):
        number, cause = min(found.suspect.items())
        raise InputError(f"Every frame of {name} looks wrong, such as {place(number)} ({cause}): correct the file.")

    def named(causes: dict[int, str]) -> list[dict[str, Any]]:
        return [{"frame": n, "where": place(n), "problem": causes[n]} for n in sorted(causes)[:MOST_NAMED]]

    report = {
        "file": name,
        "format": reading.format,
        "units": str(reading.units),
        "frames": sum(len(frames) for frames, _ in groups),
        "force_check": _verdict(found),
        "suspect": len(found.suspect),
        "set_aside": sum(map(len, suspect)),
        "masked": len(found.masked),
        "suspect_frames": named(found.suspect),
        "masked_frames": named(found.masked),
        "notes": [*reading.notes, *(f"Kept all the same: {fault}" for fault in found.faults)],
    }
    return Checked(list(filter(len, dataset)), list(filter(len, suspect)), report, reading.files)


def _alike(blocks: Sequence[Frames]) -> Iterator[tuple[Frames, Ints]]:
    """What `join_frames` gives, with each frame's number in the file."""
    members: dict[Any, list[Frames]] = {}
    numbers: dict[Any, list[int]] = {}
    count = 0
    for block in filter(len, blocks):
        members.setdefault(kind := block.kind(), []).append(block)
        numbers.setdefault(kind, []).extend(range(count, count := count + len(block)))
    for kind, alike in members.items():
        yield join_frames(alike)[0], np.array(numbers[kind])


def _unusable(frames: Frames) -> Ints:
    bad = np.isnan(frames.positions).any(axis=(1, 2))
    for values in (frames.positions, frames.energies, frames.forces, frames.couplings, frames.oscillator_strengths):
        if values is not None:
            bad |= (abs(values) > LARGEST_NUMBER).any(axis=tuple(range(1, values.ndim)))
    return np.flatnonzero(bad)


def _mask_zero_forces(frames: Frames, numbers: Ints, found: _Findings) -> Frames:
    """Programs write zeros for the gradients that they did not compute."""
    zero = np.asarray(~frames.forces.any(axis=(2, 3)))
    for row in np.flatnonzero(zero.any(axis=1)):
        states = ", ".join(str(state) for state, empty in enumerate(zero[row].tolist()) if empty)
        found.masked[int(numbers[row])] = f"zero forces: of state {states}, now missing"
    return replace(frames, forces=np.where(zero[..., None, None], np.nan, frames.forces)) if zero.any() else frames


def _inspect(
    frames: Frames, numbers: Ints, found: _Findings, reading: Reading, options: DatasetOptions, name: str
) -> dict[int, str]:
    """Note the faults of the whole file, and give the causes of suspect frames by row."""
    molecule, bonds = frames.molecule, Bonds.of(frames.molecule, frames.positions)
    check_scale(molecule, bonds, name)
    lowest = np.fmin.reduce(frames.energies, axis=1, initial=np.nan)
    causes = wrong_geometries(molecule, frames.positions, lowest, bonds)
    rows = np.delete(np.arange(len(frames)), list(causes))
    if np.isnan(lowest[rows]).all():
        return causes
    found.faults += _energy_unit_faults(float(np.nanmedian(lowest[rows])) / all_electron_energy(molecule), frames, name)
    sound, bonds = frames[rows] if causes else frames, bonds[rows]
    steps = Steps.of(sound)
    slopes = slopes_of(steps)
    found.slopes += slopes
    found.has_forces |= bool(np.isfinite(sound.forces).any())
    outliers = {**energy_outliers(sound, bonds, steps), **force_outliers(sound, bonds, steps)}
    if any(slope.wrong for slope in slopes):
        found.faults.append(_force_fault(slopes, reading, options, name))
    elif stretch := wrong_stretch(sound):
        first, last = (reading.place(numbers[rows[row]]) for row in stretch[:2])
        found.faults.append(
            f"From about {first} to {last}, the forces in {name} need multiplying by {stretch[2]:.3g} to fit the "
            "energy differences of near frames, unlike the rest: correct them, or import that part on its own."
        )
    else:
        outliers = {**wrong_forces(steps), **outliers}
    return {**causes, **{int(rows[row]): cause for row, cause in outliers.items()}}


def _energy_unit_faults(share: float, frames: Frames, name: str) -> list[str]:
    """Forces agree with energies that are in the same wrong unit, but the size of a total energy gives it away."""
    low, high = HARTREE_LIKE
    looks = "hartree" if low < share < high else "ev" if low < share / HARTREE**2 < high else None
    if looks is None or max(frames.molecule.numbers) < 3:
        return []
    return [
        f"The energies in {name} have the size of {frames.molecule.formula}'s total energy in another unit than they "
        f"were read in: import it with `--energy-unit {looks}`, or with `--keep-suspect` if they are right."
    ]


def _force_fault(slopes: list[Slope], reading: Reading, options: DatasetOptions, name: str) -> str:
    wrong = [state for state, slope in enumerate(slopes) if slope.wrong]
    factor, pairs = float(np.median([slopes[state].factor for state in wrong])), slopes[wrong[0]].pairs
    partly = any(slope.right for slope in slopes)
    subject = f"The forces{' of state ' + ', '.join(map(str, wrong)) if partly else ''} in {name}"
    remedy = "correct the file, or import it with `--keep-suspect` if it is right"
    if np.isnan(factor):
        return f"{subject} do not follow the energy differences of {pairs} pairs of near frames: {remedy}."
    fixes = ["--flip-forces"] if (factor < 0) != options.flip_forces else []
    if isinstance(reading.units, Units) and (unit := unit_for(factor, reading.units.force)) and not partly:
        fixes += [f"--force-unit {unit}"] if unit != reading.units.force or options.force_unit else []
        change = f"with `{' '.join(fixes)}`" if fixes else "without `--flip-forces`"
        remedy = f"if its energies are in {reading.units.energy}, import it {change}"
    cause = "have the wrong sign" if factor < 0 else "are in another unit than the energies"
    return f"{subject} {cause}, as {pairs} pairs of near frames need them multiplied by {factor:.3g}: {remedy}."


def _verdict(found: _Findings) -> str:
    tested = [slope for slope in found.slopes if slope.pairs]
    if not found.has_forces:
        return "no forces to test"
    if not tested:
        return "not tested: too few frames are near each other"
    pairs, factors = max(slope.pairs for slope in tested), np.array([slope.factor for slope in tested])
    if any(slope.wrong for slope in tested):
        return f"failed in {pairs} pairs of near frames"
    if not all(slope.right for slope in tested):
        return f"undecided: {pairs} pairs of near frames are too few or too far apart"
    return f"passed: energy differences are {np.median(factors):.2f} times the work in {pairs} pairs of near frames"
