"""Ensembles that are written down rather than run, so that their lifetimes and products are known."""

from io import BytesIO

import h5py
import numpy as np

from aiida_msml.engine.analysis.kinetics import analyse_kinetics
from aiida_msml.engine.records.ensemble import Ensemble, Outcome, create_ensemble, ending_type, hop_type
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from aiida_msml.engine.settings.kinetics import KineticsSettings

STEP = 2.0  # fs
DIFLUOROETHENE = Molecule((6, 6, 9, 1, 9, 1))
ETHENE = Molecule((6, 6, 1, 1, 1, 1))
TORSION = [2, 0, 1, 4]
BY_TORSION = {"cis": {"atoms": TORSION, "below": 90}, "trans": {"atoms": TORSION, "above": 90}}


def alkene(twist, molecule=DIFLUOROETHENE):
    """Geometries (..., 6, 3) with the dihedral 2-0-1-4 at `twist` degrees. Atom 0 carries 2 and 3."""
    twist = np.radians(np.asarray(twist, dtype=float))
    positions = np.zeros((*twist.shape, 6, 3))
    positions[..., 1, 0] = 1.33
    for atom, (carbon, outward, side) in enumerate([(0, -1, 1), (0, -1, -1), (1, 1, 1), (1, 1, -1)], 2):
        length, turn = 1.08 if molecule.numbers[atom] == 1 else 1.33, carbon * twist
        arm = [0.5 * outward + 0 * turn, 0.866 * side * np.cos(turn), 0.866 * side * np.sin(turn)]
        positions[..., atom, :] = positions[..., carbon, :] + length * np.stack(arm, axis=-1)
    return positions


def planted_file(decays, positions, molecule=DIFLUOROETHENE, ends=np.inf, outcome=Outcome.ENERGY_DRIFT, **columns):
    """Each trajectory hops from S1 to S0 at its time in `decays`, and has the `outcome` if it `ends` early."""
    count, frames = positions.shape[:2]
    steps, rows = np.arange(frames), np.arange(count)
    hop_steps, end_steps = np.ceil(np.asarray(decays) / STEP), np.broadcast_to(np.floor(np.divide(ends, STEP)), count)
    endings = np.zeros(count, ending_type(molecule.n_atoms))
    endings["trajectory"], endings["uncertain_step"], endings["step"] = rows, -1, np.minimum(end_steps, frames - 1)
    endings["outcome"] = np.where(end_steps < frames - 1, outcome, Outcome.COMPLETED)
    endings["positions"] = positions[rows, endings["step"]]
    for name, values in columns.items():
        endings[name] = values
    hopping = rows[hop_steps <= endings["step"]]
    hops = np.zeros(len(hopping), hop_type(molecule.n_atoms))
    hops["trajectory"], hops["step"], hops["source"], hops["gap"] = hopping, hop_steps[hopping], 1, 0.1
    hops["positions"] = positions[hopping, hops["step"]]
    settings = EnsembleSettings(time_step=STEP, duration=STEP * (frames - 1), geometry_interval=STEP)
    running, stream = steps <= endings["step"][:, None], BytesIO()
    with create_ensemble(stream, molecule, 2, count, settings) as file:
        file["states"][:] = np.where(running, steps < hop_steps[:, None], -1)
        file["positions"][:] = np.where(running[..., None, None], positions, np.nan)
        file["endings"], file["hops"] = endings, hops
    return stream


def planted(*arguments, **options):
    return Ensemble([h5py.File(planted_file(*arguments, **options), "r+")])


def isomerising(decays, turns, duration=200, molecule=DIFLUOROETHENE):
    """Geometries that twist from cis to 90 degrees at the decay, and within 10 fs on to trans if they `turn`."""
    since = STEP * np.arange(int(duration / STEP) + 1) - np.asarray(decays, dtype=float)[:, None]
    away = np.minimum(abs(since) / 10, 1) * np.where((since > 0) & np.asarray(turns)[:, None], 90, -90)
    return alkene(90 + away, molecule)


def kinetics_of(ensemble, **settings):
    return analyse_kinetics(ensemble, KineticsSettings.parse({"resamples": 100, **settings}))


def yields_of(isomer, scheme="bonding"):
    products = isomer["products"][scheme]["products"]
    return {product["name"]: product["yield"] for product in products if product["yield"]["value"]}
