"""Plugs together the parts that an ensemble's settings ask for."""

import numpy as np

from aiida_msml.engine.arrays import Ints
from aiida_msml.engine.dynamics import stops
from aiida_msml.engine.dynamics.fewest_switches import FewestSwitches
from aiida_msml.engine.dynamics.hop_uncertainty import HopUncertainty
from aiida_msml.engine.dynamics.hops import HopContext, HoppingRule
from aiida_msml.engine.dynamics.integrators import GapDrivenVerlet, Verlet
from aiida_msml.engine.dynamics.landau_zener import LandauZener
from aiida_msml.engine.dynamics.propagator import Propagator
from aiida_msml.engine.dynamics.recorder import Recorder
from aiida_msml.engine.dynamics.thermostat import NoseHooverVerlet
from aiida_msml.engine.dynamics.zhu_nakamura import ZhuNakamura
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.records.thresholds import Thresholds
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from aiida_msml.engine.units import AMU


def assemble(
    potential: Potential,
    starts: InitialConditions,
    settings: EnsembleSettings,
    recorder: Recorder,
    thresholds: Thresholds | None,
) -> Propagator:
    backend, time_step, size = potential.backend, settings.time_step, len(starts)
    trajectories = recorder.endings["trajectory"].astype(np.int64)

    # Gap-driven dynamics has no conserved energy to check.
    max_drift = np.inf if settings.gap_driven else settings.max_energy_drift
    conditions: list[stops.Stop] = [stops.Broken(starts.molecule, size, backend, max_drift)]
    if thresholds is not None:
        rules = settings.stop_factor, settings.offer_least_certain
        conditions.append(stops.Uncertain(thresholds, starts.positions.shape, backend, *rules))
    if settings.decay_gap is not None and potential.n_states > 1:
        conditions.append(stops.Decayed(settings.decay_gap))
    may_hop = settings.hopping != "none" and not settings.gap_driven
    if may_hop and settings.stop_after_ground_state is not None:
        conditions.append(stops.Relaxed(round(settings.stop_after_ground_state / time_step), size, backend))

    hopping = _hopping_rule(potential, starts, settings, trajectories) if may_hop else None
    propagator = Propagator(_integrator(potential, starts, settings, trajectories), recorder, conditions, hopping)
    if settings.hop_probability_tolerance is not None:
        propagator.observers.append(HopUncertainty(settings.hop_probability_tolerance, time_step, backend, recorder))
    return propagator


def _integrator(
    potential: Potential, starts: InitialConditions, settings: EnsembleSettings, trajectories: Ints
) -> Verlet:
    common = potential, starts.molecule, settings.time_step
    if settings.gap_driven:
        return GapDrivenVerlet(*common, settings.gap_driven, settings.seed, trajectories)
    if bath := settings.thermostat:
        temperature = bath.temperature or settings.temperature
        return NoseHooverVerlet(*common, temperature, bath.time_constant, bath.links, starts.n_modes)
    return Verlet(*common)


def _hopping_rule(
    potential: Potential, starts: InitialConditions, settings: EnsembleSettings, trajectories: Ints
) -> HoppingRule | None:
    context = HopContext(
        potential,
        masses=AMU * np.array(starts.molecule.masses)[:, None],
        time_step=settings.time_step,
        seed=settings.seed,
        trajectories=trajectories,
        reservoirs=1 / starts.n_modes if settings.reduced_reservoir else np.ones(len(starts)),
        lowest_target=0 if settings.decay_gap is None else 1,
    )
    if settings.hopping == "zhu-nakamura":
        return ZhuNakamura(context, settings.zhu_nakamura)
    if settings.hopping == "fewest-switches":
        coupled = potential.n_states - context.lowest_target > 1
        return FewestSwitches(context, settings.fewest_switches, starts.states) if coupled else None
    return LandauZener(context)
