"""The sentences and charts on an ensemble's kinetics."""

from typing import Any

from aiida import orm

from aiida_msml.engine.analysis.findings import findings, half_life_sentence
from aiida_msml.engine.records.kinetics import Record
from aiida_msml.report import curves, hop_maps


def kinetics_sections(outputs: dict[str, Any]) -> list[Record]:
    """One for each starting isomer. Without the output `kinetics`, they have only its populations and half-life."""
    if "kinetics" not in outputs:
        return _populations_only(outputs["populations"])
    kinetics, sections = outputs["kinetics"].read(), []
    time, states = kinetics["time"], kinetics["states"]
    for number, isomer in enumerate(kinetics["isomers"]):
        mapped = [hops for hops in isomer["hops"] if hops["map"]]
        sections.append(
            {
                "isomer": isomer,
                "states": states,
                "counted_hops": kinetics["settings"]["counted_hops"],
                "findings": findings(kinetics, isomer),
                "populations": curves.populations(f"populations-{number}", time, states, isomer),
                "products": [_products(scheme, number, isomer) for scheme in isomer["products"]],
                "maps": [
                    hop_maps.hop_map(f"hops-{one['source']}-{one['target']}-{number}", states, one) for one in mapped
                ],
                "traces": isomer["traces"] and hop_maps.traces(f"traces-{number}", isomer["traces"]),
                "spectrum": isomer["spectrum"] and curves.spectrum(f"spectrum-{number}", states, isomer["spectrum"]),
            }
        )
    return sections


def _products(scheme: str, number: int, isomer: Record) -> Record:
    found, name = isomer["products"][scheme], f"isomers-by-{scheme}-{number}"
    chart = curves.isomers(name, scheme, found, isomer) if len(found["products"]) > 1 else None
    return {"scheme": scheme, **found, "chart": chart}


def _populations_only(arrays: orm.ArrayData) -> list[Record]:
    sections = []
    for number, half_life in enumerate(arrays.base.attributes.get("half_lives")):
        isomer: Record = {name: arrays.get_array(name)[number] for name in ("populations", "lower", "upper")}
        isomer["half_life"] = {"value": half_life}
        states = [f"S{state}" for state in range(len(isomer["populations"]))]
        sentence = half_life_sentence(states[isomer["populations"][:, 0].argmax()], isomer["half_life"])
        chart = curves.populations(f"populations-{number}", arrays.get_array("time"), states, isomer)
        sections.append({"isomer": None, "findings": {"decay": [sentence]}, "populations": chart})
    return sections
