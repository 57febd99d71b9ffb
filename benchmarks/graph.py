"""A long study under a real daemon, and then every query on its graph.

    python -m benchmarks.graph run FOLDER [ITERATIONS]   runs the study in a new profile, which stays in FOLDER
    python -m benchmarks.graph time FOLDER               measures that profile; `rows` gives the same as JSON

FOLDER's path must be short, since the broker's sockets go there.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from io import StringIO
from pathlib import Path

import psutil
import yaml
from ase.build import molecule
from scipy.optimize import minimize

from aiida_msml.cli import main
from aiida_msml.engine.potentials.morse import MorsePotential
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.stand_ins import MorseSettings
from benchmarks.overhead import SCRIPTS
from benchmarks.processes import ROOT, Failed, run
from benchmarks.table import Row, render

ITERATIONS, LABELS = 100, 300
SAMPLES_FILE = "daemon.jsonl"
SAMPLE_SECONDS = 2
STUDY = "long study"


def study_settings(iterations):
    """The least work that never converges: each trajectory drifts in its first step, and offers that frame."""
    return {
        "structures": "start.xyz",
        "reference": {"method": "morse"},
        "resources": {"cores": 1},
        "training": {
            "network": {"hidden": [8]},
            "descriptor": {"radial_shifts": 2, "angular_shifts": 1, "sections": 1},
        },
        "dynamics": {"trajectories": 10, "duration": 1, "max_energy_drift": 1e-14},
        "learning": {
            "initial_set": {"step": LABELS // 2, "max_points": LABELS},
            "training_steps": 2,
            "trajectories": LABELS * 5 // 3,  # some Wigner samples have overlapping atoms
            "gap_driven_trajectories": 0,
            "points_per_iteration": LABELS,
            "trust": {"frames": 10},
            "max_iterations": iterations,
            "max_labels": 2 * LABELS * iterations,
        },
    }


def relaxed_start():
    """On the Morse toy, atoms form a cluster. With more than eight, its bonds are too many for the optimiser."""
    atoms = molecule("C2H6")
    potential = MorsePotential(Molecule(tuple(atoms.numbers)), 2, MorseSettings().coupling)

    def ground_state(flat):
        found = potential.evaluate_states(flat.reshape(1, -1, 3), [0])
        return found.energies[0, 0], found.gradients.ravel()

    atoms.rattle(0.1, seed=0)
    atoms.positions = minimize(ground_state, atoms.positions.ravel(), jac=True, tol=1e-7).x.reshape(-1, 3)
    return atoms


def call(home, program, *arguments):
    path = os.pathsep.join([str(SCRIPTS), os.environ.get("PATH", os.defpath)])
    return run([SCRIPTS / program, *arguments], home, AIIDA_PATH=home, PATH=path)


def load_profile_in(home):
    os.environ["AIIDA_PATH"] = str(home)
    from aiida import load_profile

    return load_profile()


def run_study(home, iterations):
    """Logs the worker's memory and CPU time as it goes."""
    relaxed_start().write(home / "start.xyz", format="xyz")
    (home / "study.yaml").write_text(yaml.safe_dump(study_settings(iterations)))
    try:
        call(home, "msml", "setup")
        _, submitted = call(home, "msml", "run", "study.yaml", "--label", STUDY, "--detach", "--json")
        load_profile_in(home)
        _watch(json.loads(submitted)["uuid"], home / SAMPLES_FILE)
    finally:
        with suppress(Failed):  # on a busy machine, the daemon takes longer to stop than `verdi` waits
            call(home, "verdi", "daemon", "stop")


def _watch(uuid, log):
    from aiida import orm
    from aiida.engine.daemon.client import get_daemon_client

    from aiida_msml.data_types import ModelData

    study, daemon = orm.load_node(uuid), psutil.Process(get_daemon_client().get_daemon_pid())
    [worker] = [child for child in daemon.children() if "worker" in child.cmdline()]
    while not study.is_terminated:
        iteration = orm.QueryBuilder().append(ModelData).count() // 2
        sample = {"iteration": iteration, "mb": worker.memory_info().rss / 1e6, "cpu": sum(worker.cpu_times()[:2])}
        with log.open("a") as file:
            print(json.dumps(sample), file=file)
        time.sleep(SAMPLE_SECONDS)


def graph(session):
    """Queries, storage and the daemon's memory in a study of 100 iterations and 30,000 labels."""
    # Not within the scratch folder, because the paths of the broker's sockets must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        module = [sys.executable, "-m", "benchmarks.graph"]  # a process can load only one AiiDA folder
        run([*module, "run", home, session.size(ITERATIONS, 2)], ROOT)
        yield from (Row(**fields) for fields in json.loads(run([*module, "rows", home], ROOT)[1]))


def measure(home):
    load_profile_in(home)
    yield from _daemon_rows(home)
    yield from _storage_rows(home)
    yield from _query_rows(home)


