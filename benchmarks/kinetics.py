"""The time and memory of the kinetics job."""

import h5py
import numpy as np

from aiida_msml.engine.records.ensemble import open_ensemble, write_ensemble
from benchmarks.dynamics import fulvene_ensemble
from benchmarks.table import Row

COPIES = 10
TABLES = ("endings", "hops")  # that number the trajectories


def kinetics(session):
    """The kinetics of 1,000 fulvene trajectories of 60 fs, and of ten copies of them."""
    single = fulvene_ensemble(session)
    copied = session.scratch / "copies.h5"
    with open_ensemble(*[single] * COPIES) as ensemble:
        write_ensemble(copied, ensemble)
        size = len(ensemble) // COPIES
        shifts = {name: np.repeat(size * np.arange(COPIES), len(getattr(ensemble, name)) // COPIES) for name in TABLES}
    with h5py.File(copied, "r+") as file:
        for name, shift in shifts.items():
            file[name]["trajectory"] = file[name]["trajectory"] + shift
    for path, count in ((single, size), (copied, COPIES * size)):
        job = session.run_job(f"kinetics of {count}", "kinetics", {}, {"ensemble": path})
        note = f"with 1,000 bootstrap samples; peak memory {job['peak_gb']:.2f} GB"
        yield Row(f"Kinetics of {count:,} fulvene trajectories", "s", job["seconds"], note=note)
