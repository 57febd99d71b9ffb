"""Kernels for the electronic amplitudes. Pairs of states i < j come in the order of `np.triu_indices`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.potentials.learned.lanes import kernel, part
from aiida_msml.engine.units import HBAR

Amplitudes = NDArray[np.complexfloating[Any]]
LEAST_GAP = 1e-9  # eV; keeps the coupling of degenerate states finite


@part
def _gap(energies: Floats, lower: int, upper: int) -> float:
    gap = float(energies[upper] - energies[lower])
    return gap if abs(gap) > LEAST_GAP else LEAST_GAP


@part
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for atom in range(len(first)):
        for axis in range(3):
            total += first[atom, axis] * second[atom, axis]
    return total


@part
def _choose_signs(overlaps: Floats, signs: Floats) -> None:
    """Signs s of the states with a large sum of s_i s_j overlap_ij. The clearest choice is made first.

    A sign for each pair would turn a coupling back where it passes through zero.
    """
    signs[:] = 0.0
    for _ in range(len(signs)):
        clearest, evidence = -1, 0.0
        for state in range(len(signs)):
            total = 0.0
            for other in range(len(signs)):
                total += signs[other] * overlaps[state, other]
            if signs[state] == 0 and (clearest < 0 or abs(total) > abs(evidence)):
                clearest, evidence = state, total
        signs[clearest] = -1.0 if evidence < 0 else 1.0


@kernel
def rates_from_vectors(
    slots: Ints, pairs: Ints, energies: Floats, velocities: Floats, couplings: Floats, aligned: Floats, rates: Floats
) -> None:
    """<i|d/dt j> = v.h/(E_j - E_i). The vectors h take the signs that continue those in `aligned`, and replace them."""
    n_states = energies.shape[1]
    overlaps, signs = np.zeros((n_states, n_states)), np.zeros(n_states)
    for row, slot in enumerate(slots):
        for pair in range(len(pairs)):
            lower, upper = pairs[pair, 0], pairs[pair, 1]
            overlaps[lower, upper] = overlaps[upper, lower] = _dot(couplings[row, pair], aligned[slot, pair])
        _choose_signs(overlaps, signs)
        for pair in range(len(pairs)):
            lower, upper = pairs[pair, 0], pairs[pair, 1]
            for atom in range(velocities.shape[1]):
                for axis in range(3):
                    aligned[slot, pair, atom, axis] = signs[lower] * signs[upper] * couplings[row, pair, atom, axis]
            rates[slot, pair] = _dot(aligned[slot, pair], velocities[row]) / _gap(energies[row], lower, upper)


@kernel
def rates_from_curvature(
    slots: Ints, pairs: Ints, before: Floats, now: Floats, after: Floats, time_step: float, rates: Floats
) -> None:
    """Baeck and An's sqrt(Z''/Z)/2 where that is real, and 0 elsewhere."""
    for row, slot in enumerate(slots):
        for pair in range(len(pairs)):
            lower, upper = pairs[pair, 0], pairs[pair, 1]
            gap = _gap(now[row], lower, upper)
            ratio = (_gap(before[row], lower, upper) + _gap(after[row], lower, upper) - 2 * gap) / gap
            rates[slot, pair] = np.sqrt(ratio) / (2 * time_step) if ratio > 0 else 0.0


@part
def _population(amplitude: complex) -> float:
    return amplitude.real**2 + amplitude.imag**2


@part
def _decohere(amplitudes: Amplitudes, state: int, energies: Floats, exposure: float) -> None:
    """The other amplitudes decay by exp(-exposure |dE|), and the current state's takes up what they lose."""
    others = 0.0
    for other in range(len(amplitudes)):
        if other != state:
            amplitudes[other] *= np.exp(-exposure * abs(energies[other] - energies[state]))
            others += _population(amplitudes[other])
    amplitudes[state] *= np.sqrt(max(1 - others, 0.0) / _population(amplitudes[state]))


@part
def _turn_phases(amplitudes: Amplitudes, state: int, start: Floats, end: Floats, share: float, time: float) -> None:
    for other in range(len(amplitudes)):
        if other != state:
            angle = ((1 - share) * (start[other] - start[state]) + share * (end[other] - end[state])) * time / HBAR
            amplitudes[other] *= complex(np.cos(angle), -np.sin(angle))


@kernel
def propagate(
    slots: Ints,
    pairs: Ints,
    states: Ints,
    start: Floats,
    end: Floats,
    kinetic: Floats,
    rates: Floats,
    time_step: float,
    substeps: int,
    decoherence: float,
    amplitudes: Amplitudes,
    survivals: Floats,
    probabilities: Floats,
) -> bool:
    """Take the amplitudes through one step, over which energies and `rates` (start or end, slot, pair) change linearly.

    A substep is made of phase factors and plane rotations, so it is unitary whatever its length. A state's hop
    probability is the population that it drew from the current state, as a share of what that had. Each slot's entry
    in `survivals` is divided by its chance of staying, and the result says whether any has reached 1.
    """
    short, any_hop = time_step / substeps, False
    for row, slot in enumerate(slots):
        own, state, drawn = amplitudes[slot], states[row], probabilities[row]
        if decoherence >= 0 and kinetic[row] > 0:
            _decohere(own, state, start[row], time_step / (HBAR * (1 + decoherence / kinetic[row])))
        population = _population(own[state])
        drawn.fill(0.0)
        for substep in range(substeps):
            share = (substep + 0.5) / substeps
            _turn_phases(own, state, start[row], end[row], share - 0.25 / substeps, short / 2)
            for turn in range(len(pairs)):
                pair = len(pairs) - 1 - turn if substep % 2 else turn  # there and back is of second order
                lower, upper = pairs[pair, 0], pairs[pair, 1]
                angle = ((1 - share) * rates[0, slot, pair] + share * rates[1, slot, pair]) * short
                cos, sin, held = np.cos(angle), np.sin(angle), _population(own[state])
                own[lower], own[upper] = cos * own[lower] - sin * own[upper], sin * own[lower] + cos * own[upper]
                drawn[upper if state == lower else lower] += held - _population(own[state])
            _turn_phases(own, state, start[row], end[row], share + 0.25 / substeps, short / 2)
        total = 0.0
        for other in range(len(drawn)):
            drawn[other] = drawn[other] / population if drawn[other] > 0 else 0.0
            total += drawn[other]
        survivals[slot] /= max(1 - total, 0.0)
        any_hop |= survivals[slot] >= 1
    return any_hop
