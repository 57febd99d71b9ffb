"""The tasks that run the reference method."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import CalculationError
from aiida_msml.engine.jobs.job import Job
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.potentials.labelling import label, label_batches
from aiida_msml.engine.records.frames import Frames, join_frames, make_origins, write_dataset
from aiida_msml.engine.sampling.failed_labels import count_failures
from aiida_msml.engine.settings.jobs import LabelSettings, MinimumSettings


def _write_orbitals(job: Job, potential: Potential, positions: Floats) -> None:
    if (molden := potential.molden(positions)) is not None:
        (job.folder / "orbitals.molden").write_text(molden)


def run_label(job: Job) -> dict[str, Any]:
    reference, runtime = LabelSettings.parse(job.settings).reference, job.runtime()
    labelled: list[Frames] = []
    failed: list[Frames] = []
    dataset, recalled, finished = job.dataset("geometries"), 0, 0
    lent = replace(runtime, progress=lambda done, _: runtime.progress(finished + done, sum(map(len, dataset))))
    for frames in dataset:
        reference.check_thoroughly(frames.molecule)
        # A molecule may come in several blocks, and only its first may choose the active orbitals.
        guided = replace(lent, guides=[*runtime.guides, *labelled])
        with closing(reference.build(frames.molecule, guided)) as potential:
            potential.include(reference.extras)
            for batch in label_batches(frames, reference.carries_orbitals):
                good, bad = label(potential, batch, reference.states, reference.level, reference.single_reference)
                if len(good) and not runtime.guides and not any(map(len, labelled)):
                    _write_orbitals(job, potential, good.positions[0])
                labelled.append(good)
                failed.append(bad)
                finished += len(batch)
        recalled += potential.recalled
    write_dataset(job.folder / "dataset.h5", join_frames(labelled))
    write_dataset(job.folder / "failed.h5", join_frames(failed))
    counts = {"labelled": sum(map(len, labelled)), "failed": sum(map(len, failed)), "recalled": recalled}
    return {**counts, "failures": count_failures(failed)}


def run_minimum(job: Job) -> dict[str, Any]:
    from aiida_msml.engine.sampling.minimum import find_minimum

    settings = MinimumSettings.parse(job.settings)
    reference, [start] = settings.reference, job.dataset("structure")
    reference.check_thoroughly(start.molecule)
    with closing(reference.build(start.molecule, job.runtime())) as potential:
        modes, saddles = find_minimum(potential, start.molecule, start.positions[0], settings)
        minimum = Frames.unlabelled(start.molecule, modes.positions, make_origins(1, "minimum", iteration=0))
        potential.include(reference.extras)
        good, bad = label(potential, minimum, reference.states, reference.level, reference.single_reference)
        if bad.failures is not None and len(bad):
            raise CalculationError(f"The minimum could not be labelled ({bad.failures[0].decode()}).")
        _write_orbitals(job, potential, modes.positions)
    modes.write(job.folder / "modes.h5")
    write_dataset(job.folder / "dataset.h5", [good])
    [energies] = good.energies
    return {
        "energy": energies[0],
        "excitation_energies": (energies[1:] - energies[0]).tolist(),
        "saddle_frequencies": saddles,
    }
