"""Plugs together the parts that an ensemble's settings ask for."""

import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.dynamics import stops
from aiida_msml.engine.dynamics.hop_uncertainty import HopUncertainty
from aiida_msml.engine.dynamics.integrators import GapDrivenVerlet, Verlet
from aiida_msml.engine.dynamics.landau_zener import LandauZener
from aiida_msml.engine.dynamics.propagator import Propagator
from aiida_msml.engine.dynamics.recorder import Recorder
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.settings.dynamics import EnsembleSettings


def assemble(
    potential: Potential,
    starts: InitialConditions,
    settings: EnsembleSettings,
    recorder: Recorder,
    thresholds: Floats | None,
) -> Propagator:
    backend, molecule, time_step = potential.backend, starts.molecule, settings.time_step
    trajectories, size = recorder.endings["trajectory"].astype(np.int64), len(starts)

    # Gap-driven dynamics has no conserved energy to check.
    max_drift = np.inf if settings.gap_driven else settings.max_energy_drift
    conditions: list[stops.Stop] = [stops.Broken(molecule, size, backend, max_drift)]
    if thresholds is not None:
        conditions.append(stops.Uncertain(thresholds, starts.positions.shape, backend, settings.stop_factor))
    if settings.decay_gap is not None:
        conditions.append(stops.Decayed(settings.decay_gap))

    propagator = Propagator(Verlet(potential, molecule, time_step), recorder, conditions)
    if settings.gap_driven:
        propagator.integrator = GapDrivenVerlet(
            potential, molecule, time_step, settings.gap_driven, settings.seed, trajectories
        )
    elif settings.hopping == "landau-zener":
        reservoirs = 1 / starts.n_modes if settings.reduced_reservoir else np.ones(size)
        lowest_target = 0 if settings.decay_gap is None else 1
        propagator.hopping = LandauZener(backend, time_step, settings.seed, trajectories, reservoirs, lowest_target)
        if settings.stop_after_ground_state is not None:
            conditions.append(stops.Relaxed(round(settings.stop_after_ground_state / time_step), size, backend))
    if settings.hop_probability_tolerance is not None:
        propagator.observers.append(HopUncertainty(settings.hop_probability_tolerance, time_step, backend, recorder))
    return propagator
