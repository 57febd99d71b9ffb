"""Samples of the harmonic Wigner distribution."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.errors import CalculationError, InputError
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.randomness import derive_seed, uniform
from aiida_msml.engine.records.frames import Frames, make_origins
from aiida_msml.engine.records.starts import InitialConditions, NormalModes
from aiida_msml.engine.records.transitions import transitions_of
from aiida_msml.engine.sampling.normal_modes import hessian, is_minimum, normal_modes
from aiida_msml.engine.settings.dynamics import EnsembleSettings, WignerSettings
from aiida_msml.engine.settings.jobs import BroadenSettings
from aiida_msml.engine.units import AMU, BOLTZMANN, HBAR, WAVENUMBER

MAX_WINDOW_ATTEMPTS = 2000
HOPELESS_DRAWS = 5000
# Twice the brightest of so many samples is seldom exceeded, even by a state that only vibrations make bright.
TRIAL_SAMPLES, CEILING_FACTOR = 100, 2.0


def check_real(modes: NormalModes) -> None:
    if not is_minimum(modes):
        raise InputError(
            f"These modes have an imaginary frequency ({-modes.frequencies.min():.0f}i cm-1): "
            "use the modes of a minimum."
        )


def sample_wigner(modes: NormalModes, settings: WignerSettings, keys: Ints, attempt: int = 0) -> tuple[Floats, Floats]:
    """Positions and velocities, one per key; each depends only on the seed, its key and the attempt.

    Per mode, <Q^2> = hbar/(2 w) coth(hbar w/2kT) and <P^2> = w^2 <Q^2>.
    """
    check_real(modes)
    omega = np.maximum(modes.frequencies, settings.frequency_floor) * WAVENUMBER / HBAR
    variance = HBAR / (2 * omega)
    if settings.temperature > 0:
        variance /= np.tanh(HBAR * omega / (2 * BOLTZMANN * settings.temperature))
    streams = (np.random.default_rng([settings.seed, key, attempt]) for key in keys.tolist())
    normal = np.array([stream.standard_normal((2, len(omega))) for stream in streams])
    amplitudes = normal.reshape(len(keys), 2, len(omega)) * np.sqrt(variance) * [np.ones_like(omega), omega]
    cartesian = modes.modes / np.sqrt(AMU * np.array(modes.molecule.masses))[:, None]
    displacements, velocities = np.einsum("bkm,max->kbax", amplitudes, cartesian)
    return modes.positions + displacements, velocities


def sample_geometries(minima: Sequence[NormalModes], settings: WignerSettings, keys: Ints) -> Frames:
    """Geometries to label, taken from the isomers in turn."""
    molecule = minima[0].molecule
    positions = np.empty((len(keys), molecule.n_atoms, 3))
    for isomer, modes in enumerate(minima):
        own = keys % len(minima) == isomer
        positions[own] = sample_wigner(modes, settings, keys[own])[0]
    return Frames.unlabelled(molecule, positions, make_origins(len(keys), "wigner", iteration=0))


def sample_initial_conditions(
    minima: Sequence[NormalModes], settings: EnsembleSettings, potential: Potential
) -> InitialConditions:
    """Trajectory i starts from isomer i modulo their number. `potential` judges the excitation window."""
    numbers = settings.first_trajectory + np.arange(settings.trajectories)
    isomers = numbers % len(minima)
    molecule = minima[0].molecule
    phase_space, states = np.empty((2, len(numbers), molecule.n_atoms, 3)), np.empty(len(numbers), int)
    for isomer in np.unique(isomers):
        own = isomers == isomer
        phase_space[:, own], states[own] = _sample_in_window(minima[isomer], settings, numbers[own], potential)
    n_modes = np.array([len(modes.frequencies) for modes in minima])[isomers]
    return InitialConditions(molecule, phase_space[0], phase_space[1], states, isomers, n_modes)


def unfiltered_transitions(
    minima: Sequence[NormalModes], settings: EnsembleSettings, potential: Potential
) -> NDArray[np.void]:
    """Of the geometries that these trajectories would start from without an excitation window."""
    numbers = settings.first_trajectory + np.arange(settings.trajectories)
    potential.include(potential.offers & {"oscillator_strengths"} if settings.oscillator_strengths else [])
    found = potential.evaluate_states(sample_geometries(minima, settings, numbers).positions, [])
    return transitions_of(numbers % len(minima), found.energies, found.oscillator_strengths)


def _sample_in_window(
    modes: NormalModes, settings: EnsembleSettings, keys: Ints, potential: Potential
) -> tuple[Floats, Ints]:
    """Positions and velocities, and states. A sample is drawn again until it absorbs."""
    samples, states = np.array(sample_wigner(modes, settings, keys)), np.full(len(keys), settings.initial_state)
    if (window := settings.excitation_window) is None:
        return samples, states
    potential.include(["oscillator_strengths"] if window.by_brightness else [])
    [levels] = potential.evaluate_states(modes.positions[None], []).energies
    vertical = float(levels[settings.initial_state] - levels[0])
    centre = window.centre or vertical

    def weights(positions: Floats) -> Floats:
        """Of each geometry's excited states."""
        found = potential.evaluate_states(positions, [])
        inside = abs(found.energies[:, 1:] - found.energies[:, :1] - centre) <= window.half_width
        if not window.by_brightness or found.oscillator_strengths is None:
            return np.where(np.arange(1, potential.n_states) == settings.initial_state, inside, 0.0)
        return np.where(inside, found.oscillator_strengths[:, : potential.n_states - 1].clip(min=0), 0.0)

    ceiling = _brightness_ceiling(modes, settings, weights) if window.by_brightness else 1.0
    seed, pending = derive_seed(settings.seed, "absorption"), np.arange(len(keys))
    for attempt in range(1, MAX_WINDOW_ATTEMPTS if ceiling else 0):
        sums = weights(samples[0, pending]).cumsum(axis=1)
        absorbs = sums > uniform(seed, keys[pending], attempt)[:, None] * np.maximum(sums[:, -1:], ceiling)
        states[pending] = 1 + absorbs.argmax(axis=1)
        pending = pending[~absorbs[:, -1]]
        if not len(pending):
            return samples, states
        if len(pending) == len(keys) and attempt * len(keys) > HOPELESS_DRAWS:
            break
        samples[:, pending] = sample_wigner(modes, settings, keys[pending], attempt)
    raise CalculationError(
        f"Too few Wigner samples absorb within {centre:.2f} +- {window.half_width} eV, while the minimum "
        f"absorbs at {vertical:.2f} eV: move or widen `excitation_window`."
    )


