"""The search for decay modes: against DADApy, on planted coordinates, and on the published models."""

import numpy as np

from aiida_msml.engine.analysis.decay.channels import find_channels
from aiida_msml.engine.analysis.decay.halves import features_of
from aiida_msml.engine.analysis.decay.motions import Motions
from aiida_msml.engine.analysis.decay.sample import sample_channels
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.settings.decay import DecayModesSettings, ImbalanceSettings
from benchmarks import peers
from benchmarks.dynamics import fulvene_ensemble
from benchmarks.planted import write_planted
from benchmarks.table import Row

PAPER = ImbalanceSettings(neighbours=60, epochs=50, exhaustive=True, exclude_own_trajectory=False)
FEATURES = (
    *("C0-C5 stretch", "C2-C3 stretch", "C0-C1 stretch (mean of 2)", "C1-C0-C5-H10 torsion"),
    *("C1-C0-C4 angle", "C5 pyramidalisation"),
)
PLANTED = {(1, 2): "C1-O2 stretch", (1, 2, 3): "C1-O2-H3 angle", (0, 1, 2, 3): "C0-C1-O2-H3 torsion"}


def _write_problem(session):
    """Six coordinates of fulvene, and its gap, in 1,000 frames."""
    settings, path = DecayModesSettings(), session.scratch / "imbalance.npz"
    with open_ensemble(fulvene_ensemble(session)) as ensemble:
        [sample] = sample_channels(ensemble, findings := find_channels(ensemble, settings), settings)
    motions = Motions(sample.molecule, findings.channels[0].bonds, fold=True).internal(sample.positions)
    features = features_of([motion for motion in motions if motion.name in FEATURES], sample).frames(slice(1000))
    np.savez(path, **vars(features), target=sample.gaps[None, :1000], trajectories=sample.trajectories[:1000])
    return path


def imbalance(session):
    """The greedy DII search on 6 features and 1,000 frames, against DADApy, in CPU time."""
    problem = _write_problem(session)

    def search(title, worker, settings, **options):
        return session.measure(title, worker, {"problem": problem, "settings": settings.resolved()}, **options)

    search("warm-up", "greedy_search", ImbalanceSettings(features=2))
    theirs = search("DADApy", "dadapy_search", PAPER, python=peers.dadapy_python())
    for name, settings, bar, aim in (("Equal settings", PAPER, 20, None), ("Defaults", ImbalanceSettings(), 100, 200)):
        ours = search(name, "greedy_search", settings)
        same = sum(one == other for one, other in zip(ours["sets"], theirs["sets"], strict=True))
        apart = abs(np.subtract(ours["diis"], theirs["diis"])).max()
        note = f"the same best set at {same} of {len(FEATURES)} sizes; DII within {apart:.1e}"
        yield Row(name, "s", ours["seconds"], theirs["seconds"], theirs["seconds"] / ours["seconds"], bar, aim, note)


def run_protocol(session, title, ensembles, **settings):
    warm_up = write_planted(session.scratch / "warm-up.h5", (1, 2))
    session.measure("warm-up", "decay_protocol", {"ensembles": [warm_up], "settings": {"resamples": 1}})
    return session.measure(title, "decay_protocol", {"ensembles": ensembles, "settings": settings})


def modes_row(session, work, ensemble, bar=None, **settings):
    found = run_protocol(session, work, [ensemble], **settings)
    leaders = "; ".join(
        f"{mode['name']}: DII {mode['dii']:.2f} (alone {mode['alone']:.2f}, by chance {mode['null']:.2f}, first in "
        f"{mode['first_share']:.0%})"
        for mode in found["modes"][0][:3]
    )
    return Row(work, "s", found["seconds"], bar=bar, note=f"{found['peak_gb']:.2f} GB. {leaders}")


def fulvene_modes(session):
    """The decay modes of 1,000 fulvene trajectories, with and without folding equivalent atoms."""
    yield modes_row(session, "Fulvene", fulvene_ensemble(session))
    yield modes_row(session, "Fulvene, not folded", fulvene_ensemble(session), fold_equivalent=False)


def planted_modes(session):
    """How often a planted coordinate comes first, and how often one is reported where there is none."""
    seeds, quick = range(100, 100 + session.size(20, 1)), {"resamples": 1, "principal_components": 0}

    def leaders(title, cases):
        paths = [write_planted(session.new_folder() / "planted.h5", **case) for case in cases]
        return [modes[0]["name"] if modes else None for modes in run_protocol(session, title, paths, **quick)["modes"]]

    chains = [list(PLANTED)[seed % len(PLANTED)] for seed in seeds]
    found = leaders("planted", [{"chain": chain, "seed": seed} for chain, seed in zip(chains, seeds, strict=True)])
    misses = sum(name != PLANTED[chain] for name, chain in zip(found, chains, strict=True))
    yield Row(f"A planted coordinate is not first, of {len(seeds)}", "times", misses, bar=0)
    for work, drift in (("smooth noise", 0), ("smooth noise that drifts with time", 3)):
        found = leaders(work, [{"chain": None, "seed": seed, "drift": drift} for seed in seeds])
        yield Row(f"A mode is reported in {work}, of {len(seeds)}", "times", sum(map(bool, found)), bar=0)
