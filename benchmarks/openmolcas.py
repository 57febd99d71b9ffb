"""One state-averaged singlet CASSCF point in OpenMolcas, with exact integrals and all gradients."""

import sys

import numpy as np

from aiida_msml.engine.formats.openmolcas_input import geometry_values
from aiida_msml.engine.formats.openmolcas_log import Log
from aiida_msml.engine.formats.openmolcas_orbitals import write_orbitals
from aiida_msml.engine.units import BOHR, HARTREE
from benchmarks import peers
from benchmarks.processes import Failed, run

MEMORY_MB = 4000  # PySCF's default limit


def run_openmolcas(folder, frames, problem, start):
    """`start` holds PySCF's starting orbitals and the labels of their basis functions. Gives atomic units."""
    command = peers.openmolcas_command()
    print(f"  OpenMolcas, {problem.name} ...", end="", file=sys.stderr, flush=True)
    (folder / "start.orb").write_text(_orbital_file(start["orbitals"], start["labels"]))
    (folder / "point.input").write_text(_input_file(frames, problem))
    variables = {"MOLCAS_MEM": MEMORY_MB, "MOLCAS_WORKDIR": folder, "MOLCAS_NPROCS": 1, "MOLCAS_THREADS": 1}
    # The shorter of two, since the first also reads the driver from disk.
    start_seconds = min(run([*command, "--help"], folder)[0] for _ in range(2))
    seconds, output = run([*command, "--ignore_environment", "point.input"], folder, **variables)
    print(f" {seconds:.1f} s", file=sys.stderr)

    log = Log(output)
    energies, gradients = log.energies() / HARTREE, log.gradients(frames.molecule.n_atoms) * BOHR / HARTREE
    if not len(energies) == len(gradients) == frames.n_states:
        raise Failed("\n".join(["OpenMolcas did not give every energy and gradient", *output.splitlines()[-30:]]))
    return {"seconds": seconds - start_seconds, "energies": energies, "gradients": gradients}


def _input_file(frames, problem):
    """With OpenMolcas's own thresholds, since those of our template would slow it."""
    molecule, n_states = frames.molecule, frames.n_states
    lines = [
        "&GATEWAY",
        geometry_values(molecule, frames.positions[0], problem.basis)["atoms"],
        "&SEWARD",
        "&RASSCF",
        "FileOrb = $CurrDir/start.orb",
        "Spin = 1",
        f"nActEl = {problem.active} 0 0",
        f"Inactive = {(molecule.n_electrons - problem.active) // 2}",
        f"Ras2 = {problem.active}",
        f"CIRoot = {n_states} {n_states} 1",
    ]
    for root in range(1, n_states + 1):
        lines += ["&ALASKA", f"Root = {root}"]
    return "\n".join([*lines, ""])


def _orbital_file(orbitals, labels):
    """PySCF orders an atom's functions by shell and then component, OpenMolcas the other way round."""
    components = list(dict.fromkeys((shell[-1], component) for _, _, shell, component in labels))
    order = np.lexsort(
        (
            [components.index((shell[-1], component)) for _, _, shell, component in labels],
            [int(atom) for atom, *_ in labels],
        )
    )
    return write_orbitals(orbitals[order])
