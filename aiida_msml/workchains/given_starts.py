"""Normal modes or initial conditions that a user gives to dynamics, in place of those of a minimum that it finds."""

from collections.abc import Mapping, Sequence
from typing import Any

from aiida import orm
from aiida.engine import ProcessBuilder

from aiida_msml.calculations.ensemble import TrajectoryCalculation
from aiida_msml.calculations.inputs import Inputs, in_order, numbered
from aiida_msml.calculations.parts import split_conditions
from aiida_msml.data_types import InitialConditionsData, NormalModesData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.dynamics import EnsembleSettings
from aiida_msml.workchains.builders import attributes_of, with_stated_electrons


def define_start_ports(spec: Any) -> None:
    spec.input_namespace("modes", valid_type=NormalModesData, required=False, help="Sample from these isomers' modes.")
    spec.input(
        "initial_conditions",
        valid_type=InitialConditionsData,
        required=False,
        help="Run the first `trajectories` of these, each in its own state.",
    )


def starts_in(inputs: Inputs) -> dict[str, Any]:
    """The ports that are given."""
    found = {"modes": dict(inputs.get("modes") or {}) or None, "initial_conditions": inputs.get("initial_conditions")}
    return {port: value for port, value in found.items() if value is not None}


def check_starts[S: EnsembleSettings](
    settings: S, inputs: Inputs, charge: int | None, multiplicity: int | None
) -> tuple[S, Molecule]:
    """The settings as the given starts make them, and their molecule, which must have any such electrons."""
    if "initial_conditions" in starts_in(inputs) and settings.excitation_window:
        raise InputError("`excitation_window` chooses among new samples, not given initial conditions: remove it.")
    own, molecule = TrajectoryCalculation.check_starts(settings, starts_in(inputs))
    if charge not in (None, molecule.charge) or multiplicity not in (None, molecule.multiplicity):
        raise InputError(
            f"The starts have charge {molecule.charge} and multiplicity {molecule.multiplicity}, unlike the settings: "
            "make them agree."
        )
    return own.model_copy(update={"trajectories": min(own.trajectories, settings.trajectories)}), molecule


def starts_to_run(inputs: Inputs, trajectories: int) -> dict[str, Any]:
    starts = starts_in(inputs)
    if "initial_conditions" in starts and trajectories < starts["initial_conditions"].size:
        [first] = in_order(split_conditions(starts["initial_conditions"], orm.List([0, trajectories])))
        starts["initial_conditions"] = first
    return starts


def add_starts(
    builder: ProcessBuilder,
    modes: NormalModesData | Sequence[NormalModesData] | None,
    initial_conditions: InitialConditionsData | None,
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    """Set the ports, and give the user's settings together with those that follow from the starts."""
    nodes: dict[str, Any] = numbered([modes] if isinstance(modes, NormalModesData) else list(modes or ()), "isomer_")
    if nodes:
        builder["modes"] = nodes
    if initial_conditions is None:
        return with_stated_electrons(overrides, attributes_of(nodes))
    builder["initial_conditions"] = initial_conditions
    size, states = initial_conditions.size, set(initial_conditions.read().states.tolist())
    sampling = ("frequency_floor", "excitation_window", *([] if overrides.get("thermostat") else ["temperature"]))
    if unused := [name for name in sampling if overrides.get(name)]:
        raise InputError(f"`{unused[0]}` shapes new samples, not given initial conditions: remove it.")
    settings = {"trajectories": size, "initial_state": max(states), **overrides, "excitation_window": None}
    asked = EnsembleSettings.parse({name: settings[name] for name in ("trajectories", "initial_state")})
    if asked.trajectories > size:
        raise InputError(f"There are only {size} initial conditions: lower `trajectories`.")
    if "initial_state" in overrides and states != {asked.initial_state}:
        raise InputError(
            "The initial conditions have their own states: remove `initial_state`, or import them with `--state`."
        )
    return with_stated_electrons(settings, attributes_of({"the initial conditions": initial_conditions}))