def _daemon_rows(home):
    """The first fifth of the iterations is left for imports and caches to settle."""
    memory, cpu = defaultdict(list), {}
    for sample in map(json.loads, (home / SAMPLES_FILE).read_text().splitlines()):
        memory[sample["iteration"]].append(sample["mb"])
        cpu.setdefault(sample["iteration"], sample["cpu"])
    last = max(memory)
    width = max(1, last // 10)
    early, late = (range(stop - width, stop) for stop in (max(last // 5 + width, 1), last))
    spans = " and ".join(f"{span[0]}-{span[-1]}" for span in (early, late))
    before, after = (statistics.median(mb for one in span for mb in memory[one]) for span in (early, late))
    note = f"{before:.0f} and {after:.0f} MB in iterations {spans}; peak {max(map(max, memory.values())):.0f} MB"
    yield Row("Worker's memory, late over early", "x", after / before, bar=1.05, note=note)
    before, after = ((cpu[span.stop] - cpu[span.start]) / width for span in (early, late))
    yield Row("Worker's CPU per late iteration", "s", after, note=f"{before:.1f} s per early one; polls count too")


def _storage_rows(home):
    from aiida import orm

    from aiida_msml import queries
    from aiida_msml.data_types import DatasetData, EnsembleData, ModelData
    from aiida_msml.queries.kinds import contents
    from aiida_msml.queries.sources import part_keys

    def files_of(kind):
        return dict(orm.QueryBuilder().append(kind, project=["id", "repository_metadata"]).all())

    parts, datasets = defaultdict(set), files_of(DatasetData)
    for pk, holds in contents(datasets).items():
        parts[holds] |= part_keys(datasets[pk])
    for name, kind in (("ensembles", EnsembleData), ("models", ModelData)):
        parts[name] = set().union(*map(part_keys, files_of(kind).values()))
    storage = load_profile_in(home).storage_config["filepath"]
    repository = orm.load_node(min(datasets)).backend.get_repository()
    sizes = {name: sum(len(repository.get_object_content(key)) for key in keys) / 1e6 for name, keys in parts.items()}
    [dataset] = queries.find_datasets()
    raw = sum(array.nbytes for block in dataset.blocks() for array in (block.positions, block.energies, block.forces))
    note = f"{sizes['labels']:.1f} MB for {dataset.size:,} labels of {raw / 1e6:.1f} MB"
    yield Row("Labels, stored over raw", "x", sizes["labels"] * 1e6 / raw, bar=2, note=note)
    whole, database = (
        sum(path.stat().st_size for path in Path(storage).glob(pattern) if path.is_file()) / 1e6
        for pattern in ("container/**/*", "database.sqlite*")
    )
    shares = ", ".join(f"{name} {size:.1f}" for name, size in sizes.items())
    nodes = orm.QueryBuilder().append(orm.Node).count()
    yield Row("Whole repository", "MB", whole, note=f"{shares}; beside {database:.0f} MB of database, {nodes:,} nodes")


def _query_rows(home):
    from aiida_msml import queries
    from aiida_msml.engine.formats.extxyz import write_extxyz
    from aiida_msml.workchains.lookup import find_node

    study, [dataset] = find_node(STUDY), queries.find_datasets()
    history = queries.study_history(study)
    model = history[-1]["model"]
    # The oldest frame from a trajectory lies behind the most joins, and the newest behind the most parts.
    oldest, newest = history[0]["training_size"], dataset.size - 1
    write_extxyz(home / "frame.xyz", [dataset.frames()[0][oldest : oldest + 1]])
    commands = {
        "list": [],
        "list, filtered": ["--formula", "CH3CH3", "--level", "morse", "--states", 2, "--max-energy-mae", 100, "--all"],
        "list, all": ["--all"],
        "lineage of the study: history and time": [study.pk],
        "lineage of the last model: warm starts and ensembles": [model],
        "lineage of the dataset": [dataset.pk],
        "lineage of an ensemble": [queries.ensembles_using(find_node(model))[0]["pk"]],
        "lineage of an old frame": [dataset.pk, "--frame", oldest],
        "lineage of the newest frame": [dataset.pk, "--frame", newest],
        "lineage of a geometry": [dataset.pk, "--geometry", home / "frame.xyz"],
    }
    for title, options in commands.items():
        arguments = [title.split()[0].rstrip(","), *map(str, options)]
        started, cpu = time.perf_counter(), time.process_time()
        with redirect_stdout(StringIO()):
            main(arguments, standalone_mode=False)
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        children = sum(os.times()[2:4])
        whole, _ = call(home, "msml", *arguments)
        note = (
            f"{cpu:.2f} s of CPU; with the process's start {whole:.1f} s, {sum(os.times()[2:4]) - children:.1f} of CPU"
        )
        yield Row(title, "s", seconds, bar=2, note=note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["run", "time", "rows"])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("iterations", type=int, nargs="?", default=ITERATIONS)
    given = parser.parse_args()
    if given.action == "run":
        given.folder.mkdir(exist_ok=True)
        run_study(given.folder, given.iterations)
    elif given.action == "rows":
        print(json.dumps([asdict(row) for row in measure(given.folder)]))
    else:
        print(render([("graph", row) for row in measure(given.folder)], judged=True))
