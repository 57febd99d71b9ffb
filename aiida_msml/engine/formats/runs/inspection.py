"""What looks wrong in a trajectory that was read."""

import re
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import squareform

from aiida_msml.engine.arrays import Floats, Ints
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.formats.runs.run import MAX_STATE_NUMBERS, SERIES, Run, of_state
from aiida_msml.engine.geometry import pair_distances
from aiida_msml.engine.records.ensemble import BROKEN, Outcome
from aiida_msml.engine.records.molecule import BONDED_FRACTION, OVERLAP_FRACTION
from aiida_msml.engine.settings.dynamics import MAX_STEPS

SHORT_FRACTION = 0.65  # of a covalent bond; triple bonds have 0.77
MAX_SPEED = 1.0  # Angstrom / fs, which a proton has at 50 eV
ENERGY_JUMP = 0.3  # eV between frames
ENERGY_DRIFT = 0.5  # eV from the start
BLOCK_DISTANCES = 2**20
NAMED_FRAMES = 3
STATE_NAME = re.compile(r"[A-Za-z][\w()+/'-]{0,20}")  # they head the columns of spreadsheets


def _frames(run: Run, rows: Ints) -> str:
    named = ", ".join(f"step {run.steps[row]} ({run.time_at(row)})" for row in rows[:NAMED_FRAMES])
    return named + (f" and {len(rows) - NAMED_FRAMES} more" if len(rows) > NAMED_FRAMES else "")


def _ended(run: Run, row: int, outcome: Outcome) -> Run:
    hops = None if run.hops is None else run.hops[run.hops["step"] <= run.steps[row]]
    return replace(run[: row + 1], outcome=outcome, hops=hops)


def inspected(run: Run, max_energy_drift: float | None) -> Run:
    """With notes on its frames, and ended where it broke. A trajectory that cannot be used is refused."""
    drawn = run.drawn
    if not len(drawn) or run.steps[drawn[0]] != 0:
        start = f" (its first is at {run.time_at(drawn[0])})" if len(drawn) else ""
        raise InputError(f"its initial geometry is missing{start}")
    if run.positions.shape[1] != run.molecule.n_atoms:
        raise InputError("its geometries do not fit its atoms")
    if not all(map(STATE_NAME.fullmatch, run.state_names)):
        raise InputError("its `state_names` are not names such as S0 or T1(-1)")
    if run.steps[-1] > MAX_STEPS:
        raise InputError(f"it has over {MAX_STEPS:,} steps")
    if run.states.min() < 0 or run.states.max() >= (run.n_states or MAX_STATE_NUMBERS):
        raise InputError(f"it is in a state that is not one of its {run.n_states}")
    stretches = squareform(pair_distances(run.positions[0]) / run.molecule.bond_lengths)
    nearest = np.median(np.where(stretches > 0, stretches, np.inf).min(axis=1))
    if not SHORT_FRACTION < nearest < BONDED_FRACTION:
        raise InputError(
            f"its bonds are {nearest:.2g} times as long as usual, so its unit of length is not as expected"
        )

    written = np.arange(len(run.steps)) if run.has_geometry is None else np.flatnonzero(run.has_geometry)
    if len(bad := np.setdiff1d(written, drawn)):
        run = run.noting(f"A position is not finite at {_frames(run, bad[:1])}, so it counts as broken there.")
        run = _ended(run, int(drawn[drawn < bad[0]][-1]), Outcome.NON_FINITE)
    run = run[: run.drawn[-1] + 1]
    for name in SERIES:
        if (values := getattr(run, name)) is not None and np.isinf(values).any():
            values[np.isinf(values)] = np.nan
            run = run.noting(f"Some of its {name.replace('_', ' ')} are infinite, and left out.")
    return _check_energy(_check_motion(_check_bonds(run)), max_energy_drift)


def _check_bonds(run: Run) -> Run:
    drawn, bonds = run.drawn, run.molecule.bond_lengths
    blocks = np.array_split(drawn, -(-len(drawn) * len(bonds) // BLOCK_DISTANCES))
    shortest = np.concatenate([(pair_distances(run.positions[rows]) / bonds).min(axis=1) for rows in blocks])

    def closest(row: int) -> str:
        return "{} is only {:.2f} Angstrom".format(*run.molecule.closest_pair(run.positions[row]))

    if len(overlaps := drawn[shortest < OVERLAP_FRACTION]) and run.outcome not in BROKEN:
        run = run.noting(f"{closest(overlaps[0])} at {_frames(run, overlaps[:1])}, so it counts as broken there.")
        return _ended(run, int(overlaps[0]), Outcome.OVERLAP)
    short = drawn[shortest < SHORT_FRACTION]
    return run.noting(f"{closest(short[0])} at {_frames(run, short)}.") if len(short) else run


def _check_motion(run: Run) -> Run:
    drawn = run.drawn
    if len(drawn) < 2 or run.time_step is None:
        return run
    intervals = np.diff(run.steps[drawn]) * run.time_step
    velocities = np.diff(run.positions[drawn], axis=0) / intervals[:, None, None]
    if len(leaps := drawn[1:][np.linalg.norm(velocities, axis=2).max(axis=1) > MAX_SPEED]):
        return run.noting(f"An atom leaps to its place at {_frames(run, leaps)}.")
    if run.velocities is not None:
        stated: Floats = (run.velocities[drawn[1:]] + run.velocities[drawn[:-1]]) / 2
        usable = (intervals <= 1) & np.isfinite(stated).all(axis=(1, 2))
        moved, expected = (float(np.linalg.norm(each[usable])) for each in (velocities, stated))
        if expected and not 0.75 < moved / expected < 1.25:
            return run.noting(f"Its atoms move {moved / expected:.2g} times as far as its velocities and times say.")
    return run


def _check_energy(run: Run, max_drift: float | None) -> Run:
    if run.energies is None or run.kinetic_energies is None:
        return run
    total = of_state(run.energies, run.states) + run.kinetic_energies
    total = total if run.bath_energies is None else total + run.bath_energies
    rows = np.flatnonzero(np.isfinite(total))
    drifts = abs(total[rows] - total[rows[:1]])
    if max_drift is not None and len(beyond := rows[drifts > max_drift]):
        run = run.noting(f"Its total energy has drifted too far at {_frames(run, beyond[:1])}: it counts as broken.")
        drawn = run.drawn
        return _ended(run, int(drawn[drawn <= beyond[0]][-1]), Outcome.ENERGY_DRIFT)
    changes = abs(np.diff(total[rows]))
    if len(jumps := rows[1:][changes > ENERGY_JUMP]):
        return run.noting(f"Its total energy jumps by up to {changes.max():.2f} eV, at {_frames(run, jumps)}.")
    if len(beyond := rows[drifts > ENERGY_DRIFT]):
        return run.noting(f"Its total energy drifts by up to {drifts.max():.2f} eV, from {_frames(run, beyond[:1])}.")
    return run
