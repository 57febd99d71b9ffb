"""Where jobs run and what they ask for, in a user's terms, and as the stage inputs of a builder."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

from aiida import orm
from aiida.common import MultipleObjectsError, NotExistent
from aiida.engine import ProcessBuilder
from pydantic import AfterValidator, Field

from aiida_msml.calculations.base import job_options
from aiida_msml.engine.devices import check_device
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.base import Settings
from aiida_msml.engine.settings.jobs import Device
from aiida_msml.workchains.base import MAX_JOBS, Stage

LOCAL_COMPUTER, LOCAL_CODE = "localhost", "msml"
SLURM = "core.slurm"
DIRECTIVE_PREFIXES = {SLURM: "#SBATCH", "core.pbspro": "#PBS", "core.torque": "#PBS"}
GPU_REQUEST = "#SBATCH --gres=gpu:"


def _one_word(text: str) -> str:
    if not text.isprintable() or len(text.split()) != 1 or set(text) & set("\"'\\#"):
        raise ValueError("it must be one word, without quotes")
    return text


def _one_directive(text: str) -> str:
    if not text.isprintable() or not text.startswith("-"):
        raise ValueError("it must be one option on one line, such as --constraint=a100")
    return text


Word = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_one_word)]


class StageResources(Settings):
    code: str | None = Field(None, coerce_numbers_to_str=True)
    """The AiiDA code, such as `msml@cluster`. Default: the local one from `msml setup`."""
    cores: int | None = Field(None, ge=1, le=4096)
    """Cores per job, on one node. Default: this computer's, shared among the jobs, or a remote one's default."""
    jobs: int | None = Field(None, ge=1, le=MAX_JOBS)
    """Labels and ensembles are split over this many jobs, which run at once. Default: 1."""
    hours: float | None = Field(None, gt=0, le=10_000)
    """Wall time per job. A job that needs more stops in time, and another goes on from its checkpoint."""
    memory_gb: float | None = Field(None, gt=0)
    """Memory per job. PySCF keeps within it."""
    queue: Word | None = None
    """The scheduler's queue or partition."""
    account: Word | None = None
    """The account to charge."""
    gpus: int | None = Field(None, ge=0, le=1)
    """GPUs to ask Slurm for. A job uses one at most; with 1, `device` is cuda."""
    device: Device | None = None
    """Where networks are trained and run. Default: cpu. Under Slurm, cuda asks for a GPU unless `gpus` is 0."""
    directives: tuple[Annotated[str, AfterValidator(_one_directive)], ...] | None = None
    """More options for the scheduler, such as `[--qos=long, --constraint=a100]`."""
    clean: bool | None = None
    """Remove the work folders of each job that has succeeded. Default: keep them."""

    def stage_inputs(self, earlier: dict[str, Any] | None = None) -> dict[str, Any]:
        """A stage's inputs. What is not set here is taken from `earlier` ones, if they are for the same computer."""
        earlier = dict(earlier or {})
        code = earlier["code"] if self.code is None and "code" in earlier else load_code(self.code)
        if "code" in earlier and earlier["code"].computer != code.computer:
            earlier = {}
        chosen = {name: getattr(self, name) for name in ("jobs", "clean") if getattr(self, name) is not None}
        inputs = {**earlier, **chosen, "code": code}
        options = {**earlier.get("options", {}), **self._limits()}
        if runs_here(code) and self.jobs and not self.cores:
            options.update(job_options(max(1, default_cores(code) // self.jobs)))
        return {**inputs, "options": default_options(code, self._with_scheduler_lines(options, code))}

    def _limits(self) -> dict[str, Any]:
        options = {
            "queue_name": self.queue,
            "account": self.account,
            "max_wallclock_seconds": self.hours and max(1, round(3600 * self.hours)),
            "max_memory_kb": self.memory_gb and 1024 * max(1, round(1024 * self.memory_gb)),
            **(job_options(self.cores) if self.cores else {}),
        }
        return {name: value for name, value in options.items() if value is not None}

    def _with_scheduler_lines(self, options: dict[str, Any], code: orm.AbstractCode) -> dict[str, Any]:
        scheduler = code.computer.scheduler_type if code.computer else ""
        if scheduler not in DIRECTIVE_PREFIXES and (self.queue or self.account or self.directives):
            raise InputError(
                f"{code.full_label} runs without a queue: leave out `queue`, `account` and `directives`, or name a "
                "cluster's `code`."
            )
        if self.gpus and self.device == "cpu":
            raise InputError("`gpus` asks for a GPU that `device: cpu` would not use: leave out one of them.")
        if self.gpus and scheduler in DIRECTIVE_PREFIXES and scheduler != SLURM:
            raise InputError("`gpus` is for Slurm: set `device` to cuda, and ask for the GPU in `directives`.")
        lines = options.get("custom_scheduler_commands", "").splitlines()
        gpu_lines = [line for line in lines if line.startswith(GPU_REQUEST)]
        other_lines = [line for line in lines if line not in gpu_lines]
        if self.directives is not None:
            other_lines = [f"{DIRECTIVE_PREFIXES[scheduler]} {directive}" for directive in self.directives]
        if self.device or self.gpus is not None:
            options["device"] = self.device or ("cuda" if self.gpus else "cpu")
            asks = options["device"] == "cuda" and scheduler == SLURM and self.gpus != 0
            gpu_lines = [f"{GPU_REQUEST}1"] if asks else []
            if runs_here(code):
                check_device(options["device"])
        return {**options, "custom_scheduler_commands": "\n".join([*gpu_lines, *other_lines])}


class Resources(StageResources):
    """What is set at the top holds for every stage, but that labelling asks for a GPU only under its own name."""

    labelling: StageResources = StageResources()
    """For minima and labels."""
    training: StageResources = StageResources()
    """For training."""
    dynamics: StageResources = StageResources()
    """For trajectories, and a model's predictions."""

    def for_stage(self, stage: Stage) -> StageResources:
        own = getattr(self, stage).model_dump(exclude_none=True)
        own_device = stage == "labelling" or own.keys() & {"gpus", "device"}
        shared = set(StageResources.model_fields) - ({"gpus", "device"} if own_device else set())
        if own.get("code", self.code) != self.code:  # these names mean nothing on another computer
            elsewhere = load_code(own["code"]).computer != load_code(self.code).computer
            shared -= {"queue", "account", "directives"} if elsewhere else set()
        return StageResources.parse({**self.model_dump(include=shared, exclude_none=True), **own})

    def apply(self, builder: ProcessBuilder) -> ProcessBuilder:
        """Lay these resources over those of a builder of any of our workchains."""
        workchain: Any = builder.process_class
        for stage in workchain.stages:
            builder[stage] = self.for_stage(stage).stage_inputs(dict(builder[stage]))
        return builder


def load_code(name: str | None = None) -> orm.AbstractCode:
    name = name or f"{LOCAL_CODE}@{LOCAL_COMPUTER}"
    try:
        return orm.load_code(name)
    except NotExistent, MultipleObjectsError, ValueError:
        raise InputError(f"`{name}` names no single code: run `msml setup`, or see `verdi code list`.") from None


def runs_here(code: orm.AbstractCode) -> bool:
    computer = code.computer
    return computer is not None and (computer.transport_type, computer.scheduler_type) == ("core.local", "core.direct")


def default_cores(code: orm.AbstractCode) -> int:
    """All the cores of this computer, or the default of a remote one."""
    if code.computer is None or runs_here(code):
        return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
    return code.computer.get_default_mpiprocs_per_machine() or 1


def default_options(code: orm.AbstractCode, options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    return {**job_options(default_cores(code)), **(options or {})}
