"""The one parser of the job protocol."""

import json
from pathlib import Path
from typing import Any

from aiida import orm
from aiida.engine import ExitCode
from aiida.parsers import Parser

from aiida_msml.data_types.base import RecordData
from aiida_msml.engine.jobs.job import digest
from aiida_msml.engine.settings.jobs import SUMMARY_FILE
from aiida_msml.parsers.failures import last_words, scheduler_failure

EXIT_CODE_OF_ERROR = {
    "InputError": "ERROR_INPUT_REFUSED",
    "MemoryError": "ERROR_SCHEDULER_OUT_OF_MEMORY",
    "OutOfTimeError": "ERROR_SCHEDULER_OUT_OF_WALLTIME",
    "TerminatedError": "ERROR_STOPPED_EARLY",
    "DivergedError": "ERROR_TRAINING_DIVERGED",
}


class EngineParser(Parser):
    def parse(self, **kwargs: Any) -> ExitCode | None:
        ended = scheduler_failure(self.node)
        try:
            summary = json.loads(self.retrieved.base.repository.get_object_content(SUMMARY_FILE, "r"))
        except OSError:
            return ended or self.exit_codes.ERROR_STOPPED_EARLY.format(reason=last_words(self.node))
        except ValueError:
            return ended or self.exit_codes.ERROR_OUTPUT_UNREADABLE.format(reason=SUMMARY_FILE)
        checksums = summary.pop("checksums", {})
        self.out("summary", orm.Dict(summary))
        # A worker that was killed for its memory leaves a job that looks finished, but for some failed labels.
        if ended and ("error" in summary or summary.get("failed")):
            return ended
        if error := summary.get("error"):
            code = self.exit_codes[EXIT_CODE_OF_ERROR.get(error["kind"], "ERROR_NO_RESULT")]
            return code._replace(message=code.message.format(reason=error["message"]), invalidates_cache=True)

        job: Any = self.node.process_class
        outputs = {}
        for port, (name, node_class) in job.output_files().items():
            if name in checksums or job.spec().outputs[port].required:
                path = Path(kwargs["retrieved_temporary_folder"]) / name
                if not path.exists() or digest(path) != checksums.get(name):
                    return self.exit_codes.ERROR_OUTPUT_UNREADABLE.format(reason=name)
                outputs[port] = node_class.from_file(path) if issubclass(node_class, RecordData) else node_class(path)
        if "model" in outputs:
            trained_on = self.node.inputs.dataset.base.attributes
            searchable = {name: trained_on.get(name) for name in ("size", "iteration")}
            outputs["model"].base.attributes.set_many({**searchable, "errors": summary["validation"]["mae"]})
        for port, node in outputs.items():
            self.out(port, node)
        return None
