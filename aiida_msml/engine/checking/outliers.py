"""Labels that stand far from the rest, with nothing in the geometry to explain it."""

import numpy as np

from aiida_msml.engine.arrays import Bools, Floats
from aiida_msml.engine.checking.bonds import Bonds
from aiida_msml.engine.checking.steps import Steps
from aiida_msml.engine.records.frames import Frames
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.sampling.statistics import MAD_TO_SIGMA

LEAST_FRAMES = 5
LEAST_FORCE, TIMES_USUAL_FORCE = 25.0, 6.0  # eV/Angstrom on one atom, and against the median frame
STEEPEST_WALL = 0.1  # Angstrom: a larger force needs a higher energy, by at least the force times this
TIMES_NEAREST_FORCE = 3.0
REPULSION = 8  # the power by which forces may grow as the shortest bond gets shorter than the median frame's
DEVIATIONS, LEAST_JUMP = 6.0, 2.0  # robust standard deviations, and eV
LARGEST_MISS = 2.5  # eV: CASSCF labels that change their solution miss by up to 2
FORCE_WITHOUT_LABELS = 40.0  # eV/Angstrom
MOST_PER_ATOM = 10.0  # eV: more than tearing a molecule apart costs


def _squeezing(bonds: Bonds) -> Floats:
    return np.asarray(np.maximum(min(float(np.median(bonds.shortest)), 1) / bonds.shortest, 1) ** REPULSION)


def _median(values: Floats) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) >= LEAST_FRAMES else np.nan


def force_outliers(frames: Frames, bonds: Bonds, steps: Steps) -> dict[int, str]:
    """Far above the usual and the nearest frames', and not on a repulsive wall."""
    largest = np.sqrt(np.einsum("bsax,bsax->bsa", frames.forces, frames.forces).max(axis=2))
    usual = _median(by_frame := np.fmax.reduce(largest, axis=1))
    floors = np.sort(frames.energies, axis=0)[len(frames) // 20]  # above any energy that is far too low
    heights = np.fmax(frames.energies - floors, 0)
    limits = (np.maximum(LEAST_FORCE, TIMES_USUAL_FORCE * usual) + heights / STEEPEST_WALL) * _squeezing(bonds)[:, None]
    around = np.fmin.reduce(by_frame[steps.to], axis=1, initial=np.nan)
    return {
        row: f"force outlier: {largest[row, state]:.3g} eV/Angstrom on an atom in state {state}, not about {usual:.2g}"
        for row, state in np.argwhere((largest > limits) & ~(largest < TIMES_NEAREST_FORCE * around[:, None])).tolist()
    }


def energy_outliers(frames: Frames, bonds: Bonds, steps: Steps) -> dict[int, str]:
    """Far from the median, and from the nearest frames by more than the forces could bridge."""
    found = {}
    squeezing = _squeezing(bonds)
    for state in reversed(range(frames.n_states)):
        offsets = frames.energies[:, state] - _median(frames.energies[:, state])
        far = abs(offsets) > np.maximum(LEAST_JUMP, DEVIATIONS * MAD_TO_SIGMA * _median(abs(offsets)))
        forces = np.sqrt(np.einsum("bax,bax->b", frames.forces[:, state], frames.forces[:, state]))
        forces = np.where(np.isnan(forces), FORCE_WITHOUT_LABELS * squeezing, np.fmax(forces, _median(forces)))
        bridged = LEAST_JUMP + np.maximum(forces[:, None], forces[steps.to]) * steps.lengths
        cut_off = 2 * (abs(steps.rises[..., state]) > bridged).sum(axis=1) > steps.to.shape[1]
        cut_off &= frames.molecule.n_atoms > 2  # a coarse scan of one bond may have a single point in the well
        absurd = abs(offsets) > MOST_PER_ATOM * frames.molecule.n_atoms * squeezing
        for row in np.flatnonzero(_jumps(steps, state)).tolist():
            jump = steps.predicted[row, 0, state] - steps.rises[row, 0, state]
            found[row] = f"energy outlier: state {state} is {jump:+.3g} eV from where the nearest frames put it"
        for row in np.flatnonzero((far & cut_off) | absurd).tolist():
            found[row] = f"energy outlier: state {state} is {offsets[row]:+.4g} eV from the median"
    return found


def _jumps(steps: Steps, state: int) -> Bools:
    """Frames that all their near frames put higher, or all lower, by more than the surface's curvature allows."""
    misses = steps.rises[..., state] - steps.predicted[..., state]
    allowed = np.where(steps.near, LARGEST_MISS + abs(steps.by_own - steps.by_other)[..., state] / 4, np.inf)
    return np.asarray(((misses > allowed).all(axis=1) | (misses < -allowed).all(axis=1)) & (steps.to.shape[1] > 2))


def all_electron_energy(molecule: Molecule) -> float:
    """In Hartree, to a few per cent for any method: an atom has about -Z^2.4 / 2."""
    return -0.5 * float((np.array(molecule.numbers) ** 2.4).sum())
