"""How fast other programs' trajectories are read, and what memory that takes."""

import time
import tracemalloc

from aiida_msml.engine.formats.runs.assembly import check_sources, import_ensemble
from aiida_msml.engine.formats.runs.sources import find_sources
from aiida_msml.engine.settings.trajectory_import import TrajectoryImportSettings
from benchmarks.table import Row

SAMPLES = {
    "SHARC, 3 states with gradients": ("sharc/traj_I01_v2.0/TRAJ_00002", ["dat"]),
    "SHARC, 13 states": ("sharc/traj_I01_v4.0/TRAJ_00006", ["dat"]),
    "Newton-X": ("newtonx/test_R02_a_v2.2/TRAJ1", ["out"]),
    "PyRAI2MD": ("pyrai2md/traj_I01/traj3", ["md.xyz", "md.energies"]),
}
SETTINGS = TrajectoryImportSettings()


def trajectory_import(session):
    """Reading and checking each program's output, and the memory of an import of few and of many trajectories."""
    for title, (name, roles) in SAMPLES.items():
        [source] = find_sources([session.data(f"trajectories/{name}")])
        start = time.process_time()
        check_sources([source] * 10, SETTINGS)
        megabytes = 10 * sum(source.files[role].stat().st_size for role in roles) / 1e6
        yield Row(f"Reading {title}", "MB/s", megabytes / (time.process_time() - start))
    for count in (10, 100):
        tracemalloc.start()
        import_ensemble([source] * count, session.new_folder() / "imported.h5", SETTINGS)
        yield Row(f"Peak allocation, {count} PyRAI2MD trajectories", "MB", tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
