"""Cross-validates one kind of model, and looks for each fold's crossing points from the frames that it did not see."""

import time
import timeit
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform

from aiida_msml.engine.formats.extxyz import read_extxyz
from aiida_msml.engine.geometry import pair_distances
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned.cpu_potential import CpuPotential
from aiida_msml.engine.records.frames import join_frames
from aiida_msml.engine.settings.training import TrainingSettings
from aiida_msml.engine.training.loop import fit
from benchmarks.workers.protocol import serve

NEAR_GAP, CLOSED_GAP = 0.5, 1e-3  # eV
CLOSE = 0.02  # Angstrom: the root mean square difference of two neighbours' distances
SEARCH_STEPS, LONGEST_STEP = 100, 0.02  # the latter in Angstrom
DISPLACEMENTS = np.array([0.002, 0.02])  # Angstrom
LINEAR_WITHIN = 0.1  # of an exponent of 1
BATCH = 480


def neighbour_groups(frames):
    """Each frame's group: those that a chain of close neighbours links it to."""
    distances = pair_distances(frames.positions)
    return connected_components(squareform(pdist(distances) < CLOSE * np.sqrt(distances.shape[1])))[1]


def assign_folds(groups, near, folds):
    """Groups with frames near a crossing are dealt out in turn, and the others fill the smallest fold."""
    sizes, near_counts = np.bincount(groups), np.bincount(groups, near)
    fold_of, filled = np.empty(len(sizes), int), np.zeros(folds)
    for turn, group in enumerate(np.lexsort((-sizes, -near_counts))):
        fold_of[group] = turn % folds if near_counts[group] else filled.argmin()
        filled[fold_of[group]] += sizes[group]
    return fold_of[groups]


def _gaps(potential, positions):
    """The gaps' sizes, since MS-ANI's may be negative, and their gradients, for positions (..., 3 * atoms)."""
    found = potential.evaluate_states(positions.reshape(-1, positions.shape[-1] // 3, 3), [0, 1])
    gaps, slopes = np.diff(found.energies).reshape(positions.shape[:-1]), np.diff(found.gradients, axis=1)
    return abs(gaps), np.sign(gaps)[..., None] * slopes.reshape(positions.shape)


def close_gaps(potential, positions):
    """The smallest gap on the way of Newton's steps from each start, and where it is."""
    smallest, best = np.full(len(positions), np.inf), positions.copy()
    for _ in range(SEARCH_STEPS):
        gaps, slopes = _gaps(potential, positions)
        better, steepness = gaps < smallest, np.linalg.norm(slopes, axis=1) + 1e-12
        smallest[better], best[better] = gaps[better], positions[better]
        positions = positions - (np.minimum(gaps / steepness, LONGEST_STEP) / steepness)[:, None] * slopes
    return smallest, best


def exponents(potential, points):
    """(points, 2): p in gap ~ displacement^p, along the two directions that the gap's gradients around it span best."""
    axes = DISPLACEMENTS[-1] * np.eye(points.shape[1])
    _, slopes = _gaps(potential, points[:, None] + np.concatenate([axes, -axes]))
    directions = np.linalg.svd(slopes, full_matrices=False)[2][:, :2]
    moves = np.outer(DISPLACEMENTS, [1, -1])[..., None, None, None] * directions
    gaps = _gaps(potential, points[:, None] + moves)[0].mean(axis=1)
    return np.log(gaps[1] / gaps[0]) / np.log(DISPLACEMENTS[1] / DISPLACEMENTS[0])


def _microseconds(potential, positions):
    wanted, calls = np.ones((len(positions), 1), int), 2 * BATCH // len(positions)
    timer = timeit.Timer(lambda: potential.evaluate(positions, wanted), timer=time.process_time)
    return 1e6 * min(timer.repeat(3, calls)) / (calls * len(positions))


def measure(files, training, folds):
    [frames] = join_frames(block for file in files for block in read_extxyz(Path(file)))
    settings, near, groups = (
        TrainingSettings.parse(training),
        np.diff(frames.energies)[:, 0] < NEAR_GAP,
        neighbour_groups(frames),
    )
    fold_of = assign_folds(groups, near, folds)
    energies, forces = np.empty_like(frames.energies), np.empty_like(frames.forces)
    smallest, powers, seconds = [], [], []
    for fold in range(folds):
        unseen, started = fold_of == fold, time.process_time()
        potential = CpuPotential(fit([frames[~unseen]], settings, Runtime()).model, frames.molecule)
        seconds.append(time.process_time() - started)
        found = potential.evaluate_states(frames.positions[unseen], [0, 1])
        energies[unseen], forces[unseen] = found.energies, -found.gradients
        _, firsts = np.unique(groups[unseen & near], return_index=True)
        gaps, points = close_gaps(potential, frames.positions[unseen & near][firsts].reshape(len(firsts), -1))
        smallest.append(gaps)
        powers.append(exponents(potential, points))
    closed, powers = np.concatenate(smallest) < CLOSED_GAP, np.concatenate(powers)
    energy_errors, force_errors = energies - frames.energies, abs(forces - frames.forces)
    gap_errors, near_groups = abs(np.diff(energy_errors))[:, 0], np.unique(groups[near])
    return {
        "near": f"{near.sum()} frames in {len(near_groups)} groups",
        "near_gap": gap_errors[near].mean(),
        "near_gap_by_group": np.mean([gap_errors[near & (groups == group)].mean() for group in near_groups]),
        "near_force": force_errors[near].mean(),
        "energy": abs(energy_errors).mean(),
        "gap": gap_errors.mean(),
        "force": force_errors.mean(),
        "closed": 100 * closed.mean(),
        "cones": 100 * (closed & (abs(powers - 1) < LINEAR_WITHIN).all(axis=1)).mean(),
        "first_exponent": np.median(powers[:, 0]),
        "second_exponent": np.median(powers[:, 1]),
        "seconds": np.median(seconds),
        "alone": _microseconds(potential, frames.positions[:1]),
        "in_batch": _microseconds(potential, frames.positions[:BATCH]),
    }


if __name__ == "__main__":
    serve(measure)
