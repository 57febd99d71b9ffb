"""Labels from another program. This is the one module that imports aiida-shell."""

import math
import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from aiida import orm
from aiida.common import CalcInfo
from aiida.common.folders import Folder
from aiida.engine import CalcJobProcessSpec
from aiida_shell import ShellJob

from aiida_msml.calculations.base import ENGINE, PROGRAM_PLUGIN, checkpoint_copies, define_job, workers_in
from aiida_msml.calculations.inputs import CheckedInputs, Inputs, in_order
from aiida_msml.calculations.reference import LabelCalculation
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.external.batch import CALLS_FILE, REPORT_FILE, RESULTS_FILE, SCRIPT, SHARED_FOLDER, Batch
from aiida_msml.engine.jobs.job import working_seconds
from aiida_msml.engine.records.molecule import Molecule
from aiida_msml.engine.settings.external import ExternalSettings
from aiida_msml.engine.settings.jobs import CHECKPOINT_FOLDER, SAVED_FILE, LabelSettings
from aiida_msml.engine.settings.reference import ReferenceSettings

OPENMOLCAS = ("pymolcas", "molcas")
PROGRAM_PLUGINS = (PROGRAM_PLUGIN, "core.shell")

FileNodes = Mapping[str, orm.SinglefileData]


def contents(files: FileNodes) -> dict[str, bytes]:
    return {key: files[key].get_content("rb") for key in sorted(files)}


def check_code(reference: ReferenceSettings, code: orm.AbstractCode) -> None:
    """A wrapper can have any name, so only a code that is known to be of the other kind is refused."""
    name = PurePosixPath(code.get_executable()).name
    if isinstance(reference, ExternalSettings):
        if name == ENGINE or (name in OPENMOLCAS and reference.method != "openmolcas"):
            raise InputError(
                f"{code.full_label} runs {name}, not the program of the method `{reference.method}`: register that "
                "with `msml setup --program`, and name it in `resources.labelling.code` or `--code`."
            )
    elif name != ENGINE and (name in OPENMOLCAS or code.default_calc_job_plugin in PROGRAM_PLUGINS):
        raise InputError(
            f"{code.full_label} runs {name}, but the method `{reference.method}` needs {ENGINE}: change the code, "
            "or set `method` to openmolcas or command."
        )


def check_external(reference: ReferenceSettings, molecule: Molecule, files: FileNodes) -> None:
    if not isinstance(reference, ExternalSettings):
        raise InputError(f"The method `{reference.method}` is no external program: use `LabelCalculation`.")
    texts = contents(files)
    if texts.keys() != reference.paths(Path()).keys() or reference.with_files(texts) != reference:
        raise InputError("The reference's settings and files do not belong together: use `resolve_reference`.")
    reference.check_with_files(molecule, texts)


def _without_our_libraries(code: orm.AbstractCode) -> list[str]:
    """A local job inherits the daemon's whole `sys.path`, which breaks programs that run on another Python."""
    ours = os.environ.get("PYTHONPATH")
    is_local = code.computer is None or code.computer.transport_type == "core.local"
    return [f"ours={shlex.quote(ours)}", 'PYTHONPATH=${PYTHONPATH/"$ours"/}'] if ours and is_local else []


class ExternalLabelCalculation(CheckedInputs, ShellJob):
    """Labels many geometries with the code, which a shell script calls for several of them at once.

    The reference's files are the `nodes`.
    """

    settings_class = LabelSettings

    @classmethod
    def define(cls, spec: CalcJobProcessSpec) -> None:  # type: ignore[override]
        super().define(spec)
        for port in ("arguments", "filenames", "outputs", "parser"):  # the settings decide these
            del spec.inputs[port]
        for name in [name for name, code in spec.exit_codes.items() if code.status >= 300]:
            del spec.exit_codes[name]
        cls.define_settings(spec)
        define_job(spec, "msml.external")
        spec.inputs["nodes"].valid_type = orm.SinglefileData
        ours: Any = LabelCalculation.spec()
        for port in ("geometries", "guides"):
            spec.inputs[port] = ours.inputs[port]
        for port in ("dataset", "failed", "orbitals", "summary"):
            spec.outputs[port] = ours.outputs[port]
        spec.outputs.dynamic = False
        spec.input(
            "ground_state_only",
            valid_type=orm.Bool,
            required=False,
            help="Leave out the extras and the forces of the excited states.",
        )

    @classmethod
    def check(cls, settings: LabelSettings, inputs: Inputs) -> None:
        check_code(settings.reference, inputs["code"])
        for frames in inputs["geometries"].frames():
            check_external(settings.reference, frames.molecule, inputs.get("nodes", {}))

    @staticmethod
    def batch_of(inputs: Inputs) -> tuple[Batch, str]:
        """The calls for these inputs, and the name of their folder of checkpoints."""
        reference: Any = LabelSettings.parse(inputs["settings"].get_dict()).reference
        files = contents(inputs.get("nodes", {}))
        guides = inputs["guides"].frames() if "guides" in inputs else []
        batch = reference.batch(files, inputs["geometries"].frames(), guides, bool(inputs.get("ground_state_only")))
        return batch, batch.fingerprint(inputs["code"].uuid.encode(), *in_order(files))

    def prepare_filenames(self, nodes: FileNodes, filenames: dict[str, str]) -> dict[str, str]:
        """OpenMolcas's files go by their keys, since a template may be called anything."""
        return {
            key: f"{SHARED_FOLDER}/{node.filename if key.startswith('file_') else 'given-' + key}"
            for key, node in nodes.items()
        }

    def prepare_for_submission(self, folder: Folder) -> CalcInfo:
        batch, fingerprint = self.batch_of(self.inputs)
        batch.write(Path(folder.get_abs_path(CALLS_FILE)))
        shutil.copyfile(SCRIPT, folder.get_abs_path(SCRIPT.name))
        job = super().prepare_for_submission(folder)

        code, options = self.inputs.code, self.options
        wall = options.get("max_wallclock_seconds") or 0
        limits = (workers_in(options), (options.get("max_memory_kb") or 0) // 1024, math.ceil(working_seconds(wall)))
        program = [*code.get_prepend_cmdline_params(), *code.get_executable_cmdline_params(batch.arguments)]
        words = ["bash", SCRIPT.name, f"{CHECKPOINT_FOLDER}/{fingerprint}", *map(str, limits), *program]
        # The script runs in place of the code, between the code's own texts, and its status is recorded as the code's.
        lines = [*_without_our_libraries(code), shlex.join(words), job.append_text or ""]
        job.codes_info, job.append_text = [], "\n".join(lines)
        job.retrieve_list, job.remote_copy_list = [SAVED_FILE], checkpoint_copies(self.inputs)
        job.retrieve_temporary_list = [self.FILENAME_STATUS, REPORT_FILE, RESULTS_FILE]
        return job
