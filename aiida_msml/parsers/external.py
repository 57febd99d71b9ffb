"""The parser of a batch of calls of another program."""

import io
from pathlib import Path
from typing import Any

from aiida import orm
from aiida.common import LinkType
from aiida.engine import ExitCode
from aiida.parsers import Parser

from aiida_msml import __version__
from aiida_msml.calculations.base import workers_in
from aiida_msml.calculations.external import ExternalLabelCalculation
from aiida_msml.data_types import DatasetData
from aiida_msml.engine.errors import InputError
from aiida_msml.engine.external.batch import MOLDEN_FILE, OUT_OF_TIME, REPORT_FILE, RESULTS_FILE, DamagedResultsError
from aiida_msml.engine.sampling.failed_labels import count_failures
from aiida_msml.parsers.failures import last_words, scheduler_failure


class ExternalParser(Parser):
    def parse(self, **kwargs: Any) -> ExitCode | None:
        folder, codes = Path(kwargs["retrieved_temporary_folder"]), self.exit_codes
        ended, status = scheduler_failure(self.node), _words(folder / ExternalLabelCalculation.FILENAME_STATUS)
        if status == [str(OUT_OF_TIME)]:
            return ended or codes.ERROR_SCHEDULER_OUT_OF_WALLTIME._replace(invalidates_cache=True)
        if status != ["0"]:
            return ended or codes.ERROR_STOPPED_EARLY.format(reason=last_words(self.node))
        if len(report := _words(folder / REPORT_FILE)) != 3:
            return ended or codes.ERROR_OUTPUT_UNREADABLE.format(reason=REPORT_FILE)

        inputs = self.node.base.links.get_incoming(link_type=LinkType.INPUT_CALC).nested()
        batch, fingerprint = ExternalLabelCalculation.batch_of(inputs)
        try:
            outcome = batch.read(folder / RESULTS_FILE, fingerprint)
        except DamagedResultsError:
            return ended or codes.ERROR_OUTPUT_UNREADABLE.format(reason=RESULTS_FILE)
        except InputError as error:
            return ended or codes.ERROR_INPUT_REFUSED.format(reason=str(error))
        except MemoryError:
            return codes.ERROR_SCHEDULER_OUT_OF_MEMORY._replace(invalidates_cache=True)
        # A call that was killed for its memory leaves a job that looks finished, but for some failed labels.
        if ended and outcome.failed:
            return ended

        dataset, failed = DatasetData.from_frames(outcome.labelled), DatasetData.from_frames(outcome.failed)
        seconds, recalled, host = report
        cores = workers_in(self.node.get_options())
        summary = {
            "labelled": dataset.size,
            "failed": failed.size,
            "failures": count_failures(outcome.failed),
            "recalled": int(recalled),
            "seconds": float(seconds),
            "environment": {"cores": cores, "device": "cpu", "host": host, "aiida_msml": __version__},
        }
        for port, node in (("dataset", dataset), ("failed", failed), ("summary", orm.Dict(summary))):
            self.out(port, node)
        if outcome.molden:
            self.out("orbitals", orm.SinglefileData(io.BytesIO(outcome.molden), MOLDEN_FILE))
        return None


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []
