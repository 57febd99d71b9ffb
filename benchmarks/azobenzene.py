"""Azobenzene on the published model: lifetimes, yields and decay modes, against Martyka et al."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from aiida_msml.engine.geometry import measure
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.learned import load_potential
from aiida_msml.engine.records.kinetics import decode_kinetics
from aiida_msml.engine.sampling.internal_coordinates import interpolate
from aiida_msml.engine.sampling.normal_modes import hessian, normal_modes
from benchmarks.decay_modes import modes_row
from benchmarks.dynamics import ensemble_settings
from benchmarks.molecules import AZOBENZENE, converted_model, minimum_modes
from benchmarks.table import Row

TRANS = replace(AZOBENZENE, minimum="azobenzene/azobenzene_trans_eq.npz")
TORSION, RING_TWIST = [2, 0, 1, 8], [1, 0, 2, 3]
PRODUCTS = {"cis": {"atoms": TORSION, "below": 60}, "trans": {"atoms": TORSION, "above": 60}}
PHOTONS = {"cis": 2.89, "trans": 2.53}  # eV


def _ensemble(session, isomer, trajectories, duration, modes=None, **more):
    path = session.scratch / f"{isomer}.h5"
    if modes is None:
        modes = minimum_modes(session, TRANS if isomer == "trans" else AZOBENZENE)
    else:
        path = session.new_folder() / path.name
    modes.write(path)
    settings = ensemble_settings(session, trajectories, 0.5, duration)
    settings.update(excitation_window={"centre": PHOTONS[isomer]}, **more)
    files = {"model": converted_model(session, AZOBENZENE), "modes": path}
    return session.run_job(f"{trajectories} from {isomer}", "ensemble", settings, files)["folder"] / "ensemble.h5"


def _kinetics(session, ensemble, product):
    """Of the one isomer, and of its product."""
    job = session.run_job("kinetics", "kinetics", {"products": PRODUCTS}, {"ensemble": ensemble})
    [found] = decode_kinetics((job["folder"] / "kinetics.json").read_bytes())["isomers"]
    scheme = found["products"]["rules"]
    return found, next(({**one, "time": scheme["time"]} for one in scheme["products"] if one["name"] == product), None)


def _range(value):
    return f"95 %: {value['lower']:.3g} to {value['upper']:.3g}"


def _rows(session, work, ensemble, product, lifetime, share):
    found, made = _kinetics(session, ensemble, product)
    if fit := found["lifetime"]:
        note = f"{_range(fit)}; half-life {found['half_life']['value']} fs; {found['lost']} lost"
        yield Row(f"{work}: lifetime", "fs", fit["value"], lifetime, note=note)
    if made and made["yield"]:
        yield Row(f"{work}: yield", "", made["yield"]["value"], share, note=_range(made["yield"]))


def cis(session):
    """1,000 cis-azobenzene trajectories of 400 fs, and 300 of 3 ps. The peer's figures are the paper's."""
    ensemble = _ensemble(session, "cis", 1000, 400)
    yield from _rows(session, "Cis", ensemble, "trans", 53.0, 0.67)
    yield modes_row(session, "Decay modes of cis: 400,000 frames", ensemble)
    yield modes_row(session, "Decay modes of cis: 100,000 frames", _ensemble(session, "cis", 250, 400), bar=300)
    found, made = _kinetics(session, _ensemble(session, "cis", 300, 3000, geometry_interval=2), "trans")
    if made and made["yield"]:
        times = [time for time in (250, 400, 600, 1000, 2000) if time <= made["time"][-1]]
        shares = ", ".join(f"{np.interp(time, made['time'], made['populations']):.2f} at {time} fs" for time in times)
        note = f"{_range(made['yield'])}; {found['lost']} lost; {shares}"
        yield Row("Cis, 3 ps: yield", "", made["yield"]["value"], 0.56, note=note)


def trans(session):
    """1,000 trans-azobenzene trajectories of 1 ps, and 400 each from two flatter starts."""
    ensemble = _ensemble(session, "trans", 1000, 1000)
    yield from _rows(session, "Trans", ensemble, "cis", 387, 0.25)
    yield modes_row(session, "Decay modes of trans: 1,000,000 frames", ensemble)
    for modes, energy in _flatter_starts(session):
        torsion, twist = abs(np.degrees(measure(modes.positions[[TORSION, RING_TWIST]])))
        work = f"Trans at {torsion:.1f} degrees, rings turned by {180 - twist:.0f}, {1000 * energy:.0f} meV higher"
        yield from _rows(session, work, _ensemble(session, "trans", 400, 1000, modes), "cis", 387, 0.25)


def _flatter_starts(session):
    """Halfway from the model's twisted minimum to its best planar geometry, and that one, with their energies.

    The few imaginary frequencies are under 50i cm-1. They are taken as real, and so are raised to the floor.
    """
    twisted = minimum_modes(session, TRANS)
    molecule, centred = twisted.molecule, twisted.positions - twisted.positions.mean(axis=0)
    potential = load_potential(converted_model(session, AZOBENZENE), molecule, Runtime())
    start, lowest = centred @ np.linalg.svd(centred)[2].T, potential.evaluate_states(centred[None], []).energies[0, 0]

    def in_plane(flat):
        return np.pad(flat.reshape(-1, 2), [(0, 0), (0, 1)])

    def energy_and_gradient(flat):
        found = potential.evaluate_states(in_plane(flat)[None], [0])
        return found.energies[0, 0] - lowest, found.gradients.reshape(-1, 3)[:, :2].ravel().astype(float)

    planar = in_plane(minimize(energy_and_gradient, start[:, :2].ravel(), jac=True).x)
    for positions in interpolate(molecule, planar, start, 2)[1::-1]:
        modes = normal_modes(molecule, positions, hessian(potential, positions))
        energy = potential.evaluate_states(positions[None], []).energies[0, 0] - lowest
        yield replace(modes, frequencies=abs(modes.frequencies)), energy
