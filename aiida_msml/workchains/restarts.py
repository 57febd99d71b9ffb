"""One job, run again from its checkpoints until it succeeds or no handler can help."""

from typing import Any

from aiida import orm
from aiida.common import AttributeDict
from aiida.engine import BaseRestartWorkChain, CalcJob, ExitCode, ProcessHandlerReport, process_handler, while_
from plumpy import run_until_complete

from aiida_msml.calculations import (
    BroadenCalculation,
    EnsembleCalculation,
    KineticsCalculation,
    LabelCalculation,
    LearningCurveCalculation,
    MinimumCalculation,
    TrainCalculation,
)
from aiida_msml.calculations.base import workers_in
from aiida_msml.calculations.inputs import Inputs, as_dicts
from aiida_msml.engine.settings.jobs import SAVED_FILE
from aiida_msml.workchains.children import SubmitsOnce

CHILD_FAILED = 400
MAX_ATTEMPTS = 1000
MAX_FRUITLESS_RESTARTS = 3  # in a row
LEAST_USEFUL_SECONDS = 60  # of wall time: a shorter job spends most of it starting
RATE_FACTOR = 0.3

SCHEDULER = CalcJob.exit_codes
ENGINE = LabelCalculation.exit_codes


class Restart(SubmitsOnce, BaseRestartWorkChain):
    """A subclass names its job in `_process_class`. The job's inputs are under `job`, and its outputs are the same."""

    _process_class: Any

    @classmethod
    def define(cls: Any, spec: Any) -> None:
        super().define(spec)
        spec.expose_inputs(cls._process_class, namespace="job")
        spec.expose_outputs(cls._process_class)
        spec.inputs["max_iterations"].default = lambda: orm.Int(MAX_ATTEMPTS)
        attempts = while_(cls.should_run_process)(cls.run_process, cls.inspect_process)
        spec.outline(cls.setup, attempts, cls.results, cls.clean)
        spec.exit_code(CHILD_FAILED, "ERROR_JOB_FAILED", message="{job} failed: {reason}", invalidates_cache=True)

    @classmethod
    def check_inputs(cls, inputs: Inputs) -> None:
        cls._process_class.check_inputs(inputs["job"])

    def setup(self) -> None:
        super().setup()
        self.ctx.inputs = AttributeDict(as_dicts(self.inputs["job"]))
        self.ctx.fruitless = 0

    def report(self, msg: str, *args: Any, **kwargs: Any) -> None:
        """The base class reports every launch, which would drown a study's own messages."""
        self.logger.info(msg, *args, **kwargs)

    def on_terminated(self) -> None:
        """The base class would clean up after a failure too, and with it the checkpoints that `msml resume` needs."""
        super(BaseRestartWorkChain, self).on_terminated()

    def clean(self) -> None:
        if self.inputs.clean_workdir:
            folders = [job.outputs.remote_folder for job in self.ctx.children if "remote_folder" in job.outputs]
            try:
                run_until_complete(self.loop, self._remove(folders))
            except Exception as error:  # whatever the connection does, the result is safe and must be handed on
                super().report(f"The work folder {folders[-1].get_remote_path()} could not be removed: {error}")

    async def _remove(self, folders: list[orm.RemoteData]) -> None:
        async with self.runner.transport.request_transport(folders[0].get_authinfo()) as request:
            transport = await request
            for folder in folders:
                await transport.rmtree_async(folder.get_remote_path())
                folder.base.extras.set(folder.KEY_EXTRA_CLEANED, True)

    @process_handler(priority=500, exit_codes=SCHEDULER.ERROR_SCHEDULER_OUT_OF_WALLTIME)
    def handle_out_of_time(self, job: orm.CalcJobNode) -> ProcessHandlerReport:
        saved, seconds = _has_saved(job), self._options.get("max_wallclock_seconds")
        if seconds and (not saved or seconds < LEAST_USEFUL_SECONDS):
            self._options["max_wallclock_seconds"] = 2 * seconds
            return self._again(job, f"with {2 * seconds} s", fruitful=saved)
        if saved:
            return self._again(job, "going on from its checkpoint", fruitful=True)
        return self._give_up(job, "It had finished nothing: ask for more `hours`.")

    @process_handler(priority=400, exit_codes=SCHEDULER.ERROR_SCHEDULER_OUT_OF_MEMORY)
    def handle_out_of_memory(self, job: orm.CalcJobNode) -> ProcessHandlerReport:
        """Each worker takes memory of its own. Their cores stay reserved, since memory often comes by the core."""
        options = self._options
        if memory := options.get("max_memory_kb"):
            options["max_memory_kb"] = 2 * memory
            return self._again(job, f"asking for {2 * memory / 2**20:.3g} GB")
        if (workers := workers_in(options)) > 1:
            options["workers"] = workers // 2
            return self._again(job, f"using {workers // 2} of its cores")
        return self._give_up(job, "Ask for more with `memory_gb`.")

    @process_handler(priority=300, exit_codes=ENGINE.ERROR_STOPPED_EARLY)
    def handle_killed_job(self, job: orm.CalcJobNode) -> ProcessHandlerReport:
        return self._again(job, "going on from its checkpoint", fruitful=_has_saved(job))

    @process_handler(priority=200, exit_codes=ENGINE.ERROR_OUTPUT_UNREADABLE)
    def handle_truncated_output(self, job: orm.CalcJobNode) -> ProcessHandlerReport:
        return self._again(job, "writing it again from the checkpoint")

    @process_handler(priority=100, exit_codes=ENGINE.ERROR_TRAINING_DIVERGED)
    def handle_divergence(self, job: orm.CalcJobNode) -> ProcessHandlerReport:
        settings = job.inputs.settings.get_dict()
        optimiser = settings.get("training", settings)["optimiser"]
        optimiser["rate"] *= RATE_FACTOR
        self.ctx.inputs.settings = orm.Dict(settings)
        return self._again(job, f"starting over at the rate {optimiser['rate']:.2g}")

    @process_handler(priority=1)
    def handle_other_failure(self, job: orm.CalcJobNode) -> ProcessHandlerReport | None:
        return self._give_up(job) if job.is_failed else None

    @property
    def _options(self) -> dict[str, Any]:
        return self.ctx.inputs["metadata"]["options"]

    def _again(self, job: orm.CalcJobNode, action: str, fruitful: bool = False) -> ProcessHandlerReport:
        self.ctx.fruitless = 0 if fruitful else self.ctx.fruitless + 1
        if self.ctx.fruitless > MAX_FRUITLESS_RESTARTS:
            return self._give_up(job, f"{MAX_FRUITLESS_RESTARTS} restarts in a row did not help.")
        if "remote_folder" in job.outputs:
            self.ctx.inputs.parent_folder = job.outputs.remote_folder
        super().report(f"Job {job.pk} ({job.label or job.process_label}): {job.exit_message} Restart: {action}.")
        return ProcessHandlerReport(do_break=True)

    def _give_up(self, job: orm.CalcJobNode, advice: str = "") -> ProcessHandlerReport:
        failure: ExitCode = self.exit_codes.ERROR_JOB_FAILED.format(
            job=f"{job.process_label}<{job.pk}>", reason=f"{job.exit_message} {advice}".strip()
        )
        return ProcessHandlerReport(do_break=True, exit_code=failure)


def _has_saved(job: orm.CalcJobNode) -> bool:
    return "retrieved" in job.outputs and SAVED_FILE in job.outputs.retrieved.base.repository.list_object_names()


class LabelRestart(Restart):
    _process_class = LabelCalculation


class MinimumRestart(Restart):
    _process_class = MinimumCalculation


class TrainRestart(Restart):
    """One training job, with restarts."""

    _process_class = TrainCalculation


class LearningCurveRestart(Restart):
    _process_class = LearningCurveCalculation


class EnsembleRestart(Restart):
    _process_class = EnsembleCalculation


class BroadenRestart(Restart):
    _process_class = BroadenCalculation


class KineticsRestart(Restart):
    _process_class = KineticsCalculation
