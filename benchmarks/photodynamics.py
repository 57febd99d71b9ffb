"""Hexafluorobutene on inverse-distance networks: what each hopping rule gives, what a step costs, and a nanosecond.

MSML_HEXAFLUOROBUTENE_MODEL may name a model file with couplings, which saves training one.
"""

import os
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from aiida_msml.engine.analysis.kinetics import analyse_kinetics
from aiida_msml.engine.analysis.rules import RuleClasses, values_of
from aiida_msml.engine.formats.extxyz import read_extxyz
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.records.frames import write_dataset
from aiida_msml.engine.records.thresholds import Thresholds
from aiida_msml.engine.settings.jobs import MinimumSettings
from aiida_msml.engine.settings.kinetics import Coordinate, KineticsSettings
from benchmarks.table import Row

BACKBONE = (4, 0, 1, 8)  # the double bond joins atoms 0 and 1, which carry the hydrogens 2 and 3
LONGEST_BOND = 1.6  # Angstrom, from carbon to hydrogen
OWN_HYDROGENS = {"atoms": [(0, 2), (1, 3)], "combine": "max"}
INTACT = {**OWN_HYDROGENS, "below": LONGEST_BOND}
KINETICS = KineticsSettings(
    products={
        "trans": [INTACT, {"atoms": BACKBONE, "above": 90}],
        "cis": [INTACT, {"atoms": BACKBONE, "below": 90}],
        "carbene": [
            {**OWN_HYDROGENS, "above": LONGEST_BOND},
            {"atoms": [(1, 2), (0, 3)], "combine": "min", "below": LONGEST_BOND},
        ],
    }
)
# Of the 2,100 training points only three are carbenes, so a model breaks on the way to one.
MIGRATING = ("carbene", "broken as carbene", "broken as other")
CONDITIONS = {"time_step": 0.5, "duration": 500, "temperature": 300, "thermostat": {}}
# The data come from half a picosecond. At 300 K, slow motions leave them within tens of picoseconds, and break the run.
LONG_RUN_KELVIN = 50
CURVATURE = {"hopping": "fewest-switches", "fewest_switches": {"couplings": "curvature"}}
# Each rule's settings, and what the paper's own networks gave with it.
RULES = {
    "Landau-Zener": ({"hopping": "landau-zener"}, ""),
    "Zhu-Nakamura": ({"hopping": "zhu-nakamura"}, ""),
    "Zhu-Nakamura, three-point": (
        {"hopping": "zhu-nakamura", "zhu_nakamura": {"form": "three-point"}},
        "; its networks: 29.0 fs, trans:cis 3.5, trans:carbene 1.1",
    ),
    "Fewest switches, vectors": (
        {"hopping": "fewest-switches", "fewest_switches": {"couplings": "vectors"}},
        "; its networks: 71.0 fs",
    ),
    "Fewest switches, curvature": (CURVATURE, ""),
}
LARGE_NETWORK = {
    "descriptor": {"kind": "inverse-distance", "invariant": False},
    "network": {"hidden": [500, 500, 500], "activation": "leaky-softplus"},
}


@cache
def _labels(session):
    [frames] = read_extxyz(session.data("hexafluorobutene/train.extxyz"))
    return frames


def _train(session, title, frames, settings):
    write_dataset(path := session.new_folder() / "dataset.h5", [frames])
    return session.run_job(title, "train", settings, {"dataset": path})["folder"] / "model.safetensors"


@cache
def _default_model(session):
    if given := os.environ.get("MSML_HEXAFLUOROBUTENE_MODEL"):
        return Path(given).resolve()
    settings = {"descriptor": {"kind": "inverse-distance"}, "extras": ["couplings"], **session.size({}, {"steps": 400})}
    return _train(session, "training the default network", _labels(session), settings)


@cache
def _large_models(session):
    """The data has two states, so a copy of S1 that lies 2 eV higher stands in for the third."""
    frames = _labels(session)
    energies, forces = frames.energies[:, [0, 1, 1]] + [0, 0, 2], frames.forces[:, [0, 1, 1]]
    three = replace(frames, energies=energies, forces=forces, couplings=None)
    settings = {**LARGE_NETWORK, "steps": session.size(1000, 2)}
    return [_train(session, "training a 3x500 network", three, {**settings, "seed": seed}) for seed in (0, 1)]


def _is_trans(positions):
    return values_of(Coordinate(atoms=BACKBONE), positions) > 90


@cache
def _trans_modes(session):
    from aiida_msml.engine.potentials.learned import load_potential
    from aiida_msml.engine.sampling.minimum import find_minimum

    trans = _labels(session)[_is_trans(_labels(session).positions)]
    potential = load_potential(_default_model(session), trans.molecule, Runtime())
    modes, _ = find_minimum(
        potential, trans.molecule, trans.positions[trans.energies[:, 0].argmin()], MinimumSettings()
    )
    modes.write(path := session.scratch / "trans-hexafluorobutene.h5")
    return path


def _run(session, title, settings, **files):
    files = {"model": _default_model(session), "modes": _trans_modes(session), **files}
    session.run_job("warm-up", "ensemble", {**settings, "trajectories": 1, "duration": 5}, files)
    job = session.run_job(title, "ensemble", settings, files)
    return job, open_ensemble(job["folder"] / "ensemble.h5")


