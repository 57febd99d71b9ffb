"""The published models, and where their trajectories start."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from aiida_msml.engine.importing.models import convert_model
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.records.starts import InitialConditions
from aiida_msml.engine.sampling.normal_modes import normal_modes
from aiida_msml.engine.units import AMU, BOLTZMANN, HARTREE

HYDROGEN, CARBON, NITROGEN = 1, 6, 7
RING_BOND, LINK_BOND, HYDROGEN_BOND = 1.40, 1.45, 1.08  # Angstrom
DOUBLE_BONDS = {CARBON: 1.34, NITROGEN: 1.25}
WIRE_LINKS = (CARBON, CARBON, NITROGEN, CARBON, CARBON)  # between six rings, which makes 80 atoms
WIRE_TEMPERATURE = 300  # K


@dataclass(frozen=True)
class System:
    """File names are relative to the reference data."""

    name: str
    model: str
    n_states: int
    minimum: str | None = None


FULVENE = System("fulvene", "models/fulvene_energy_iteration_19.npz", 2, "fulvene/fulvene_eq.npz")
AZOBENZENE = System("azobenzene", "models/azobenzene_main.pt", 2, "azobenzene/azobenzene_cis_eq.npz")
WIRE = System("wire", "models/wire_energy_iteration3.npz", 4)


@cache
def converted_model(session, system):
    path = session.scratch / f"{system.name}.safetensors"
    convert_model(session.data(system.model), path, system.n_states)
    return path


def minimum_modes(session, system):
    with np.load(session.data(system.minimum)) as minimum:
        return normal_modes(Molecule(minimum["numbers"]), minimum["positions"], minimum["hessian"] * HARTREE)


@cache
def starting_files(session, system, trajectories):
    """The ensemble job's input: modes that it samples itself or, where there is no minimum, thermal starts."""
    path = session.scratch / f"{system.name}-{trajectories}.h5"
    if system.minimum:
        minimum_modes(session, system).write(path)
        return {"modes": path}
    molecule, positions = wire_geometry()
    shape = (trajectories, *positions.shape)
    speeds = np.sqrt(BOLTZMANN * WIRE_TEMPERATURE / (AMU * np.array(molecule.masses)))
    velocities = np.random.default_rng(0).normal(size=shape) * speeds[:, None]
    states, isomers, n_modes = (np.full(trajectories, value) for value in (1, 0, positions.size - 6))
    InitialConditions(molecule, np.broadcast_to(positions, shape), velocities, states, isomers, n_modes).write(path)
    return {"initial_conditions": path}


def wire_geometry():
    """A flat chain of para-linked benzene rings with trans CH=CH and N=N links. Points are complex numbers."""
    atoms, entry = [(HYDROGEN, -HYDROGEN_BOND)], 0j
    sixth = np.exp(1j * np.pi / 3)
    for link in (*WIRE_LINKS, None):
        centre = entry + RING_BOND
        atoms += [(CARBON, centre + RING_BOND * sixth**corner) for corner in range(6)]
        atoms += [(HYDROGEN, centre + (RING_BOND + HYDROGEN_BOND) * sixth**corner) for corner in (1, 2, 4, 5)]
        if link is None:
            atoms.append((HYDROGEN, centre + RING_BOND + HYDROGEN_BOND))
            break
        first = centre + RING_BOND + LINK_BOND
        second = first + DOUBLE_BONDS[link] * sixth
        atoms += [(link, first), (link, second)]
        if link == CARBON:
            atoms += [(HYDROGEN, first + HYDROGEN_BOND / sixth), (HYDROGEN, second - HYDROGEN_BOND / sixth)]
        entry = second + LINK_BOND
    numbers, points = zip(*atoms, strict=True)
    return Molecule(numbers), np.array([(point.real, point.imag, 0.0) for point in points])
