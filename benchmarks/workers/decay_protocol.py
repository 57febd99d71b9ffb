"""All five steps on each of some ensemble files."""

import time
from pathlib import Path

from aiida_msml.engine.analysis.decay.protocol import find_decay_modes
from aiida_msml.engine.potentials.base import Runtime
from aiida_msml.engine.records.ensemble import open_ensemble
from aiida_msml.engine.settings.decay import DecayModesSettings
from benchmarks.workers.protocol import serve


def measure(ensembles, settings):
    started, modes = time.perf_counter(), []
    for path in ensembles:
        with open_ensemble(Path(path)) as ensemble:
            findings = find_decay_modes(ensemble, DecayModesSettings.parse(settings), Runtime())
        found = findings.analysed[0].targets["gap"].significant if findings.analysed else []
        modes.append([{"name": mode.motion.name, **mode.model_dump(exclude={"motion"})} for mode in found])
    return {"seconds": time.perf_counter() - started, "modes": modes}


if __name__ == "__main__":
    serve(measure)
