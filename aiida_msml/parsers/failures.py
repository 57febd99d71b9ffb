"""Why a job ended early, as the scheduler and its last words tell."""

import re

from aiida import orm
from aiida.engine import ExitCode

# Without accounting, AiiDA's own search of the scheduler's messages sees their first line only.
OUT_OF_MEMORY = re.compile(r"oom[-_]kill|out of memory|exceeded .*memory limit|bad_alloc|MemoryError", re.IGNORECASE)
OUT_OF_TIME = re.compile(r"due to time limit|walltime \d+ exceeded", re.IGNORECASE)


def scheduler_failure(job: orm.CalcJobNode) -> ExitCode | None:
    """Out of memory or of wall time, if the job was ended for that."""
    codes, said = job.process_class.exit_codes, job.get_scheduler_stderr() or ""
    for code, pattern in (
        (codes.ERROR_SCHEDULER_OUT_OF_MEMORY, OUT_OF_MEMORY),
        (codes.ERROR_SCHEDULER_OUT_OF_WALLTIME, OUT_OF_TIME),
    ):
        if job.exit_status == code.status or pattern.search(said):
            return code._replace(invalidates_cache=True)
    return None


def last_words(job: orm.CalcJobNode) -> str:
    lines = (job.get_scheduler_stderr() or "").strip().splitlines()
    return lines[-1][:500] if lines else job.exit_message or "it left no message, so it was probably killed."
