"""What our workchains share: a code and options per stage, and stopping when a child fails."""

from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from typing import Any, ClassVar, Literal

from aiida import orm
from aiida.engine import ExitCode, append_

from aiida_msml.calculations import LabelCalculation
from aiida_msml.calculations.base import check_engine, job_options
from aiida_msml.calculations.inputs import CheckedInputs, Inputs, as_dicts, in_order
from aiida_msml.engine.settings.base import Settings, merge
from aiida_msml.workchains.children import SubmitsOnce
from aiida_msml.workchains.restarts import CHILD_FAILED, Restart

Stage = Literal["labelling", "training", "dynamics"]

NOT_CONVERGED = 410
# Each job that waits takes two of a daemon worker's 200 slots, and with none left the daemon is stuck.
MAX_JOBS = 50


def after_children[W: "StagedWorkChain"](step: Callable[[W], ExitCode | None]) -> Callable[[W], ExitCode | None]:
    """Run a step only if the processes that the step before launched have succeeded."""

    @wraps(step)
    def guarded(self: W) -> ExitCode | None:
        for name in self.ctx.pop("launched", []):
            for child in self.ctx[name] if isinstance(self.ctx[name], list) else [self.ctx[name]]:
                if child.exit_status not in (0, NOT_CONVERGED):
                    return self.exit_codes.ERROR_CHILD_FAILED.format(reason=_failure_of(child))
        return step(self)

    return guarded


def _failure_of(child: orm.ProcessNode) -> str:
    if isinstance(child, orm.WorkChainNode) and child.exit_status == CHILD_FAILED:
        return str(child.exit_message)  # it names the job that failed
    state = child.process_state.value if child.process_state else "lost"
    reason = child.exit_message or f"it was {state}; see `verdi process report {child.pk}`."
    return f"{child.process_label}<{child.pk}> failed: {reason}"


def _validate_jobs(jobs: int, _: Any) -> str | None:
    return None if 1 <= jobs <= MAX_JOBS else f"A stage can be split over 1 to {MAX_JOBS} `jobs`, not {jobs}."


def _validate_options(options: dict[str, Any], _: Any) -> str | None:
    """Or a slip would end a study only as it launches the stage's first job."""
    ports: Any = LabelCalculation.spec().inputs
    error = ports["metadata"]["options"].validate({**job_options(1), **options})
    return error and f"No job can have these `options`: {error.message}"


def _content(inputs: Inputs) -> dict[str, Any]:
    """What a job works on, whichever nodes hold it. Only a stored node has a hash."""
    return {
        port: _content(node) if isinstance(node, Mapping) else node.store().base.caching.compute_hash()
        for port, node in inputs.items()
        if port not in ("code", "settings", "engine_version", "parent_folder")
    }


class StagedWorkChain(CheckedInputs, SubmitsOnce):
    stages: ClassVar[tuple[Stage, ...]] = ("labelling", "training", "dynamics")

    @classmethod
    def define(cls, spec: Any) -> None:
        super().define(spec)
        cls.define_settings(spec)
        for stage in cls.stages:
            spec.input(f"{stage}.code", valid_type=orm.AbstractCode, help=f"The `msml-engine` for {stage}.")
            for name, kind, validator, meaning in (
                ("options", dict, _validate_options, "The `metadata.options` of its jobs."),
                ("jobs", int, _validate_jobs, "Split labels and ensembles over this many jobs at once (default 1)."),
                ("clean", bool, None, "Remove the work folders of each job that has succeeded."),
            ):
                port = f"{stage}.{name}"
                spec.input(port, valid_type=kind, validator=validator, is_metadata=True, required=False, help=meaning)
        spec.input_namespace(
            "parent_folders",
            valid_type=orm.RemoteData,
            required=False,
            help="Work folders of earlier jobs. A job with the inputs of one of those goes on from its checkpoint.",
        )
        spec.exit_code(CHILD_FAILED, "ERROR_CHILD_FAILED", message="{reason}", invalidates_cache=True)

    @classmethod
    def check_inputs(cls, inputs: Inputs) -> None:
        for stage in set(cls.stages) - {"labelling"}:
            check_engine(inputs[stage]["code"])
        super().check_inputs(inputs)

    @cached_property
    def settings(self) -> Any:
        return self.settings_class.parse(self.inputs.settings.get_dict())

    def options_for(self, stage: Stage) -> dict[str, Any]:
        return dict(self.inputs[stage].get("options", {}))

    def jobs_for(self, stage: Stage) -> int:
        return int(self.inputs[stage].get("jobs", 1))

    def launch(self, name: str, process: Any, part: bool = False, **inputs: Any) -> None:
        """Submit a child and wait for it as `ctx[name]`, which for a `part` is the list of this step's parts.

        Inputs that are None are left out.
        """
        given = _without_none(inputs)
        given["metadata"] = {**given.get("metadata", {}), "call_link_label": name}
        if name not in self.ctx.setdefault("launched", []):
            self.ctx.launched.append(name)
            self.ctx[name] = []
        child = self.submit(process, **given)
        self.to_context(**{name: append_(child) if part else child})

    def launch_job(
        self,
        name: str,
        restart: type[Restart],
        stage: Stage,
        settings: Settings,
        options: dict[str, Any] | None = None,
        part: bool = False,
        **inputs: Any,
    ) -> None:
        code = self.inputs[stage].code
        job = {
            **inputs,
            "code": code,
            "settings": settings,
            "parent_folder": self._parent_folder(code, settings, inputs),
            "metadata": {"options": merge(self.options_for(stage), options or {}), "label": name.replace("_", " ")},
        }
        clean = orm.Bool(self.inputs[stage].get("clean", False))
        self.launch(name, restart, part, job=_without_none(job), clean_workdir=clean)

    def launch_workchain(self, name: str, workchain: type[StagedWorkChain], part: bool = False, **inputs: Any) -> None:
        shared = {port: self.inputs.get(port) for port in ("settings", "parent_folders", *workchain.stages)}
        self.launch(name, workchain, part, **{**shared, **inputs})

    def _parent_folder(self, code: orm.AbstractCode, settings: Settings, inputs: Inputs) -> orm.RemoteData | None:
        alike = [
            (folder, earlier)
            for folder, stored_settings, earlier in self._earlier_jobs
            if stored_settings == settings.resolved() and folder.computer == code.computer
        ]
        wanted = _content(_without_none(inputs)) if alike else None
        return next((folder for folder, earlier in alike if _content(earlier) == wanted), None)

    @cached_property
    def _earlier_jobs(self) -> list[tuple[orm.RemoteData, dict[str, Any], Inputs]]:
        """Each of the `parent_folders` in order, with the settings and all the inputs of its job."""
        jobs = [(folder, folder.creator) for folder in in_order(self.inputs.get("parent_folders", {}))]
        inputs = [(folder, job.base.links.get_incoming(orm.Data).nested()) for folder, job in jobs if job]
        return [(folder, own["settings"].get_dict(), own) for folder, own in inputs]


def _without_none(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {port: value for port, value in as_dicts(inputs).items() if not _is_nothing(value)}


def _is_nothing(value: Any) -> bool:
    return value is None or (isinstance(value, dict) and not value)
