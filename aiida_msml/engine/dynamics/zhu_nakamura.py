"""Zhu-Nakamura surface hopping, which needs the gradients of both states near a gap's minimum and no couplings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.dynamics.hops import HopContext, HoppingRule, Hops, dot
from aiida_msml.engine.dynamics.landau_zener import gap_minima
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.settings.hopping import ZhuNakamuraSettings
from aiida_msml.engine.units import HBAR

AT_REST = 1e-10  # Angstrom in two steps


@dataclass(frozen=True)
class _Passages:
    """Trajectories at a gap's minimum. Each array's last axes are (passage) or (passage, atoms, 3)."""

    gaps: Floats  # at the three steps
    positions: Floats  # at the three steps
    lower: Floats  # the lower state's gradient at the first and third step
    upper: Floats
    velocities: Floats  # at the middle step
    heights: Floats  # of the current state above the mean of the two, at the middle step


class _Crossings(NamedTuple):
    """Two straight diabats with the forces F1 and F2."""

    gaps: Floats  # D
    differences: Floats  # A^2 = sum (F2 - F1)^2/m
    products: Floats  # +-B^2 = sum F1 F2/m
    energies: Floats  # Et - Ex
    paying: Floats  # the part of the velocities that lies along the hopping direction

    def probabilities(self) -> Floats:
        """exp(-pi/(4a) sqrt(2/(b^2 + sqrt|b^4 +- 1|))), with a^2 = hbar^2 A B/(2 D^3) and b^2 = (Et - Ex) A/(B D).

        It is multiplied out, so that neither D nor B divides. Where the root is not real, nothing hops.
        """
        difference = np.sqrt(self.differences)
        drive = difference * self.energies
        rates = difference * (drive + np.sqrt(abs(drive**2 + self.products * self.gaps**2)))
        real = rates > 0
        return np.where(real, np.exp(-np.pi / (2 * HBAR) * self.gaps**2 / np.sqrt(np.where(real, rates, 1))), 0.0)


class ZhuNakamura(HoppingRule):
    def __init__(self, context: HopContext, settings: ZhuNakamuraSettings) -> None:
        super().__init__(context)
        self._max_gap = settings.max_gap
        self._diabatise = self._stable if settings.form == "stable" else self._three_point

    def draw(self, before: Swarm, now: Swarm, after: Swarm, step: int) -> Hops | None:
        minima = gap_minima((before.energies, now.energies, after.energies), now, self._backend, self._max_gap)
        if minima is None:
            return None
        (rows, others, gaps), get = minima, self._get
        states, levels = get(now.states)[rows], get(now.energies)
        heights = (levels[rows, states] - levels[rows, others]) / 2
        pairs = np.where(heights[:, None] > 0, np.stack([others, states], 1), np.stack([states, others], 1))
        positions = np.array([get(swarm.positions)[rows] for swarm in (before, now, after)])
        gradients = self._gradients(np.concatenate(positions[::2]), np.tile(pairs, (2, 1)), np.tile(rows, 2), after)
        lower, upper = gradients.swapaxes(0, 1).reshape(2, 2, *positions.shape[1:])
        crossings = self._diabatise(_Passages(gaps, positions, lower, upper, get(now.velocities)[rows], heights))

        probabilities, passages = np.zeros(levels.shape), np.zeros(levels.shape, int)
        probabilities[rows, others], passages[rows, others] = crossings.probabilities(), np.arange(len(rows))
        rows, targets, likeliest = self._try_likeliest(now, probabilities, step)
        if not len(rows):
            return None
        return self._settle(now, rows, targets, likeliest, crossings.paying[passages[rows, targets]])

    def _stable(self, passages: _Passages) -> _Crossings:
        """For straight diabats Z^2 is a parabola in time, and Z grad Z a line, however long the step.

        So Z^2 = D^2 + s^2 (t - t0)^2 and F2 - F1 = d(Z grad Z)/dt / s, which for short steps is
        sqrt(D/Z'') d(grad Z)/dt. Only the motion and the mean force along F2 - F1 count.
        """
        masses, (first, middle, last) = self.context.masses, passages.gaps**2
        bend = ((first - middle) + (last - middle)) / 2  # (s dt)^2
        delay = (first - last) / (4 * bend)  # t0 in steps
        early, late = passages.gaps[::2, :, None, None] * (passages.upper - passages.lower)
        difference = (late - early) / (2 * np.sqrt(bend))[:, None, None]
        early, late = -(passages.upper + passages.lower) / 2
        mean = (early + late) / 2 + delay[:, None, None] * (late - early) / 2

        differences = dot(difference, difference / masses)
        products = dot(mean, difference / masses) ** 2 / differences - differences / 4
        paying = self._along(difference, passages.velocities)
        work = dot(mean, paying) * delay * self.context.time_step  # on the way from the middle step to t0
        energies = self._kinetic(paying) + passages.heights + work
        return _Crossings(np.sqrt(np.maximum(middle - bend * delay**2, 0)), differences, products, energies, paying)

    def _three_point(self, passages: _Passages) -> _Crossings:
        """Yu et al. (2014): forces are interpolated crosswise in each coordinate, and each atom has a direction."""
        masses, (start, middle, end) = self.context.masses, passages.positions
        moved = end - start
        share = np.divide(middle - start, moved, out=np.full(moved.shape, 0.5), where=abs(moved) > AT_REST)
        first = -(share * passages.lower[1] + (1 - share) * passages.upper[0])
        second = -(share * passages.upper[1] + (1 - share) * passages.lower[0])
        difference = second - first
        lengths = np.linalg.norm(difference, axis=-1, keepdims=True)
        directions = np.divide(difference, lengths, out=np.zeros(moved.shape), where=lengths > 0)
        paying = (passages.velocities * directions).sum(axis=-1, keepdims=True) * directions
        sums = dot(difference, difference / masses), dot(first, second / masses)
        return _Crossings(passages.gaps[1], *sums, self._kinetic(paying) + passages.heights, paying)
