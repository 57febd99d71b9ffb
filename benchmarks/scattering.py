"""Fewest switches on Tully's three models, against mudslide."""

import numpy as np
from scipy import stats

from aiida_msml.engine.potentials import tully
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from aiida_msml.engine.units import HARTREE, HBAR
from benchmarks.peers import peer_python
from benchmarks.table import Row

MUDSLIDE = "mudslide==0.12.0"
# Our model, mudslide's name for it, the start in Bohr, and the momenta in atomic units.
MODELS = (
    (tully.single_crossing, "TullySimpleAvoidedCrossing", -4.0, (10, 20, 30)),
    (tully.dual_crossing, "TullyDualAvoidedCrossing", -7.0, (16, 25, 30)),
    (tully.extended_coupling, "TullyExtendedCouplingReflection", -12.0, (10, 20, 30)),
)
STEP_LENGTH = 0.1  # Bohr, at the first speed
LEVEL = 0.05  # for all the comparisons together


def _our_counts(session, model, momentum, start, time_step, steps):
    """Reflected and transmitted on the lower state, then on the upper."""
    from aiida_msml.engine.dynamics.ensemble import run_ensemble

    femtoseconds, path = time_step * HBAR / HARTREE, session.new_folder() / "ensemble.h5"
    times = dict.fromkeys(("duration", "energy_interval"), steps * femtoseconds)
    rule = {"hopping": "fewest-switches", "fewest_switches": {"decoherence": None}}
    settings = EnsembleSettings.parse({"time_step": femtoseconds, **times, **rule})
    starts = tully.incoming(session.size(5000, 50), momentum, start)
    run_ensemble(lambda: tully.ScatteringPotential(model), starts, settings, path, Runtime())
    with open_ensemble(path) as ensemble:
        transmitted = tully.coordinate(ensemble.endings["positions"]) > 0
        return np.bincount(2 * ensemble.states[:, -1] + transmitted, minlength=4)


def scattering(session):
    """Fewest switches on Tully's three models at three momenta each, against mudslide."""
    level = LEVEL / sum(len(momenta) for *_, momenta in MODELS)
    for model, name, start, momenta in MODELS:
        for momentum in momenta:
            # Both sides run for a quarter longer than a free particle takes to reach -start.
            time_step, steps = STEP_LENGTH * tully.MASS / momentum, round(-2.5 * start / STEP_LENGTH)
            run_ = {"momentum": momentum, "start": start, "time_step": time_step, "steps": steps}
            title = f"{model.__name__.replace('_', ' ').capitalize()}, k = {momentum}"
            request = {"model": name, "trajectories": session.size(300, 3), **run_}
            peer = session.measure(f"mudslide, {title}", "mudslide_scattering", request, peer_python(MUDSLIDE))
            counts = np.array([_our_counts(session, model, **run_), peer["counts"]])
            chance = stats.chi2_contingency(counts[:, counts.any(axis=0)]).pvalue
            ours, theirs = counts / counts.sum(axis=1, keepdims=True)
            note = (
                f"reflected and transmitted on S0, then S1: {ours.round(3)} of {counts[0].sum()} against "
                f"{theirs.round(3)} of {counts[1].sum()}; p = {chance:.2g}"
            )
            verdict = "agrees" if chance > level else "DIFFERS"
            yield Row(f"{title}: transmitted on S0", "", ours[1], theirs[1], note=note, status=verdict)
