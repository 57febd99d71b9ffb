"""What the command line says about the trial of a study."""

from typing import Any

from aiida_msml.cli.common import Result


def describe_trial(outputs: dict[str, Any]) -> Result:
    estimate = outputs["estimate"].get_dict()
    result = {"excitation_energies": estimate.pop("excitation_energies")}
    if "orbitals" in outputs:
        from aiida_msml.engine.potentials.quantum_chemistry.characters import describe_orbitals

        with outputs["orbitals"].as_path() as path:
            result["orbitals"] = describe_orbitals(path)
    cost = [{key: row[key] for key in ("part", "labels", "hours", "core_hours")} for row in estimate.pop("cost")]
    note = "Excitations are in eV, at the structures as given. Costs are those of labelling alone."
    return {**result, **estimate, "cost": cost, "note": note}
