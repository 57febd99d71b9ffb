"""Ensembles without dynamics, whose gap follows a known coordinate or none."""

import numpy as np
from ase.build import molecule as built
from scipy.ndimage import gaussian_filter1d

from aiida_msml.engine.geometry import measure
from aiida_msml.engine.records.ensemble import create_ensemble, ending_type, hop_type
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.dynamics import EnsembleSettings

ETHANOL = built("CH3CH2OH")  # C0, C1, O2, and H3 on the oxygen
AMPLITUDE, MEMORY = 0.05, 6  # Angstrom, and frames


def smooth_noise(random, *shape):
    """Of unit spread, and smooth along the second axis, which is time."""
    noise = gaussian_filter1d(random.normal(size=shape), MEMORY, axis=1, mode="wrap")
    return noise / noise.std()


def write_planted(path, chain, seed=0, trajectories=40, frames=60, atoms=ETHANOL, bright=None, drift=0.0):
    """The gap follows the coordinate of the atoms in `chain`, and the oscillator strength that of `bright`.

    Without a chain it is noise, as smooth as the motion. With `drift`, every atom moves steadily the same way in
    all trajectories while the gap closes, so that each coordinate tells the time.
    """
    random, molecule = np.random.default_rng(seed), Molecule(tuple(atoms.numbers))
    clock, shape = np.linspace(0, drift, frames), (trajectories, frames)
    steady = clock[:, None, None] * random.normal(size=atoms.positions.shape)
    positions = atoms.positions + AMPLITUDE * (smooth_noise(random, *shape, len(atoms), 3) + steady)
    hop_steps = random.integers(frames // 2, frames - 5, trajectories)
    states = (np.arange(frames) < hop_steps[:, None]).astype(int)
    positions += 2 * AMPLITUDE * (states == 0)[..., None, None] * random.normal(size=(*shape, len(atoms), 3))

    def following(atoms):
        if atoms is None:
            return smooth_noise(random, *shape) - 2 * clock
        values = measure(positions[:, :, list(atoms)])
        values = np.sin(values) if len(atoms) == 4 else values
        return (values - values[:, 0].mean()) / values[:, 0].std() + 0.4 * smooth_noise(random, *shape)

    settings = EnsembleSettings(time_step=1, duration=frames - 1)
    with create_ensemble(path, molecule, 2, trajectories, settings, ["oscillator_strengths"] * bool(bright)) as file:
        gaps = np.exp(0.3 * following(chain))
        file["states"][:], file["positions"][:] = states, positions
        file["energies"][:] = np.stack([np.zeros(shape), gaps], axis=-1)
        if bright:
            file["oscillator_strengths"][:] = (gaps * np.exp(0.1 * following(bright)))[..., None]
        rows = np.arange(trajectories)
        endings, hops = (np.zeros(trajectories, kind(len(atoms))) for kind in (ending_type, hop_type))
        endings["trajectory"], endings["step"], endings["uncertain_step"] = rows, frames - 1, -1
        endings["positions"] = positions[:, -1]
        hops["trajectory"], hops["step"], hops["source"] = rows, hop_steps, 1
        hops["positions"], hops["gap"] = positions[rows, hop_steps], gaps[rows, hop_steps]
        file.update(endings=endings, hops=hops)
    return path