def _brightness_ceiling(modes: NormalModes, settings: WignerSettings, weights: Callable[[Floats], Floats]) -> float:
    """The strength at which a sample is sure to be kept. Trial samples set it, which are the same in every split."""
    totals = np.empty(0)
    while np.count_nonzero(totals) < TRIAL_SAMPLES and len(totals) < HOPELESS_DRAWS:
        keys = len(totals) + np.arange(TRIAL_SAMPLES)
        totals = np.append(totals, weights(sample_wigner(modes, settings, keys, MAX_WINDOW_ATTEMPTS)[0]).sum(axis=1))
    return CEILING_FACTOR * float(totals.max())


def broaden(frames: Frames, potential: Potential, settings: BroadenSettings) -> tuple[Frames, int]:
    """One Wigner sample around each frame, and the count of imaginary modes, which stay undisplaced."""
    samples, imaginary = [], 0
    for key, positions in enumerate(frames.positions):
        modes = normal_modes(frames.molecule, positions, hessian(potential, positions))
        real = modes.frequencies > 0
        imaginary += int((~real).sum())
        bound = replace(modes, frequencies=modes.frequencies[real], modes=modes.modes[real])
        samples.append(sample_wigner(bound, settings, np.array([key]))[0][0])
    origins = make_origins(len(frames), "broadening", settings.iteration)
    broadened = Frames.unlabelled(frames.molecule, np.array(samples), origins)
    return broadened[~frames.molecule.overlapping(broadened.positions)], imaginary
