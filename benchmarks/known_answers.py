"""Molecules whose true dynamics can be run, and how far a learned model's is from that."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import yaml

from aiida_msml.engine.formats.extxyz import read_extxyz
from aiida_msml.engine.records.frames import write_dataset
from aiida_msml.engine.records.kinetics import decode_kinetics
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.settings.jobs import JOB_FILE, SUMMARY_FILE
from benchmarks import azobenzene
from benchmarks.molecules import AZOBENZENE, FULVENE, converted_model, minimum_modes
from benchmarks.processes import ROOT, run
from benchmarks.profiles import SCRIPTS

KEPT = ROOT / "benchmarks" / ".references"
TEST_SEED = 1_000_003  # of the initial conditions that no study sees
EXAMPLES = ROOT / "examples"


def kept_job(name, task, settings, files, cores):
    """The reference's side takes up to hours and is the same for every study, so it is run once, and can be resumed."""
    folder, job = KEPT / name, {"task": task, "settings": settings}
    if (folder / SUMMARY_FILE).exists() and "error" not in json.loads((folder / SUMMARY_FILE).read_text()):
        if job.items() <= json.loads((folder / JOB_FILE).read_text()).items():
            return folder
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    inputs = {port: [str(path)] for port, path in files.items()}
    (folder / JOB_FILE).write_text(json.dumps({**job, "files": inputs, "cores": cores}))
    run([SCRIPTS / "msml-engine", JOB_FILE], folder, cores)
    return folder


@dataclass(frozen=True)
class PublishedModel:
    """The reference method is a published model. `starts` has each isomer's system and its own settings."""

    starts: dict
    dynamics: dict
    trajectories: int
    products: dict = field(default_factory=dict)
    repeats = 1

    def study(self, session, call):
        [first, *_] = systems = [system for system, _ in self.starts.values()]
        call("msml", "import", "model", converted_model(session, first), "--label", "published")
        return {
            "structures": [str(session.data(system.minimum).with_suffix(".xyz")) for system in systems],
            "reference": {"method": "model", "model": "published", "states": first.n_states},
            "dynamics": self.dynamics,
            "analysis": {"kinetics": {"products": self.products}},
        }

    def references(self, session, trajectories, cores):
        """For each starting isomer: the settings of its trajectories, and the folder of the true ones."""
        for name, (system, own) in self.starts.items():
            minimum_modes(session, system).write(modes := session.scratch / f"{name}.h5")
            settings = {**self.dynamics, **own, "trajectories": trajectories, "seed": TEST_SEED}
            settings.update(dict.fromkeys(("geometry_interval", "energy_interval"), settings["duration"] / 20))
            files = {"model": converted_model(session, self.starts[next(iter(self.starts))][0]), "modes": modes}
            yield settings, kept_job(f"{name}-{trajectories}", "ensemble", settings, files, cores)


@dataclass(frozen=True)
class DirectDynamics:
    """An example study, against trajectories on its quantum chemistry itself."""

    name: str
    trajectories: int
    time_step: float = 0.5  # fs; each step costs a label
    repeats = 20  # of each initial condition on the model, with other random numbers, to take out its side's noise
    products: dict = field(default_factory=dict)

    def study(self, *_):
        content = yaml.safe_load((EXAMPLES / f"{self.name}.yaml").read_text())
        return {**content, "structures": str(EXAMPLES / content["structures"])}

    def references(self, session, trajectories, cores):
        study = self.study()
        [start] = read_extxyz(Path(study["structures"]))
        write_dataset(structure := session.scratch / "structure.h5", [start])
        method = {"reference": study["reference"]}
        settings = {**method, "charge": start.molecule.charge}
        minimum = kept_job(f"{self.name}-minimum", "minimum", settings, {"structure": structure}, cores)
        settings = {**study["dynamics"], "trajectories": trajectories, "seed": TEST_SEED, "time_step": self.time_step}
        files = {"modes": minimum / "modes.h5", "guides": minimum / "dataset.h5"}
        yield settings, kept_job(f"{self.name}-{trajectories}", "direct_dynamics", method | settings, files, cores)


CASES = {
    "fulvene": PublishedModel({"fulvene": (FULVENE, {})}, {"time_step": 0.1, "duration": 60}, 10_000),
    "azobenzene": PublishedModel(
        {
            "cis": (AZOBENZENE, {"duration": 400, "excitation_window": {"centre": azobenzene.PHOTONS["cis"]}}),
            "trans": (azobenzene.TRANS, {"excitation_window": {"centre": azobenzene.PHOTONS["trans"]}}),
        },
        {"time_step": 0.5, "duration": 1000},
        2000,
        azobenzene.PRODUCTS,
    ),
    "methaniminium": DirectDynamics("methaniminium", 104),
}


def compare(session, case, model, trajectories, cores):
    """For each starting isomer. Once every trajectory has broken, the error counts as 1."""
    rows = []
    for settings, folder in case.references(session, trajectories, cores):
        starts = InitialConditions.read(folder / "sampled_conditions.h5")
        starts[np.tile(np.arange(len(starts)), case.repeats)].write(repeated := session.new_folder() / "starts.h5")
        files = {"model": model, "initial_conditions": repeated}
        job = session.run_job(Path(model).stem, "ensemble", {**settings, "excitation_window": None}, files, cores)
        true, learned = (_kinetics(session, case, each / "ensemble.h5") for each in (folder, job["folder"]))
        apart = abs(np.array(true["populations"], float) - np.array(learned["populations"], float))
        sides = {"reference": _observables(true), "learned": _observables(learned)}
        rows.append({"population_error": float(np.nan_to_num(apart, nan=1).max()), **sides})
    return rows


def _kinetics(session, case, ensemble):
    folder = session.run_job("kinetics", "kinetics", {"products": case.products}, {"ensemble": ensemble})["folder"]
    return decode_kinetics((folder / "kinetics.json").read_bytes())["isomers"][0]


def _observables(kinetics):
    products = kinetics["products"].get("rules", {}).get("products", [])
    return {
        "lost": kinetics["lost"],
        **{name: kinetics[name] and kinetics[name]["value"] for name in ("half_life", "lifetime")},
        "yields": {product["name"]: product["yield"]["value"] for product in products if product["yield"]},
    }
