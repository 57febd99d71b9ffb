"""A whole study with a known answer: a published model is the reference method, so the true populations are known.

    python benchmarks/active_learning.py fulvene --seed 0 --json

The study runs under a daemon, in a profile of its own. Then the reference and the learned models run trajectories from
the same initial conditions. `population_error` is the largest difference in any population at any time.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from aiida_msml.engine.records.kinetics import decode_kinetics
from benchmarks import azobenzene
from benchmarks.molecules import AZOBENZENE, FULVENE, System, converted_model, minimum_modes
from benchmarks.processes import reference_data
from benchmarks.profiles import new_profile
from benchmarks.session import Session

TEST_SEED = 1_000_003  # of the initial conditions that no study sees


@dataclass(frozen=True)
class Start:
    system: System
    test: dict  # the settings of its test ensemble


@dataclass(frozen=True)
class Case:
    starts: list[Start]
    dynamics: dict
    trajectories: int
    products: dict


CASES = {
    "fulvene": Case([Start(FULVENE, {})], {"time_step": 0.1, "duration": 60}, 10_000, {}),
    "azobenzene": Case(
        [
            Start(AZOBENZENE, {"duration": 400, "excitation_window": {"centre": azobenzene.PHOTONS["cis"]}}),
            Start(azobenzene.TRANS, {"excitation_window": {"centre": azobenzene.PHOTONS["trans"]}}),
        ],
        {"time_step": 0.5, "duration": 1000},
        2000,
        azobenzene.PRODUCTS,
    ),
}


def run_study(session, case, arguments):
    """Its result, and each iteration's row of the history with the `file` of its model."""
    system = case.starts[0].system
    study = {
        "structures": [str(session.data(start.system.minimum).with_suffix(".xyz")) for start in case.starts],
        "reference": {"method": "model", "model": "published", "states": system.n_states},
        "seed": arguments.seed,
        "dynamics": {**case.dynamics, "trajectories": 20},  # the test ensembles take its place
        "analysis": {"decay_modes": {"enabled": False}},
    }
    (path := session.scratch / "study.yaml").write_text(yaml.safe_dump(study))
    options = ["--protocol", arguments.protocol, *(f"--set={text}" for text in arguments.set)]
    with new_profile() as (call, _):
        call("msml", "import", "model", converted_model(session, system), "--label", "published")
        seconds, output = call("msml", "run", path, *options, "--json")
        result = json.loads(output)
        script = Path(__file__).with_name("workers") / "study_models.py"
        rows = json.loads(call("verdi", "run", script, result["pk"], session.scratch)[1])
    return {**result, "seconds": seconds}, rows


def kinetics_on(session, case, start, model, trajectories, cores):
    minimum_modes(session, start.system).write(modes := session.scratch / Path(start.system.minimum).name)
    settings = {**case.dynamics, **start.test, "trajectories": trajectories, "seed": TEST_SEED}
    files = {"model": converted_model(session, start.system), "modes": modes}
    job = session.run_job(f"reference, {trajectories} trajectories", "ensemble", settings, files, cores)
    if model:
        files = {"model": model, "initial_conditions": job["folder"] / "sampled_conditions.h5"}
        job = session.run_job(Path(model).stem, "ensemble", {**settings, "excitation_window": None}, files, cores)
    files = {"ensemble": job["folder"] / "ensemble.h5"}
    folder = session.run_job("kinetics", "kinetics", {"products": case.products}, files)["folder"]
    return decode_kinetics((folder / "kinetics.json").read_bytes())["isomers"][0]


def compare(session, case, model, trajectories, cores):
    """For each starting isomer. Once every trajectory has broken, the error counts as 1."""
    rows = []
    for start in case.starts:
        true, learned = (kinetics_on(session, case, start, one, trajectories, cores) for one in (None, model))
        apart = abs(np.array(true["populations"], float) - np.array(learned["populations"], float))
        sides = {"reference": _observables(true), "learned": _observables(learned)}
        rows.append({"population_error": float(np.nan_to_num(apart, nan=1).max()), **sides})
    return rows


def _observables(kinetics):
    products = kinetics["products"].get("rules", {}).get("products", [])
    return {
        "lost": kinetics["lost"],
        **{name: kinetics[name] and kinetics[name]["value"] for name in ("half_life", "lifetime")},
        "yields": {product["name"]: product["yield"]["value"] for product in products if product["yield"]},
    }


def worst(isomers):
    return max(isomer["population_error"] for isomer in isomers)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("molecule", choices=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--protocol", default="balanced")
    parser.add_argument("--set", action="append", default=[], metavar="A.B=VALUE", help="a setting of the study")
    parser.add_argument("--trajectories", type=int, help="to test the final model with (default: 10,000 or 2,000)")
    parser.add_argument("--each", type=int, default=1000, metavar="N", help="for each iteration's model; 0 for none")
    parser.add_argument("--cores", type=int, default=2, help="of those tests")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    case = CASES[arguments.molecule]
    with tempfile.TemporaryDirectory(prefix="msml-benchmarks-") as scratch:
        session = Session(Path(scratch), reference_data(), quick=False)
        study, history = run_study(session, case, arguments)
        print(study["message"], file=sys.stderr)
        [final] = (row["file"] for row in history if row["model"] == study["model"])
        isomers = compare(session, case, final, arguments.trajectories or case.trajectories, arguments.cores)
        for row in history if arguments.each else []:
            row["population_error"] = worst(compare(session, case, row["file"], arguments.each, arguments.cores))
    shown = ("iteration", "training_size", "labels", "certain", "seconds", "population_error")
    result = {
        **{key: study[key] for key in ("labels", "converged", "iterations", "seconds", "true_mae")},
        "population_error": worst(isomers),
        "isomers": isomers,
        "history": [{key: row[key] for key in shown if key in row} for row in history],
    }
    print(json.dumps(result) if arguments.json else yaml.safe_dump(result, default_flow_style=None, sort_keys=False))


if __name__ == "__main__":
    main()
