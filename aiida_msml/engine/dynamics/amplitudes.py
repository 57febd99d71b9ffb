"""Kernels for the electronic amplitudes. Pairs of states i < j come in the order of `np.triu_indices`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.lanes import kernel, part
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
    """Signs s of the states with a large sum of s_i s_j overlap_ij. The clearest choice is made first."""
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


@part
def _overlap(vector: Floats, gap: float, earlier: Floats, gaps: Floats) -> float:
    """With what the last two steps lead one to expect: the median of three guesses, of which one may be wrong.

    The last vector misleads where h passes through zero, a line through h after a narrow peak, and a line through
    gap times h at a crossing where a learned h is smoother than the true one.
    """
    last, older = _dot(vector, earlier[0]), _dot(vector, earlier[1])
    straight, weighted = 2 * last - older, (2 * abs(gaps[0]) * last - abs(gaps[1]) * older) / abs(gap)
    return float(max(min(last, straight), min(max(last, straight), weighted)))


@kernel
def follow_vectors(
    slots: Ints, pairs: Ints, energies: Floats, couplings: Floats, vectors: Floats, gaps: Floats
) -> None:
    """Add a step to `vectors` and `gaps` (slot, pair, the last step or the one before), with continuous signs."""
    n_states = energies.shape[1]
    overlaps, signs = np.zeros((n_states, n_states)), np.zeros(n_states)
    for row, slot in enumerate(slots):
        for pair in range(len(pairs)):
            lower, upper = pairs[pair, 0], pairs[pair, 1]
            gap = _gap(energies[row], lower, upper)
            overlap = _overlap(couplings[row, pair], gap, vectors[slot, pair], gaps[slot, pair])
            overlaps[lower, upper] = overlaps[upper, lower] = overlap
            gaps[slot, pair, 1], gaps[slot, pair, 0] = gaps[slot, pair, 0], gap
        _choose_signs(overlaps, signs)
        for pair in range(len(pairs)):
            own, sign = vectors[slot, pair], signs[pairs[pair, 0]] * signs[pairs[pair, 1]]
            for atom in range(own.shape[1]):
                for axis in range(3):
                    own[1, atom, axis], own[0, atom, axis] = own[0, atom, axis], sign * couplings[row, pair, atom, axis]


@kernel
def rates_from_vectors(slots: Ints, velocities: Floats, vectors: Floats, gaps: Floats, rates: Floats) -> None:
    """<i|d/dt j> = v.h/(E_j - E_i), at the last step that was followed."""
    for row, slot in enumerate(slots):
        for pair in range(rates.shape[1]):
            rates[slot, pair] = _dot(vectors[slot, pair, 0], velocities[row]) / gaps[slot, pair, 0]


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
