"""The diabatic head near conical intersections, against MS-ANI, by cross-validation.

The labels are hexafluorobutene's, or those of two states in the extended XYZ file that MSML_CROSSING_LABELS names.
"""

import os
from pathlib import Path

from benchmarks.table import Row
from benchmarks.training import UNITS, our_training

STEPS = 4000  # as in an iteration of active learning
INVERSE_DISTANCE = {"descriptor": {"kind": "inverse-distance"}}
DIABATIC = {"network": {"kind": "diabatic"}}
MS_ANI = {"network": {"kind": "multi-state"}}
MODELS = {
    "ANI, diabatic": DIABATIC,
    "Inverse distances, multi-output": INVERSE_DISTANCE,
    "Inverse distances, diabatic": {**INVERSE_DISTANCE, **DIABATIC},
}
FIGURES = {
    "near_gap": ("gap MAE below 0.5 eV", "eV"),
    "near_gap_by_group": ("the same, with close neighbours counted once", "eV"),
    "near_force": ("force MAE below 0.5 eV", "eV/A"),
    "energy": ("energy MAE", "eV"),
    "gap": ("gap MAE", "eV"),
    "force": ("force MAE", "eV/A"),
    "closed": ("searches that close the gap to 1 meV", "%"),
    "cones": ("searches that end at a cone", "%"),
    "first_exponent": ("median exponent of the gap, first branching direction", ""),
    "second_exponent": ("median exponent of the gap, second branching direction", ""),
    "seconds": ("CPU time of one training", "s"),
    "alone": ("CPU time of one geometry with one gradient", "us"),
    "in_batch": ("the same in a batch", "us"),
}


def crossings(session):
    """Errors of each frame by a model that did not see it, and the shape of the cones. The peer is our MS-ANI."""
    if own := os.environ.get("MSML_CROSSING_LABELS"):
        files = [Path(own).resolve()]
    else:
        files = [session.data(f"hexafluorobutene/{part}.extxyz") for part in ("train", "test")]

    def measure(name, training):
        request = {"files": files, "training": {**training, "steps": session.size(STEPS, 10)}}
        return session.measure(name, "crossing_folds", {**request, "folds": session.size(5, 2)})

    peer = measure("MS-ANI", MS_ANI)
    for name, training in MODELS.items():
        ours = measure(name, training)
        for key, (work, unit) in FIGURES.items():
            judged = key == "near_gap" and training.get("network") == DIABATIC["network"]
            targets = {"bar": peer[key], "aim": peer[key] / 2, "note": ours["near"]} if judged else {}
            yield Row(f"{name}: {work}", unit, ours[key], peer[key], **targets)


def training_diabatic(session):
    """As `training-inverse-distance`, with a diabatic network, whose eigenvectors give the couplings at small gaps."""
    ours = our_training(
        session, {**INVERSE_DISTANCE, **DIABATIC, "extras": ["couplings"], **session.size({}, {"steps": 40})}
    )
    yield Row("Diabatic inverse-distance training, with couplings", "s", ours["seconds"])
    for name, unit in {**UNITS, "coupling": "eV/A"}.items():
        yield Row(f"Its {name} MAE", unit, ours["errors"][name])
    yield Row("Its coupling R^2", "", ours["errors"]["coupling_r2"])
