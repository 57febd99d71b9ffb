"""Minima of any potential's lowest state, by geomeTRIC."""

import logging
import tempfile
from collections.abc import Mapping
from typing import Any

import geometric
import numpy as np

from aiida_msml.engine.arrays import Floats
from aiida_msml.engine.errors import CalculationError, InputError, OptimisationError
from aiida_msml.engine.potentials.base import Potential
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.records.starts import NormalModes
from aiida_msml.engine.sampling.normal_modes import hessian, is_minimum, normal_modes
from aiida_msml.engine.settings.jobs import MinimumSettings
from aiida_msml.engine.units import BOHR, HARTREE

MAX_ESCAPES = 3
ESCAPE_DISTANCE = 0.2  # Angstrom
# Tighter than the default, since Wigner sampling centres on a minimum and soft modes are flat.
TIGHT: dict[str, Any] = {"convergence_grms": 5e-5, "convergence_gmax": 1e-4}
PRIMITIVES = {2: geometric.internal.Distance, 3: geometric.internal.Angle, 4: geometric.internal.Dihedral}


def energy_and_gradient(potential: Potential, positions: Floats, goal: str) -> tuple[float, Floats]:
    found = potential.evaluate_states(positions[None], [0])
    if not np.isfinite(found.gradients).all():
        raise OptimisationError(f"A step towards the {goal} failed ({found.first_failure}).")
    return float(found.energies[0, 0]), found.gradients[0, 0]


class _LowestState(geometric.engine.Engine):
    def __init__(self, structure: Any, potential: Potential, goal: str) -> None:
        super().__init__(structure)
        self._potential, self._goal = potential, goal

    def calc_new(self, coords: Floats, dirname: str) -> dict[str, Any]:
        energy, gradient = energy_and_gradient(self._potential, BOHR * coords.reshape(-1, 3), self._goal)
        return {"energy": energy / HARTREE, "gradient": gradient.ravel() * BOHR / HARTREE}


def optimise(
    potential: Potential,
    molecule: Molecule,
    positions: Floats,
    max_steps: int,
    goal: str = "minimum",
    fixed: Mapping[tuple[int, ...], float] | None = None,
    **options: Any,
) -> Floats:
    """Go down the lowest state until it is stationary.

    `fixed` holds distances, angles and dihedrals (by their atoms) at values in Angstrom or radians. `goal` is for
    messages, and `options` are geomeTRIC's.
    """
    logging.getLogger("geometric.nifty").setLevel(logging.ERROR)
    structure = geometric.molecule.Molecule()
    structure.elem, structure.xyzs = molecule.symbols, [positions.copy()]
    structure.build_topology()
    held: dict[str, Any] = {}
    if fixed:
        held["constraints"] = [PRIMITIVES[len(atoms)](*atoms) for atoms in fixed]
        held["cvals"] = [value / BOHR if len(atoms) == 2 else value for atoms, value in fixed.items()]
        held["conmethod"] = 1  # the default can stop short where the coordinates are redundant, as in a ring
        options["enforce"] = 0.1  # meet them exactly once they are this near
    limits = geometric.params.OptParams(maxiter=max_steps, **options)
    engine = _LowestState(structure, potential, goal)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            coordinates = geometric.internal.DelocalizedInternalCoordinates(structure, build=True, connect=True, **held)
            optimiser = geometric.optimize.Optimizer(
                positions.ravel() / BOHR, structure, coordinates, engine, scratch, limits
            )
            found = np.asarray(optimiser.optimizeGeometry().xyzs[-1])
        except geometric.errors.GeomOptNotConvergedError:
            raise OptimisationError(
                f"No {goal} was found in {max_steps} steps: start from a structure nearer to one."
            ) from None
        except CalculationError, InputError:
            raise
        except (geometric.errors.Error, RuntimeError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise OptimisationError(f"The search for a {goal} broke down ({reason:.100}).") from None
    # geomeTRIC judges a constrained gradient in its own coordinates, which can hide a part of it.
    if fixed and _free_force(optimiser, held["constraints"]) > 2 * limits.Convergence_gmax:
        raise OptimisationError(f"The search for a {goal} stopped short of one.")
    return found


def _free_force(optimiser: Any, constraints: list[Any]) -> float:
    """The largest force on an atom that the constraints do not bear."""
    normals = np.array([constraint.derivative(optimiser.X).ravel() for constraint in constraints]).T
    free = optimiser.gradx - normals @ np.linalg.lstsq(normals, optimiser.gradx)[0]
    return float(np.linalg.norm(free.reshape(-1, 3), axis=1).max())


def find_minimum(
    potential: Potential, molecule: Molecule, positions: Floats, settings: MinimumSettings
) -> tuple[NormalModes, list[float]]:
    """Give the modes at the minimum, and the imaginary frequency of each saddle point left on the way."""
    saddles: list[float] = []
    for _ in range(MAX_ESCAPES + 1):
        positions = optimise(potential, molecule, positions, settings.max_steps, **TIGHT)
        modes = normal_modes(molecule, positions, hessian(potential, positions, settings.displacement))
        if is_minimum(modes):
            return modes, saddles
        # A symmetric start keeps its symmetry, even where that is a saddle point.
        saddles.append(float(-modes.frequencies[0]))
        downhill = modes.modes[0] / np.sqrt(molecule.masses)[:, None]
        positions = positions + ESCAPE_DISTANCE * downhill / np.linalg.norm(downhill)
    raise OptimisationError(
        f"The optimisation keeps ending at a saddle point ({saddles[-1]:.0f}i cm-1): start from another structure."
    )
