"""The nuclear-ensemble spectrum, and the sample that it comes from."""

import numpy as np
import pytest
from scipy import constants, integrate, stats

from aiida_msml.engine.analysis.spectrum import absorption
from aiida_msml.engine.jobs.dynamics_tasks import run_direct_dynamics
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.settings.jobs import JobDescription
from tests.engine.molecules import morse, water_modes
from tests.engine.planted import kinetics_of


def test_the_area_of_a_band_gives_back_its_oscillator_strength():
    """f = 4.319e-9 x the integral of the molar absorptivity (L/mol/cm) over the wavenumber."""
    gaps = np.random.default_rng(0).normal([4, 6], 0.2, (500, 2))
    found = absorption(gaps, np.tile([0.3, 0.05], (500, 1)), None)
    absorptivities = found["bands"] * 1e-16 * constants.Avogadro / (1000 * np.log(10))
    areas = integrate.trapezoid(absorptivities, 8065.544 * found["energy"])
    assert found["kind"] == "cross_section" and 4.319e-9 * areas == pytest.approx([0.3, 0.05], rel=2e-3)


def test_the_band_covers_a_known_density_and_missing_strengths_are_not_taken_for_dark():
    random, covered = np.random.default_rng(0), []
    for _ in range(60):
        gaps = np.vstack([random.normal(4, 0.2, (200, 1)), [[np.nan]]])
        found = absorption(gaps, np.nan * gaps, 0.2)
        truth = stats.norm(4, np.hypot(0.2, 0.2 / 2.3548)).pdf(found["energy"])
        covered += list(((found["lower"] <= truth) & (truth <= found["upper"]))[abs(found["energy"] - 4) < 0.3])
    assert (found["kind"], found["samples"]) == ("density_of_transitions", 200) and 0.92 < np.mean(covered) < 0.98


def test_an_excitation_window_does_not_change_the_spectrum(tmp_path):
    water_modes().write(tmp_path / "modes.h5")
    spectra, spreads = [], []
    for window in (None, {"half_width": 0.05}):
        settings = {"reference": {"method": "morse"}, "trajectories": 50, "duration": 1, "excitation_window": window}
        description = JobDescription(task="direct_dynamics", settings=settings, files={"modes": ["modes.h5"]})
        run_direct_dynamics(Job(description, tmp_path))
        with open_ensemble(tmp_path / "ensemble.h5") as ensemble:
            spectra.append(kinetics_of(ensemble, spectrum={"unfiltered_starts": True})["isomers"][0]["spectrum"])
            spreads.append(np.diff(ensemble.energies[:, 0]).std())
    assert spreads[1] < spreads[0] / 3 and spectra[1]["total"] == pytest.approx(spectra[0]["total"], rel=1e-4)


def test_starts_of_unknown_origin_give_a_spectrum_only_on_the_users_word(run):
    ensemble = run(morse(), trajectories=20, duration=1)
    assert kinetics_of(ensemble)["isomers"][0]["spectrum"] is None
    assert kinetics_of(ensemble, spectrum={"unfiltered_starts": True})["isomers"][0]["spectrum"]["samples"] == 20
