"""Normal modes from vectors that say neither how they are weighted nor for which masses.

True modes are orthogonal to each other, and to the translations, in mass-weighted coordinates. Only the right weighting
and masses make the vectors so, to within the rounding of their digits.
"""

from dataclasses import dataclass, replace

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.text import HYDROGEN_ISOTOPES
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.records.starts import NormalModes
from aiida_msml.engine.sampling.normal_modes import normal_modes, vibrational_basis
from aiida_msml.engine.units import AMU, HBAR, WAVENUMBER

HYDROGEN_MASSES = np.array([Molecule((1, 1)).masses[0], *HYDROGEN_ISOTOPES.values()])
# The overlaps that average atomic masses leave between modes, and an unprojected Hessian with the translations.
MODE_NOISE, TRANSLATION_NOISE = 0.004, 0.01
MOST_DEVIATIONS = 5.0
CLEARLY_BETTER = 30.0  # in the sum of squared deviations
SAME_MODES = 0.99  # the overlap of two readings that need not be told apart
HIGHEST_RIGID = 200.0  # cm-1: no translation or rotation is listed above this


@dataclass(frozen=True)
class _Trial:
    """The vectors, as read with one weighting and one set of masses."""

    molecule: Molecule
    cartesian: bool
    vibrations: np.ndarray  # which of the vectors are vibrations
    rows: Floats  # (vibrations + 3, atoms, 3): normalised and mass-weighted, and then the translations
    misfit: float  # the sum of squared overlaps, in standard deviations; infinite if any is too large

    @property
    def modes(self) -> Floats:
        return self.rows[:-3].reshape(len(self.vibrations), -1)


def _rounding(vectors: Floats) -> float:
    """The standard deviation of the error from the number of decimals."""
    steps = (10.0**-decimals for decimals in range(7) if np.allclose(vectors, vectors.round(decimals), 0, 1e-9))
    return min(next(steps, 0.0), 0.1) / np.sqrt(12)


def _try(molecule: Molecule, positions: Floats, vectors: Floats, cartesian: bool) -> _Trial:
    roots = np.sqrt(np.repeat(molecule.masses, 3))
    weights, basis = roots if cartesian else np.ones_like(roots), vibrational_basis(molecule, positions)
    weighted = vectors.reshape(len(vectors), -1) * weights
    norms = np.linalg.norm(weighted, axis=1, keepdims=True).clip(min=1e-30)
    internal = np.linalg.norm(weighted / norms @ basis, axis=1)
    kept = np.sort(np.argsort(-internal)[: basis.shape[1]])
    translations = np.tile(np.eye(3), molecule.n_atoms) * roots / np.sqrt(sum(molecule.masses))
    rows = np.vstack([weighted[kept] / norms[kept], translations])
    errors = np.vstack([_rounding(vectors) * weights / norms[kept], 0 * translations])
    variances = errors**2 @ rows.T**2
    floors = np.where(np.arange(len(rows)) < len(kept), MODE_NOISE, TRANSLATION_NOISE)
    deviations = np.triu(rows @ rows.T, 1) / np.sqrt(variances + variances.T + floors**2)
    fits = abs(deviations).max() < MOST_DEVIATIONS and internal[kept].min() > 0.7
    return _Trial(molecule, cartesian, kept, rows.reshape(len(rows), -1, 3), (deviations**2).sum() if fits else np.inf)


def _with_fitted_hydrogens(trial: _Trial) -> Molecule:
    """With the isotopes of hydrogen that make the overlaps least. Each is linear in what an atom's mass adds to it."""
    molecule, atoms = trial.molecule, trial.molecule.n_atoms
    if trial.cartesian:
        flat, own = trial.rows.reshape(len(trial.rows), -1), (trial.rows**2).sum(axis=2)
        normal = ((flat.T @ flat) ** 2).reshape(atoms, 3, atoms, 3).sum(axis=(1, 3)) - own.T @ own
    else:
        shifts = (trial.rows[:-3] * trial.rows[-3, :, :1]).swapaxes(1, 2).reshape(-1, atoms)
        normal = shifts.T @ shifts
    hydrogen = np.array(molecule.numbers) == 1
    free = hydrogen & (np.arange(atoms) >= hydrogen.all())  # something must set the scale
    factors = np.ones(atoms)
    factors[free] = np.linalg.lstsq(normal[free][:, free], -normal[free][:, ~free].sum(axis=1), rcond=None)[0]
    masses = molecule.masses * factors.clip(min=0.01) ** (1 if trial.cartesian else 2)
    masses *= HYDROGEN_MASSES[0] / masses.min() if hydrogen.all() else 1
    isotopes = HYDROGEN_MASSES[abs(masses[:, None] - HYDROGEN_MASSES).argmin(axis=1)]
    return replace(molecule, masses=tuple(np.where(hydrogen, isotopes, molecule.masses)))


