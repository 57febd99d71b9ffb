"""Our propagator on the published fulvene model, against trajectories from MLatom."""

from dataclasses import replace

import numpy as np
import pytest
from ase.geometry import get_dihedrals
from scipy import stats

from aiida_msml.engine.analysis.populations import populations
from aiida_msml.engine.dynamics.landau_zener import hop_probabilities
from aiida_msml.engine.dynamics.swarm import Swarm
from aiida_msml.engine.formats.mlatom_model import convert_mlatom_model
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.units import HARTREE

SETTINGS = {"time_step": 0.1, "duration": 60}


@pytest.fixture(scope="module")
def mlatom(reference_data):
    return dict(np.load(reference_data / "fulvene" / "fulvene_lzbl.npz"))


@pytest.fixture(scope="module")
def model(reference_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("fulvene") / "model.safetensors"
    convert_mlatom_model(reference_data / "models" / "fulvene_energy_iteration_19.npz", path, 2)
    return path


def starts_of(mlatom, count=220):
    molecule, ones = Molecule(tuple(mlatom["numbers"]), masses=tuple(mlatom["masses"])), np.ones(count, dtype=int)
    positions, velocities = mlatom["initial_positions"][:count], mlatom["initial_velocities"][:count]
    return InitialConditions(molecule, positions, velocities, ones, 0 * ones, 30 * ones)


def test_energies_and_probabilities_agree_step_by_step_up_to_the_first_hop(run, mlatom, model):
    starts, own = starts_of(mlatom, 50), slice(50)
    potential = load_potential(model, starts.molecule, Runtime())
    energies = run(potential, starts, time_step=0.1, duration=30, hopping="none").energies[()]
    steps = np.arange(energies.shape[1])
    on_first_surface = np.cumsum(mlatom["states"][own, steps] != 1, axis=1) == 0
    up_to_hop = np.roll(on_first_surface, 1, axis=1) | (steps == 0)
    deviations = abs(energies - HARTREE * mlatom["energies"][own, steps]).max(axis=2)[up_to_hop]
    assert deviations.max() < 1e-4

    swarm = Swarm(None, np.arange(len(starts)), starts.states, None, None)
    ours = np.zeros(up_to_hop.shape)
    for step in steps[1:-1]:
        found = hop_probabilities(tuple(energies[:, step + i] for i in (-1, 0, 1)), swarm, 0.1, potential.backend)
        ours[:, step] = 0 if found is None else found[:, 0]
    theirs = mlatom["max_probability"][own, steps].clip(0)
    compared = up_to_hop & (steps < steps[-1])
    assert (theirs[compared] > 0.01).sum() > 40
    np.testing.assert_allclose(ours[compared], theirs[compared], atol=0.01)


def hop_classes(positions):
    """Counts of planar, twisted-stretched and twisted-shrunk geometries. Atoms 1 and 4 flank the C=CH2 bond."""
    bond = positions[:, 5] - positions[:, 0]
    angles = [
        get_dihedrals(positions[:, 0] - positions[:, ring], bond, positions[:, hydrogen] - positions[:, 5])
        for ring in (1, 4)
        for hydrogen in (10, 11)
    ]
    twisted = np.mean([np.minimum(angle % 180, 180 - angle % 180) for angle in angles], axis=0) > 30
    stretched = np.linalg.norm(bond, axis=1) > 1.55
    return np.array([(~twisted).sum(), (twisted & stretched).sum(), (twisted & ~stretched).sum()])


def test_populations_and_hop_classes_agree_within_the_statistical_error(run, mlatom, model):
    starts = starts_of(mlatom)
    ensemble = run(load_potential(model, starts.molecule, Runtime()), starts, **SETTINGS)
    ours, theirs = populations(ensemble).populations[1], mlatom["s1_population"]
    assert not ensemble.summary()["broken"]
    for step in (100, 200, 300, 400, 600):
        mean = (ours[step] + theirs[step]) / 2
        assert abs(ours[step] - theirs[step]) < 1.96 * np.sqrt(2 * mean * (1 - mean) / len(starts))
    down = ensemble.hops[ensemble.hops["target"] == 0]
    table = [hop_classes(down["positions"]), hop_classes(mlatom["hop_positions"][mlatom["hop_to"] == 0])]
    assert table[1][0] > 0.9 * table[1].sum() and stats.chi2_contingency(table).pvalue > 0.05


def test_gap_driven_fulvene_reaches_small_gaps_sooner_from_the_ground_state(run, mlatom, model):
    starts = starts_of(mlatom, 40)
    potential, settings = load_potential(model, starts.molecule, Runtime()), {"time_step": 0.25, "duration": 30}
    driven = run(potential, starts, gap_driven={}, **settings)
    on_lower = driven.states[:, 0] == 0
    # The same starts on the ground state, with the same total energy.
    heat = np.sqrt(driven.kinetic_energies[:, 0] / (HARTREE * mlatom["kinetic_energies"][:40, 0]))
    hot = replace(starts, velocities=starts.velocities * heat[:, None, None], states=0 * starts.states)
    plain = run(potential, hot, hopping="none", **settings)
    reached = [(np.diff(one.energies[()], axis=2)[on_lower] < 0.82).any(axis=(1, 2)).mean() for one in (driven, plain)]
    assert reached[0] > reached[1] + 0.5


@pytest.mark.parametrize(
    "extra",
    [
        {"stop_after_ground_state": 1},
        {"gap_driven": {}},
        {"hopping": "zhu-nakamura", "thermostat": {"temperature": 300}},
        {"hopping": "fewest-switches"},
    ],
)
def test_the_loop_gives_the_same_on_torch_tensors(run, mlatom, model, torch_device, extra):
    starts = starts_of(mlatom, 6)
    settings = {"time_step": 0.25, "duration": 12, "hop_probability_tolerance": 0.1, "thresholds": [1, 1], **extra}
    on_numpy = run(load_potential(model, starts.molecule, Runtime(), model), starts, **settings)
    on_torch = run(load_potential(model, starts.molecule, Runtime(device=torch_device), model), starts, **settings)
    assert len(on_numpy.hops) or "gap_driven" in extra
    np.testing.assert_array_equal(on_torch.states[()], on_numpy.states[()])
    np.testing.assert_allclose(on_torch.positions[()], on_numpy.positions[()], atol=1e-3)
