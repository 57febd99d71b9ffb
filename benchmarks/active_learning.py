"""A whole study with a known answer: the true populations are those of a published model, or of direct dynamics.

    python benchmarks/active_learning.py fulvene --seed 0 --json

The study runs under a daemon, in a profile of its own. Then the reference and the learned models run trajectories from
the same initial conditions. `population_error` is the largest difference in any population at any time. The
reference's trajectories are kept in benchmarks/.references for later runs.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import yaml

from aiida_msml.engine.settings.base import merge
from benchmarks.known_answers import CASES, compare
from benchmarks.processes import reference_data
from benchmarks.profiles import new_profile
from benchmarks.session import Session

# The test ensembles take the place of the study's own.
NO_PRODUCTION = {"dynamics": {"trajectories": 20}, "analysis": {"decay_modes": {"enabled": False}}}
SHOWN = ("iteration", "training_size", "labels", "certain", "trusted", "stability", "seconds", "population_error")


def run_study(session, case, arguments):
    """Its result, and each iteration's row of the history with the `file` of its model."""
    options = ["--protocol", arguments.protocol, *(f"--set={text}" for text in arguments.set)]
    with new_profile() as (call, _):
        study = merge(case.study(session, call), {**NO_PRODUCTION, "seed": arguments.seed})
        (path := session.scratch / "study.yaml").write_text(json.dumps(study))  # YAML would write aliases
        seconds, output = call("msml", "run", path, *options, "--json")
        result = json.loads(output)
        script = Path(__file__).with_name("workers") / "study_models.py"
        rows = json.loads(call("verdi", "run", script, result["pk"], arguments.keep or session.scratch)[1])
    return {**result, "seconds": seconds}, [{**row, "trusted": row["trust"] and row["trust"]["passed"]} for row in rows]


def worst(isomers):
    return max(isomer["population_error"] for isomer in isomers)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("molecule", choices=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--protocol", default="balanced")
    parser.add_argument("--set", action="append", default=[], metavar="A.B=VALUE", help="a setting of the study")
    parser.add_argument("--trajectories", type=int, help="to test the final model with (default: by molecule)")
    parser.add_argument("--each", type=int, default=2000, metavar="N", help="at most, for the others; 0 for none")
    parser.add_argument("--cores", type=int, default=2, help="of those tests")
    parser.add_argument("--keep", type=lambda name: Path(name).resolve(), help="a folder for the models and labels")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    case = CASES[arguments.molecule]
    trajectories = arguments.trajectories or case.trajectories
    with tempfile.TemporaryDirectory(prefix="msml-benchmarks-") as scratch:
        session = Session(Path(scratch), reference_data(), quick=False)
        study, history = run_study(session, case, arguments)
        print(study["message"], file=sys.stderr)
        [final] = (row for row in history if row["model"] == study["model"])
        isomers = compare(session, case, final["file"], trajectories, arguments.cores)
        final["population_error"] = worst(isomers)
        for row in history if (each := min(arguments.each, trajectories)) else []:
            if row is not final:
                row["population_error"] = worst(compare(session, case, row["file"], each, arguments.cores))
    result = {
        **{key: study[key] for key in ("labels", "converged", "iterations", "seconds", "true_mae")},
        "population_error": final["population_error"],
        "isomers": isomers,
        "history": [{key: row[key] for key in SHOWN if key in row} for row in history],
    }
    print(json.dumps(result) if arguments.json else yaml.safe_dump(result, default_flow_style=None, sort_keys=False))


if __name__ == "__main__":
    main()