def interpret_modes(
    molecule: Molecule, positions: Floats, frequencies: Floats, vectors: Floats, name: str
) -> tuple[NormalModes, list[str]]:
    """Orthonormal vibrations of `molecule`, and notes on how they were read."""
    expected = vibrational_basis(molecule, positions).shape[1]
    if not expected <= len(vectors) <= positions.size:
        raise InputError(f"{name} has {len(vectors)} modes, but this {molecule.formula} has {expected}: give them all.")
    trial = _best_trial(molecule, positions, vectors, name)
    rigid = np.delete(frequencies, trial.vibrations)
    if (abs(rigid) > HIGHEST_RIGID).any():
        raise InputError(
            f"The mode at {abs(rigid).max():.0f} cm-1 in {name} only turns or shifts the molecule: give the modes of a "
            "converged minimum, with a linear molecule's atoms on one line."
        )
    notes = [f"Read the modes as {'Cartesian displacements' if trial.cartesian else 'mass-weighted'}."]
    notes += [f"Left out {len(rigid)} translations and rotations."] if len(rigid) else []
    # The nearest orthonormal set that neither shifts nor turns the molecule.
    basis = vibrational_basis(trial.molecule, positions)
    left, _, right = np.linalg.svd(trial.modes @ basis)
    order = np.argsort(frequencies[trial.vibrations], kind="stable")
    vibrations = (left @ right @ basis.T).reshape(-1, *positions.shape)
    modes = NormalModes(trial.molecule, positions, frequencies[trial.vibrations][order], vibrations[order])
    if trial.molecule == molecule:
        return modes, notes
    notes.append("The file is for the commonest isotopes: computed the modes of yours from its force constants.")
    return with_masses(modes, molecule), notes


def _best_trial(molecule: Molecule, positions: Floats, vectors: Floats, name: str) -> _Trial:
    """For the user's masses, or else for the commonest isotopes."""

    def trials(candidate: Molecule) -> list[_Trial]:
        both = (_try(candidate, positions, vectors, cartesian) for cartesian in (True, False))
        return sorted(both, key=lambda trial: trial.misfit)

    stated, plain = trials(molecule), trials(replace(molecule, masses=()))
    best, other = plain if plain[0].misfit + CLEARLY_BETTER < stated[0].misfit else stated
    refitted = (_try(_with_fitted_hydrogens(trial), positions, vectors, trial.cartesian) for trial in (best, other))
    fitted = min(refitted, key=lambda trial: trial.misfit)
    if fitted.misfit + CLEARLY_BETTER < best.misfit:
        pairs = enumerate(zip(molecule.numbers, fitted.molecule.masses, strict=True))
        options = " ".join(f"--mass {atom}={mass:.4f}" for atom, (number, mass) in pairs if number == 1 and mass > 1.5)
        raise InputError(f"The modes in {name} are those of other isotopes: import them with `{options}`.")
    if best.misfit == np.inf:
        raise InputError(
            f"The modes in {name} are not orthogonal, as Cartesian or as mass-weighted vectors: state the file's "
            "isotopes with `--mass ATOM=AMU`, or correct it."
        )
    if other.misfit < best.misfit + CLEARLY_BETTER and (best.modes * other.modes).sum(axis=1).min() < SAME_MODES:
        raise InputError(f"The modes in {name} could be Cartesian or mass-weighted: write them with more decimals.")
    return best


def with_masses(modes: NormalModes, molecule: Molecule) -> NormalModes:
    """Those of an isotopologue, which has the same force constants."""
    weighted = modes.modes.reshape(len(modes.modes), -1) * np.sqrt(AMU * np.repeat(modes.molecule.masses, 3))
    omega = modes.frequencies * WAVENUMBER / HBAR
    return normal_modes(molecule, modes.positions, weighted.T * (omega * abs(omega)) @ weighted)
