"""What inverse-distance networks cost, without the propagator: 12 atoms, 3 states and one gradient."""

from aiida_msml.engine.settings.base import merge
from benchmarks.table import Row

DEFAULT = {"descriptor": {"kind": "inverse-distance"}}
WIDE = [500, 500, 500]
PAPER = merge(
    DEFAULT, {"descriptor": {"invariant": False}, "network": {"hidden": WIDE, "activation": "leaky-softplus"}}
)
# Training settings, and whether a second network of the same size gives its energies too.
MODELS = {
    "Default": (DEFAULT, False),
    "Default, with couplings": ({**DEFAULT, "extras": ["couplings"]}, False),
    "3x500": (PAPER, False),
    "Two 3x500": (PAPER, True),
    "Two 3x500, with default couplings": ({**PAPER, "extras": ["couplings"]}, True),
    "3x500, with 3x500 couplings": ({**PAPER, "extras": ["couplings"], "extras_hidden": WIDE}, False),
}
BATCHES = (1, 480)


def model_speed(session):
    """CPU time of a prediction, for one geometry and for each of a batch."""
    shared = {"data": session.data("hexafluorobutene/train.extxyz"), "batches": BATCHES}
    for name, (training, second) in MODELS.items():
        request = {**shared, "training": training, "second_network": second, "geometries": session.size(2000, 20)}
        times = session.measure(name, "model_speed", request)["milliseconds"]
        for batch, milliseconds in zip(BATCHES, times, strict=True):
            yield Row(f"{name}; batch of {batch}", "ms", milliseconds)
