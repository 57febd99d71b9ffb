"""How the time of a dataset's checks grows with its size."""

import time

import numpy as np

from aiida_msml.engine.checking.dataset import check_reading
from aiida_msml.engine.formats.extxyz import write_extxyz
from aiida_msml.engine.formats.reading import Reading
from aiida_msml.engine.importing.datasets import read_checked
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.potentials.labelling import label
from aiida_msml.engine.sampling.wigner import sample_geometries
from aiida_msml.engine.settings.dynamics import WignerSettings
from aiida_msml.engine.settings.importing import DatasetOptions
from benchmarks.molecules import FULVENE, converted_model, minimum_modes
from benchmarks.table import Row


def dataset_import(session):
    """Checking Wigner samples of fulvene, which spread in all directions and so are the hardest to search."""
    from aiida_msml.engine.potentials.learned import load_potential

    modes, most = minimum_modes(session, FULVENE), session.size(100_000, 200)
    potential = load_potential(converted_model(session, FULVENE), modes.molecule, Runtime())
    frames = label(potential, sample_geometries([modes], WignerSettings(), np.arange(most)), potential.n_states)[0]
    for count in (most // 10, most):
        start = time.process_time()
        report = check_reading(Reading([frames[:count]], "", ""), DatasetOptions(), "samples").report
        note = f"{report['suspect']} false alarms; {report['force_check']}"
        yield Row(f"Checking {count:,} frames of fulvene", "s", time.process_time() - start, note=note)
    write_extxyz(path := session.new_folder() / "samples.xyz", [frames[: most // 10]])
    start = time.process_time()
    read_checked(path, {})
    yield Row(f"Reading and checking {most // 10:,} frames of extended XYZ", "s", time.process_time() - start)