def _returns_to_trans(ensemble):
    """The number of the first trajectory that ends whole, in the ground state, as the reactant."""
    classes = RuleClasses(KINETICS.products)
    is_trans = classes(ensemble.endings["positions"]) == classes.names.index("trans")
    return int((is_trans & (ensemble.states[:, -1] == 0)).argmax())


def _rule_settings(session, name):
    return {**CONDITIONS, **RULES[name][0], **session.size({"trajectories": 1000}, {"trajectories": 8, "duration": 60})}


def hexafluorobutene(session):
    """1,000 hexafluorobutene trajectories of 500 fs with each hopping rule, beside the PyRAI2MD paper."""
    for name, (_, theirs) in RULES.items():
        with _run(session, name, _rule_settings(session, name))[1] as ensemble:
            [found] = analyse_kinetics(ensemble, KINETICS)["isomers"]
        half_life, products = found["half_life"], found["products"]["rules"]
        gap = next((f"{hops['gap']['mean']:.2f} eV" for hops in found["hops"] if hops["target"] == 0), "none")
        band = f"{half_life['lower']} to {half_life['upper']} fs"
        note = f"95 %: {band}; mean gap at last hops {gap}; peer: the paper's CASSCF, 0.51 eV{theirs}"
        yield Row(f"{name}: S1 half-life", "fs", half_life["value"], 33.5, note=note)
        counts = Counter({one["name"]: one["yield"]["count"] for one in products["products"] if one["yield"]})
        counts.update({f"broken as {one['name']}": one["count"] for one in products["lost_as"]})
        note = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        for product, kinds, reference in (("cis", ["cis"], 2.8), ("carbene or migrating", MIGRATING, 1.6)):
            count = sum(counts[kind] for kind in kinds)
            yield Row(
                f"{name}: trans to {product}", ": 1", counts["trans"] / count if count else None, reference, note=note
            )


def step_times(session):
    """A step with two 3x500 inverse-distance networks, 12 atoms and 3 states, alone and in an ensemble."""
    main, auxiliary = _large_models(session)
    (thresholds := session.scratch / "thresholds.json").write_bytes(Thresholds([0.1] * 3).encode())
    for name, rule, bar, theirs in (
        ("Zhu-Nakamura", {"hopping": "zhu-nakamura"}, 0.04, 1.24),
        ("Curvature fewest switches", CURVATURE, 0.08, 2.75),
    ):
        number = 0  # of the trajectory that runs alone: one that stayed whole in the ensemble
        for count, duration, limit in ((512, 250, bar), (1, 10_000, 0.3)):
            settings = {**CONDITIONS, **rule, "trajectories": count, "duration": session.size(duration, 5)}
            settings["thermostat"] = {
                "temperature": LONG_RUN_KELVIN,
                "time_constant": 20,
            }  # or these rough models break
            files = {"model": main, "auxiliary_model": auxiliary, "thresholds": thresholds}
            job, opened = _run(session, f"{name}, {count}", {**settings, "first_trajectory": number}, **files)
            with opened as ensemble:
                summary, number = ensemble.summary(), _returns_to_trans(ensemble)
            note = (
                f"the whole job, {summary['steps_taken']:,} steps and {summary['hops']} hops, with a thermostat and "
                f"a second network's energies at every step; PyRAI2MD took {theirs} ms on another machine"
            )
            milliseconds = 1000 * job["seconds"] / summary["steps_taken"]
            yield Row(f"{name}, {count} at a time", "ms a step", milliseconds, bar=limit, note=note)


def nanosecond(session):
    """1 ns of hexafluorobutene from S1 on the default inverse-distance network: time, memory and energy drift."""
    settings = {**_rule_settings(session, "Zhu-Nakamura"), "thermostat": {"temperature": LONG_RUN_KELVIN}}
    settings["trajectories"] = min(settings["trajectories"], 32)
    with _run(session, "Zhu-Nakamura", settings)[1] as ensemble:
        number = _returns_to_trans(ensemble)
    settings |= {"trajectories": 1, "first_trajectory": number, "energy_interval": 100, "geometry_interval": 1000}
    duration = session.size(1_000_000, 1000)
    short, _ = _run(session, "a tenth", {**settings, "duration": duration / 10})
    job, opened = _run(session, "the whole", {**settings, "duration": duration})
    with opened as ensemble:
        energies, summary = ensemble.conserved_energies(0), ensemble.summary()
    status = "" if summary["steps_taken"] == ensemble.steps else "FAILED"
    note = (
        f"trajectory {number}, the first that returns to trans: {summary['steps_taken']:,} steps, {summary['outcomes']}"
    )
    yield Row("1 ns at 0.5 fs", "s", job["seconds"], bar=600, note=note, status=status)
    size = (job["folder"] / "ensemble.h5").stat().st_size
    note = f"{short['peak_gb']:.3f} GB for a tenth of it; the file has {size / 1e6:.1f} MB"
    yield Row("Its peak memory", "GB", job["peak_gb"], note=note)
    whole, late = energies[-1] - energies[[0, min(10, len(energies) - 1)]]
    note = f"{whole:+.4f} eV at the end, {late:+.4f} eV of it after the first ps"
    yield Row("Largest drift of its extended energy", "eV", float(abs(energies - energies[0]).max()), note=note)
