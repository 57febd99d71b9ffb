"""What the command line says about kinetics, comparisons and decay modes."""

from aiida import orm

from aiida_msml.cli.common import JsonOnly, Lines, Result
from aiida_msml.data_types import DecayModesData, KineticsData
from aiida_msml.engine.analysis.comparison import SIDES
from aiida_msml.engine.analysis.decay.sentences import in_brief
from aiida_msml.engine.analysis.findings import comparison_findings, findings

CURVES = ("time", "observed", "populations", "lower", "upper")


def describe_kinetics(node: KineticsData) -> Result:
    """`populations` has one list per state, over all the trajectories; the rest is per isomer."""
    kinetics, attributes = node.read(), node.base.attributes
    isomers = kinetics["isomers"]
    return {
        "kinetics": node.uuid,
        "states": JsonOnly(kinetics["states"]),
        "time": JsonOnly(kinetics["time"]),
        "populations": JsonOnly(kinetics["populations"]),
        "half_lives_fs": JsonOnly(attributes.get("half_lives")),
        "mean_decay_times_fs": JsonOnly(attributes.get("mean_decay_times")),
        "lifetimes_fs": JsonOnly(attributes.get("lifetimes")),
        "yields": JsonOnly(attributes.get("yields")),
        "isomers": JsonOnly(map(_without_curves, isomers)),
        "findings": _lines([[line for lines in findings(kinetics, one).values() for line in lines] for one in isomers]),
    }


def describe_comparison(comparison: orm.Dict) -> Result:
    pairs = comparison["isomers"]
    verdicts = [pair["differ"] for pair in pairs]
    return {
        "populations_differ": any(verdicts) or (None if None in verdicts else False),
        "isomers": JsonOnly(_without(pair, ("time", *SIDES)) for pair in pairs),
        "findings": _lines([comparison_findings(comparison["states"], pair) for pair in pairs]),
    }


def describe_decay_modes(node: DecayModesData) -> Result:
    """A row for each ranked coordinate, and the same in words."""
    ranked = node.read()
    rows = (
        {
            "isomer": channel.isomer,
            "states": [channel.source, channel.target],
            "target": target,
            "rank": place,
            **mode.motion.model_dump(include={"name", "kind"}),
            "atoms": mode.motion.members,
            "unit": mode.motion.unit,
            **mode.model_dump(exclude={"motion"}),
        }
        for channel in ranked.channels
        for target, found in channel.targets.items()
        for place, mode in enumerate(found.modes, 1)
    )
    return {"decay_modes": node.uuid, "modes": JsonOnly(rows), "mechanism": Lines(in_brief(ranked))}


def _without_curves(isomer: Result) -> Result:
    """The report's tables have those, and the maps."""
    products = {
        scheme: {**_without(found, CURVES), "products": [_without(one, CURVES) for one in found["products"]]}
        for scheme, found in isomer["products"].items()
    }
    spectrum = isomer["spectrum"] and {key: isomer["spectrum"][key] for key in ("kind", "samples", "peak")}
    hops = [_without(one, ("map",)) for one in isomer["hops"]]
    return {**_without(isomer, (*CURVES, "traces")), "products": products, "hops": hops, "spectrum": spectrum}


def _without(record: Result, keys: tuple[str, ...]) -> Result:
    return {key: value for key, value in record.items() if key not in keys}


def _lines(by_isomer: list[list[str]]) -> Lines:
    prefix = "Isomer {}: " if len(by_isomer) > 1 else ""
    return Lines(prefix.format(number) + line for number, lines in enumerate(by_isomer) for line in lines)
