"""The job protocol that all our CalcJobs share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, get_args

from aiida import orm
from aiida.common import CalcInfo, CodeInfo
from aiida.common.folders import Folder
from aiida.engine import CalcJob, CalcJobProcessSpec

from aiida_msml import __version__
from aiida_msml.calculations.inputs import CheckedInputs, Inputs, in_order
from aiida_msml.data_types import DatasetData
from aiida_msml.data_types.base import RecordData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.settings.jobs import (
    CHECKPOINT_FOLDER,
    JOB_FILE,
    SAVED_FILE,
    SUMMARY_FILE,
    Device,
    JobDescription,
)

ENGINE = "msml-engine"
PROGRAM_PLUGIN = "msml.external"  # marks the codes of `msml setup --program`


def job_options(cores: int) -> dict[str, Any]:
    """One process with this many cores."""
    return {"resources": {"num_machines": 1, "num_mpiprocs_per_machine": 1, "num_cores_per_mpiproc": cores}}


def cores_in(options: Mapping[str, Any]) -> int:
    resources = options.get("resources", {})
    return int(resources.get("num_cores_per_mpiproc") or resources.get("num_cores_per_machine") or 1)


def workers_in(options: Mapping[str, Any]) -> int:
    """The cores that a job uses, which are fewer than it reserves once it has run out of memory."""
    return int(options.get("workers") or cores_in(options))


def check_engine(code: orm.AbstractCode) -> None:
    if code.default_calc_job_plugin == PROGRAM_PLUGIN:
        raise InputError(f"{code.full_label} is a program that labels, not the engine: name it for labelling only.")


def _validate_device(device: str, _: Any) -> str | None:
    return None if device in get_args(Device) else f"There is no device `{device}`: use cpu or cuda."


def define_job(spec: CalcJobProcessSpec, parser: str) -> None:
    """What all our jobs have, and with it the inputs and exit codes by which a `Restart` workchain deals with them."""
    options: Any = spec.inputs["metadata"]["options"]  # type: ignore[index]
    options["resources"].default = lambda: job_options(1)["resources"]
    options["parser_name"].default = parser
    spec.input(
        "engine_version",
        valid_type=orm.Str,
        default=lambda: orm.Str(__version__),
        help="The version of aiida-msml that does the work. AiiDA's cache cannot see that otherwise.",
    )
    spec.input(
        "parent_folder",
        valid_type=orm.RemoteData,
        required=False,
        help="Go on from the checkpoints in this earlier job's folder, if that job had the same inputs.",
    )
    spec.input(
        "metadata.options.device", valid_type=str, default="cpu", validator=_validate_device, help="cpu or cuda."
    )
    spec.input("metadata.options.workers", valid_type=int, required=False, help="Use only so many of the cores.")
    for status, name, message in (
        (300, "ERROR_STOPPED_EARLY", "It stopped before it finished: {reason}"),
        (301, "ERROR_OUTPUT_UNREADABLE", "The output {reason} is missing or damaged."),
        (310, "ERROR_INPUT_REFUSED", "{reason}"),
        (400, "ERROR_NO_RESULT", "{reason}"),
        (401, "ERROR_TRAINING_DIVERGED", "{reason}"),
    ):
        spec.exit_code(status, name, message=message, invalidates_cache=True)


def checkpoint_copies(inputs: Inputs) -> list[tuple[str, str, str]]:
    """The `remote_copy_list` that brings in the parent's checkpoints. AiiDA goes on without any that are gone."""
    parent = inputs.get("parent_folder")
    if parent is None or parent.computer != inputs["code"].computer:
        return []
    return [(parent.computer.uuid, f"{parent.get_remote_path()}/{CHECKPOINT_FOLDER}", CHECKPOINT_FOLDER)]


def _upload(node: RecordData, stem: str, folder: Folder, job: CalcInfo) -> list[str]:
    """Add a node's files to those that the job uploads, and give their names."""
    if isinstance(node, DatasetData) and len(node.filenames) > 1:
        # A training set gains parts in every iteration, and each file takes several round trips to a cluster.
        node.write(Path(folder.get_abs_path(joined := stem + node.suffix)))
        job.provenance_exclude_list += [joined]  # type: ignore[operator]
        return [joined]
    copies = [(node.uuid, name, f"{stem}_{name}") for name in node.filenames]
    job.local_copy_list += copies  # type: ignore[operator]
    return [target for _, _, target in copies]


class EngineCalculation(CheckedInputs, CalcJob):
    """Uploads `job.json` and the files of its input nodes, and runs `msml-engine`.

    The engine writes `summary.json`, and each output record to a file named after its port.
    """

    task: ClassVar[str]

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        cls.define_settings(spec)
        define_job(spec, "msml.engine")
        spec.inputs["metadata"]["options"]["withmpi"].default = False  # type: ignore[index]
        spec.output("summary", valid_type=orm.Dict, help="Results in brief, the run time and library versions.")

    @classmethod
    def check_inputs(cls, inputs: Inputs) -> None:
        check_engine(inputs["code"])
        super().check_inputs(inputs)

    @classmethod
    def output_files(cls) -> dict[str, tuple[str, Any]]:
        """Port -> the file that the engine writes for it, and its node class."""
        ports: Any = cls.spec().outputs
        return {
            name: (name + port.valid_type.suffix, port.valid_type)
            for name, port in ports.items()
            if isinstance(port.valid_type, type) and issubclass(port.valid_type, RecordData)
        }

    def write_inputs(self, folder: Folder) -> dict[str, list[str]]:
        """Write the inputs that are not records of ours, and name their files by port."""
        return {}

    def prepare_for_submission(self, folder: Folder) -> CalcInfo:
        job, files = CalcInfo(), self.write_inputs(folder)
        job.local_copy_list, job.provenance_exclude_list = [], []
        for port, value in self.inputs.items():
            for node in in_order(value) if isinstance(value, Mapping) else [value]:
                if isinstance(node, RecordData):
                    uploaded = files.setdefault(port, [])
                    uploaded += _upload(node, f"in_{port}_{len(uploaded)}", folder, job)
        outputs = [name for name, _ in self.output_files().values()]
        memory_kb = self.options.get("max_memory_kb")
        description = JobDescription(
            engine_version=self.inputs.engine_version.value,
            task=self.task,
            settings=self.settings_class.parse(self.inputs.settings.get_dict()).resolved(),
            files=files,
            outputs=outputs,
            cores=workers_in(self.options),
            device=self.options.device,
            memory_mb=memory_kb // 1024 if memory_kb else None,
            wall_seconds=self.options.get("max_wallclock_seconds"),
        )
        with folder.open(JOB_FILE, "w", encoding="utf-8") as file:
            file.write(description.model_dump_json(indent=1))

        command = CodeInfo()
        command.code_uuid, command.cmdline_params = self.inputs.code.uuid, [JOB_FILE]
        job.codes_info, job.retrieve_list = [command], [SUMMARY_FILE, SAVED_FILE]
        job.retrieve_temporary_list, job.remote_copy_list = [*outputs], checkpoint_copies(self.inputs)
        return job
