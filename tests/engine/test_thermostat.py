from dataclasses import replace

import numpy as np
import pytest
from scipy import constants, stats

from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.dynamics.thermostat import NoseHooverVerlet
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.sampling.wigner import sample_initial_conditions
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from tests.engine.molecules import WATER, WATER_POSITIONS, Altered, morse, water_modes

BOLTZMANN = constants.k / constants.e


def test_the_kinetic_energy_is_canonical_in_the_vibrations(run):
    """Water has three. Six or nine degrees of freedom would double or triple the mean."""
    starts = sample_initial_conditions([water_modes()], EnsembleSettings(trajectories=200, initial_state=0), morse())
    starts.positions[:] = WATER_POSITIONS  # some Wigner samples lie high on this model's steep wall
    bath = {"temperature": 600, "time_constant": 10}
    ensemble = run(morse(1), starts, thermostat=bath, energy_interval=50, duration=500)
    assert ensemble.summary()["outcomes"] == {"completed": 200}
    kinetic = ensemble.kinetic_energies[:, 6:].ravel() / (BOLTZMANN * 600)
    assert stats.kstest(kinetic, stats.gamma(3 / 2).cdf).pvalue > 0.01


@pytest.mark.parametrize("hopping", ["landau-zener", "zhu-nakamura", "fewest-switches"])
def test_the_extended_energy_is_conserved_to_second_order_across_hops(run, hopping):
    drifts = []
    for time_step in (0.1, 0.05):
        settings = {"trajectories": 20, "duration": 30, "temperature": 300, "max_energy_drift": 0.1}
        ensemble = run(morse(), hopping=hopping, time_step=time_step, thermostat={"time_constant": 10}, **settings)
        assert ensemble.summary()["hops"] > 5 and not ensemble.summary()["broken"]
        assert np.median(ensemble.bath_energies[:, -1]) > 0.5
        drifts.append(np.median([np.ptp(ensemble.conserved_energies(row)) for row in range(20)]))
    assert 3 < drifts[0] / drifts[1] < 5.5


def test_a_drift_of_the_extended_energy_stops_a_trajectory(run):
    sloping = Altered(morse(), lambda x, found: {"energies": found.energies - 10 * x[:, :1, 0]})
    ensemble = run(sloping, trajectories=4, duration=20, max_energy_drift=0.1, thermostat={"temperature": 300})
    assert ensemble.summary()["outcomes"] == {"energy_drift": 4}


def test_the_chain_retraces_its_steps():
    starts = sample_initial_conditions([water_modes()], EnsembleSettings(trajectories=3), morse())
    integrator = NoseHooverVerlet(morse(), WATER, 0.25, 300, 10, 3, starts.n_modes)
    swarm = Swarm(np.arange(3), np.arange(3), starts.states, starts.positions, starts.velocities)
    integrator.start(swarm)
    for _ in range(2):
        for _ in range(40):
            swarm = integrator.advance(swarm)
        swarm = replace(swarm, velocities=-swarm.velocities, chains=swarm.chains * [[1], [-1]])
    np.testing.assert_allclose(swarm.velocities, starts.velocities, atol=1e-9)
    np.testing.assert_allclose(swarm.chains, 0, atol=1e-8)


@pytest.mark.parametrize(("bath", "cause"), [({}, "0 K"), ({"temperature": 300, "time_constant": 1}, "time_constant")])
def test_a_bath_that_cannot_work_is_refused(bath, cause):
    with pytest.raises(InputError, match=cause):
        EnsembleSettings.parse({"thermostat": bath})
