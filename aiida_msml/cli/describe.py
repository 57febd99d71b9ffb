"""What the command line says about nodes."""

from typing import Any

from aiida import orm

from aiida_msml.cli.common import Result
from aiida_msml.cli.findings import describe_decay_modes, describe_kinetics
from aiida_msml.cli.progress import running_jobs
from aiida_msml.cli.trial import describe_trial
from aiida_msml.data_types import DatasetData, EnsembleData, InitialConditionsData, ModelData, NormalModesData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.sampling.failed_labels import count_failures
from aiida_msml.queries import study_history
from aiida_msml.workchains import LabelWorkChain
from aiida_msml.workchains.base import NOT_CONVERGED
from aiida_msml.workchains.lookup import describe_kind, find_node, results_of

SHOWN_ATTRIBUTES = {
    DatasetData: ("size", "formula", "states", "level"),
    ModelData: ("formula", "elements", "states", "level"),
    NormalModesData: ("formula", "charge", "frequencies"),
    InitialConditionsData: ("size", "formula", "charge"),
    EnsembleData: ("trajectories", "duration", "hops", "outcomes", "broken"),
}


def find_process(name: str) -> orm.ProcessNode:
    """The process of that name or, for data, the outermost process that led to it."""
    node = find_node(name)
    if isinstance(node, orm.ProcessNode):
        return node
    process = node.creator if isinstance(node, orm.Data) else None
    if process is None:
        raise InputError(f"Node {node.pk} ({describe_kind(node)}) is no process's result: name a study or job.")
    outermost: orm.ProcessNode = process
    while outermost.caller is not None:
        outermost = outermost.caller
    return outermost


def recent_processes(count: int) -> list[orm.ProcessNode]:
    query = orm.QueryBuilder().append(
        orm.ProcessNode, filters={"process_type": {"like": "aiida.%:msml.%"}}, tag="process"
    )
    found = []
    for (process,) in query.order_by({"process": {"id": "desc"}}).iterall():
        if process.caller is None:
            found.append(process)
        if len(found) == count:
            break
    return found


def state_of(process: orm.ProcessNode) -> str:
    if not process.is_terminated:
        return "running"
    if process.exit_status in (0, NOT_CONVERGED):
        return "finished" if process.exit_status == 0 else "finished, not converged"
    return "killed" if process.is_killed else "failed"


def brief(process: orm.ProcessNode) -> Result:
    return {
        "pk": process.pk,
        "kind": process.process_label,
        "label": process.label or None,
        "state": state_of(process),
    }


def describe_data(node: Any, label: str | None = None) -> Result:
    """Name a new result `label`, and show it."""
    if label:
        node.label = label
    names = SHOWN_ATTRIBUTES[type(node)]
    return {
        "uuid": node.uuid,
        "pk": node.pk,
        **dict(zip(names, node.base.attributes.get_many(list(names)), strict=True)),
    }


def describe_populations(outputs: dict[str, Any]) -> Result:
    """Per starting isomer. A population is None if every trajectory broke before the end."""
    populations = outputs["populations"]
    final = populations.get_array("populations")[:, :, -1].tolist()
    return {
        "half_lives_fs": populations.base.attributes.get("half_lives"),
        "final_populations": [[round(share, 9) if share >= 0 else None for share in isomer] for isomer in final],
    }


def describe_labels(process: orm.ProcessNode) -> Result:
    good, bad = process.outputs.dataset, process.outputs.failed
    result = {"size": good.size, "failed": bad.size, "failures": count_failures(bad.frames())}
    if bad.size:
        result["failed_frames"] = bad.uuid
    return result if good.size else {**result, "error": "No geometry could be labelled."}


def describe_errors(errors: orm.Dict) -> Result:
    return {key: errors[key] for key in ("frames", "mae", "rmse", "r2") if key in errors}


def describe_process(process: orm.ProcessNode) -> Result:
    result: Result = {"uuid": process.uuid, **brief(process), "jobs": running_jobs(process)}
    outputs = results_of(process)
    if "summary" in outputs and "converged" in (summary := outputs["summary"].get_dict()):
        shown = ("converged", "message", "labels", "iterations", "true_mae", "failed_labels")
        result.update({key: summary[key] for key in shown}, failing_regions=summary["failing_regions"][:5])
    result.update({port: outputs[port].uuid for port in ("model", "dataset", "ensemble") if port in outputs})
    if process.process_type == LabelWorkChain.build_process_type() and "failed" in outputs:
        result.update(describe_labels(process))
    if "summary" in outputs and "validation" in outputs["summary"]:
        result["validation_mae"] = outputs["summary"]["validation"]["mae"]
    if "estimate" in outputs:
        result.update(describe_trial(outputs))
    if "comparison" in outputs:
        result.update(outputs["comparison"].get_dict())
    if "errors" in outputs:
        result.update(describe_errors(outputs["errors"]))
    for port, describe in (("kinetics", describe_kinetics), ("decay_modes", describe_decay_modes)):
        result.update(describe(outputs[port]) if port in outputs else {})
    return {**result, **describe_populations(outputs)} if "populations" in outputs else result


def history(process: orm.ProcessNode) -> list[Result]:
    shown = ("iteration", "training_size", "certain", "labels", "failed", "batch_energy_mae")
    return [{key: row[key] for key in shown} for row in study_history(process)]
