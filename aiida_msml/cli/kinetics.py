"""What the command line says about kinetics."""

from typing import Any

from aiida_msml.cli.common import JsonOnly, Result


def describe_kinetics(node: Any) -> Result:
    """Of a `KineticsData`. `populations` has one list per state, over all the trajectories."""
    kinetics = node.read()
    return {
        "kinetics": node.uuid,
        "time": JsonOnly(kinetics["time"]),
        "populations": JsonOnly(kinetics["populations"]),
        "half_lives_fs": node.base.attributes.get("half_lives"),
    }
