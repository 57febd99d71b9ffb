"""Tully's fewest-switches surface hopping."""

import numpy as np

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.dynamics import amplitudes
from aiida_msml.engine.dynamics.hops import HopContext, HoppingRule, Hops
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.randomness import derive_seed, uniform
from aiida_msml.engine.settings.hopping import FewestSwitchesSettings


class FewestSwitches(HoppingRule):
    """A random number is drawn for each wait and not for each step, which gives the same statistics for less.

    The wait ends when the chance of having stayed so long falls below that number.
    """

    remembers = ("_amplitudes", "_survivals", "_last_rates", "_vectors", "_gaps")

    def __init__(self, context: HopContext, settings: FewestSwitchesSettings, states: Ints) -> None:
        super().__init__(context)
        self._settings, n_states, size = settings, context.potential.n_states, len(states)
        self._uses_vectors = "couplings" in context.potential.extras
        self._direction = settings.rescale or ("coupling" if self._uses_vectors else "gradient-difference")
        pairs = np.stack(np.triu_indices(n_states, 1), axis=1)
        # Pairs with a state that nothing may hop to come first, and are left out.
        self._first_pair = int((pairs[:, 0] < context.lowest_target).sum())
        self._pairs = np.ascontiguousarray(pairs[self._first_pair :])
        self._pair_numbers = np.zeros((n_states, n_states), int)
        self._pair_numbers[*self._pairs.T] = self._pair_numbers[*self._pairs.T[::-1]] = np.arange(len(self._pairs))

        self._amplitudes = np.eye(n_states, dtype=complex)[states]
        self._survivals = uniform(context.seed, context.trajectories, 0)
        self._rates = np.zeros((2, size, len(self._pairs)))
        self._last_rates = self._rates[1]
        self._gaps = np.zeros((size, len(self._pairs), 2))
        self._vectors = np.zeros((*self._gaps.shape, len(context.masses) if self._uses_vectors else 1, 3))
        self._probabilities = np.zeros((size, n_states))

    def draw(self, before: Swarm, now: Swarm, after: Swarm, step: int) -> Hops | None:
        get, settings, time_step = self._get, self._settings, self.context.time_step
        slots, start, end = get(now.slots), self._levels(before), self._levels(now)
        if self._uses_vectors:
            if step == 1:
                self._follow(before, slots, start)
            # A hop at the last step has changed the velocities, so that step's rates are computed anew.
            amplitudes.rates_from_vectors(slots, get(before.velocities), self._vectors, self._gaps, self._rates[0])
            self._follow(now, slots, end)
            amplitudes.rates_from_vectors(slots, get(now.velocities), self._vectors, self._gaps, self._last_rates)
        else:
            self._rates[0] = self._last_rates
            levels = self._levels(after)
            amplitudes.rates_from_curvature(slots, self._pairs, start, end, levels, time_step, self._last_rates)
        any_hop = amplitudes.propagate(
            slots,
            self._pairs,
            get(now.states),
            start,
            end,
            get(before.kinetic),
            self._rates,
            time_step,
            settings.substeps,
            -1.0 if settings.decoherence is None else settings.decoherence,
            self._amplitudes,
            self._survivals,
            self._probabilities,
        )
        return self._hops(now, after, slots, step) if any_hop else None

    def _follow(self, swarm: Swarm, slots: Ints, levels: Floats) -> None:
        couplings = np.ascontiguousarray(self._get(swarm.couplings)[:, self._first_pair :])
        amplitudes.follow_vectors(slots, self._pairs, levels, couplings, self._vectors, self._gaps)

    def _levels(self, swarm: Swarm) -> Floats:
        return np.ascontiguousarray(self._get(swarm.energies))

    def _hops(self, now: Swarm, after: Swarm, slots: Ints, step: int) -> Hops:
        rows = np.flatnonzero(self._survivals[slots] >= 1)
        seed, numbers = self.context.seed, self.context.trajectories[slots[rows]]
        self._survivals[slots[rows]] = uniform(seed, numbers, step)
        sums = self._probabilities[rows].cumsum(axis=1)
        targets = (sums > uniform(derive_seed(seed, "target"), numbers, step)[:, None] * sums[:, -1:]).argmax(axis=1)
        sources, paying = self._get(now.states)[rows], None
        if self._direction != "momentum":
            if self._direction == "coupling":
                forces = self._vectors[slots[rows], self._pair_numbers[sources, targets], 0]
            else:
                both = self._gradients(self._get(now.positions)[rows], np.stack([sources, targets], 1), rows, after)
                forces = both[:, 1] - both[:, 0]
            paying = self._along(forces, self._get(now.velocities)[rows])
        probabilities = self._probabilities[rows, targets].clip(max=1)
        return self._settle(now, rows, targets, probabilities, paying, self._settings.reverse_frustrated)
