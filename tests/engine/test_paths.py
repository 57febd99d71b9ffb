"""Crossing points, minima, paths and scans, against analytic surfaces and scipy's optimisers and integrators."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

from aiida_msml.engine.errors import CalculationError, InputError
from aiida_msml.engine.geometry import pair_distances
from aiida_msml.engine.paths.explorer import Explorer
from aiida_msml.engine.paths.starts import path_starts
from aiida_msml.engine.potentials.base import Potential, Prediction, Runtime
from aiida_msml.engine.potentials.labelling import label_batches
from aiida_msml.engine.records.frames import Frames, join_frames, make_origins
from aiida_msml.engine.settings.paths import PathSettings
from tests.engine.molecules import WATER, WATER_POSITIONS, Altered, morse

ANGLE = {"atoms": [1, 0, 2], "start": 40, "stop": 100, "points": 3}
BOND = {"atoms": [0, 1], "start": 1.0, "stop": 1.3, "points": 2}


def explore(potential, start=WATER_POSITIONS, **settings):
    settings = PathSettings.parse({"reference": {"method": "morse"}, **settings})
    explorer = Explorer(potential, WATER, settings, Runtime())
    summary = explorer.run(np.reshape(start, (-1, 3, 3)))
    return summary, join_frames(explorer.labelled)[0], explorer.failed


def triangle(first, second, degrees):
    angle = np.radians(degrees)
    return np.array([[0, 0, 0], [first, 0, 0], [second * np.cos(angle), second * np.sin(angle), 0]])


def energy(potential, positions, state):
    return potential.evaluate_states(positions[None], []).energies[0, state]


class Cone(Potential):
    """A tilted bowl +- sqrt(9 x^2 + 4 y^2 + rounding^2), where x, y and z are the distances less 1.2 Angstrom.

    The seam is x = y = 0, and is lowest at z = 0.1, where the bowl is at 0.
    """

    n_states = 2

    def __init__(self, rounding=0.0, tilt=4.0):
        self.rounding, self.tilt = rounding, tilt

    def energies(self, positions):
        x, y, z = np.moveaxis(pair_distances(positions) - 1.2, -1, 0)
        bowl = self.tilt * x + 10 * (x**2 + y**2 + (z - 0.1) ** 2) + 5 * x * z
        return bowl[..., None] + np.sqrt(9 * x**2 + 4 * y**2 + self.rounding**2)[..., None] * [-1, 1]

    def evaluate(self, positions, gradient_states):
        steps = 1e-7 * np.eye(9).reshape(9, 1, 3, 3)
        slopes = (self.energies(positions + steps) - self.energies(positions - steps)) / 2e-7
        gradients = np.moveaxis(slopes, 0, -1).reshape(-1, 2, 3, 3)
        return Prediction(self.energies(positions), np.take_along_axis(gradients, gradient_states[..., None, None], 1))


@pytest.mark.parametrize("rounding", [0, 0.03, 0.15])
def test_the_crossing_point_of_a_sharp_or_rounded_cone(rounding):
    summary, frames, _ = explore(Cone(rounding), triangle(1.0, 1.4, 80), kind="crossing")
    assert pair_distances(frames.positions[0]) == pytest.approx([1.2, 1.2, 1.3], abs=4e-3)
    assert frames.energies.mean() == pytest.approx(0, abs=0.015)
    assert summary["gap"] == pytest.approx(2 * rounding, abs=0.01) and summary["rounded"] == bool(rounding)


def test_the_morse_crossing_point_is_the_lowest_where_the_diabats_meet():
    def first_diabat(q):
        return energy(morse(states=1), triangle(*q), 0)

    def separation(q):
        return energy(morse(), triangle(*q), 0) + energy(morse(), triangle(*q), 1) - 2 * first_diabat(q)

    seam = minimize(first_diabat, [1.3, 1.3, 40], constraints={"type": "eq", "fun": separation}, tol=1e-10)
    _, frames, _ = explore(morse(), kind="crossing")
    assert frames.energies.mean() == pytest.approx(seam.fun, abs=0.01)
    assert pair_distances(frames.positions[0]) == pytest.approx(pair_distances(triangle(*seam.x)), abs=5e-3)


@pytest.mark.parametrize(
    ("potential", "settings", "cause"),
    [
        (Cone(0.4), {"kind": "crossing"}, "stay 0.80 eV apart"),
        (Cone(), {"kind": "crossing", "max_steps": 2}, "No crossing point was found in 2 steps"),
        (Cone(tilt=0), {"kind": "minimum", "max_steps": 25}, "may instead fall to a crossing point"),
        (morse(), {"kind": "scan", "max_steps": 1, "scan": {"coordinates": [BOND], "relaxed": True}}, "not converged"),
    ],
)
def test_an_unconverged_point_is_no_result(potential, settings, cause):
    with pytest.raises(CalculationError, match=cause):
        explore(potential, triangle(1.0, 1.4, 80), **settings)


def test_an_excited_minimum_has_the_extras_asked_for():
    best = minimize(lambda q: energy(morse(), triangle(*q), 1), [1.2, 1.2, 40], tol=1e-8)
    summary, frames, _ = explore(morse(), kind="minimum", reference={"method": "morse", "extras": ["couplings"]})
    assert pair_distances(frames.positions[0]) == pytest.approx(pair_distances(triangle(*best.x)), abs=1e-3)
    assert min(summary["frequencies"]) > 0 and frames.couplings.shape == (1, 1, 3, 3)


def test_the_minimum_energy_path_is_the_mass_weighted_gradient_flow():
    start, masses = triangle(1.0, 1.6, 70), np.array(WATER.masses)[:, None]
    summary, frames, _ = explore(morse(), start, kind="mep", mep={"step": 0.05})

    def flow(_, flat):
        return -(morse().evaluate_states(flat.reshape(1, 3, 3), [1]).gradients[0, 0] / masses).ravel()

    solution = solve_ivp(flow, (0, 20), start.ravel(), "LSODA", dense_output=True, rtol=1e-7, atol=1e-9)
    exact = solution.sol(np.linspace(0, 1, 4000) ** 3 * 20).T.reshape(-1, 3, 3)
    misses = np.linalg.norm(pair_distances(frames.positions)[:, None] - pair_distances(exact), axis=2).min(axis=1)
    assert len(frames) > 10 and misses.max() < 3e-3
    assert summary["end"] == "minimum" and summary["problem"] is None and (np.diff(frames.energies[:, 1]) <= 0).all()
    length = np.linalg.norm(np.diff(exact, axis=0) * np.sqrt(masses), axis=(1, 2)).sum()
    assert summary["coordinates"][-1] == pytest.approx([length], rel=0.02)


def test_a_path_ends_at_a_crossing_or_says_that_it_has_not_ended():
    summary, frames, _ = explore(Cone(tilt=0), triangle(1.0, 1.4, 80), kind="mep")
    assert summary["end"] == "crossing" and np.diff(frames.energies[-1]) < 0.1 < np.diff(frames.energies[-2])
    summary, frames, _ = explore(morse(), kind="mep", mep={"max_points": 3})
    assert len(frames) == 3 and summary["end"] is None and "has not ended" in summary["problem"]


@pytest.mark.parametrize(
    ("fails", "cause"),
    [
        (lambda count, gradients, bond: count > 1, "Hessian failed"),
        (lambda count, gradients, bond: not gradients and bond > 1.05, "gap could not be computed"),
    ],
)
def test_a_path_whose_end_cannot_be_confirmed_keeps_its_points_and_has_no_end(fails, cause):
    def fail(positions, found):
        factor = np.nan if fails(*found.gradients.shape[:2], pair_distances(positions)[0, 0]) else 1
        return {"energies": factor * found.energies, "gradients": factor * found.gradients}

    summary, frames, _ = explore(Altered(morse(), fail), kind="mep")
    assert len(frames) > 1 and summary["end"] is None and cause in summary["problem"]


def test_a_straight_start_leads_past_its_saddle_point_to_the_minimum():
    summary, frames, _ = explore(morse(), np.array([[0, 0, 0], [1.0, 0, 0], [-1.0, 0, 0]]), kind="mep", state=0)
    assert summary["end"] == "minimum"
    assert pair_distances(frames.positions[-1]) == pytest.approx(pair_distances(WATER_POSITIONS), abs=5e-3)


def test_a_rigid_scan_changes_nothing_else():
    summary, frames, _ = explore(morse(), triangle(1.0, 1.4, 120), kind="scan", scan={"coordinates": [ANGLE, BOND]})
    assert summary["axes"] == ["H1-O0-H2 (degrees)", "O0-H1 (Angstrom)"]
    assert summary["coordinates"] == [[angle, bond] for angle in (40, 70, 100) for bond in (1.0, 1.3)]
    expected = [triangle(bond, 1.4, angle) for angle, bond in summary["coordinates"]]
    assert pair_distances(frames.positions) == pytest.approx(pair_distances(np.array(expected)), abs=1e-5)


def test_a_relaxed_scan_is_lowest_in_the_free_coordinate():
    summary, frames, _ = explore(morse(), kind="scan", scan={"coordinates": [ANGLE, BOND], "relaxed": True})
    assert len(frames) == 6
    for (angle, bond), positions, energies in zip(
        summary["coordinates"], frames.positions, frames.energies, strict=True
    ):
        free = pair_distances(positions)[1]
        best = minimize(lambda r, b=bond, a=angle: energy(morse(), triangle(b, r[0], a), 1), [free + 0.05])
        assert energies[1] == pytest.approx(best.fun, abs=1e-3)
        assert Atoms("OHH", positions).get_angle(1, 0, 2) == pytest.approx(angle, abs=0.05)


def test_a_failed_point_of_a_scan_is_set_aside():
    def fail_midway(positions, found):
        lost = abs(pair_distances(positions)[:, 0] - 1.15) < 0.05
        return {"gradients": np.where(lost[:, None, None, None], np.nan, found.gradients)}

    scan = {"coordinates": [{**BOND, "points": 3}], "relaxed": True}
    summary, frames, [failed] = explore(Altered(morse(), fail_midway), kind="scan", scan=scan)
    assert summary["coordinates"] == [[1.0], [1.3]] and frames.origins["step"].tolist() == [0, 2]
    assert failed.failure_reasons() == ["not converged"] and summary["problem"].startswith("1 of 3 points")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "crossing", "state": 0}, "raise `state`"),
        ({"kind": "crossing", "reference": {"method": "cis"}}, "cannot describe a crossing"),
        ({"kind": "mep", "state": 2}, "There is no state 2"),
        ({"kind": "mep", "frame": 2}, "from -2 to 1"),
        ({"kind": "interpolation"}, "two or more"),
        ({"kind": "scan"}, "go together"),
        ({"kind": "scan", "scan": {"coordinates": [{**ANGLE, "stop": 180}]}}, "between 10 and 175 degrees"),
        ({"kind": "scan", "scan": {"coordinates": [{**BOND, "atoms": [0, 3]}]}}, "There is no atom 3"),
        ({"kind": "scan", "scan": {"coordinates": [BOND, {**BOND, "atoms": [1, 0]}]}}, "same coordinate twice"),
        ({"kind": "scan", "scan": {"coordinates": [ANGLE, {**BOND, "points": 9000}]}}, "over the limit"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    two = Frames.unlabelled(WATER, [WATER_POSITIONS] * 2, make_origins(2, ""))
    with pytest.raises(InputError, match=cause):
        path_starts([[two]], PathSettings.parse({"frame": -1, **settings}))


def test_structures_of_other_molecules_are_refused():
    water = Frames.unlabelled(WATER, WATER_POSITIONS, make_origins(1, ""))
    cation = replace(water, molecule=replace(WATER, charge=1))
    with pytest.raises(InputError, match="same charge"):
        path_starts([[water], [cation]], PathSettings(kind="interpolation"))


def test_only_a_path_is_labelled_frame_by_frame():
    _, path, _ = explore(morse(), kind="scan", scan={"coordinates": [BOND]})
    mixed = replace(path, origins=make_origins(2, ["scan", "wigner"]))
    sizes = [list(map(len, label_batches(*case))) for case in ((path, True), (path, False), (mixed, True))]
    assert sizes == [[1, 1], [2], [2]]
