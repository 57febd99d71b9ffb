"""A new AiiDA profile with a daemon, for benchmarks of whole commands."""

import compileall
import os
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.processes import ROOT, Failed, run

SCRIPTS = Path(sysconfig.get_path("scripts"))


@contextmanager
def new_profile():
    """Gives a function that runs a command there, and the profile's folder."""
    compileall.compile_dir(ROOT / "aiida_msml", quiet=1)  # as an installation does
    # Not within the scratch folder, because the paths of the broker's sockets must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:

        def call(program, *arguments):
            print(f"  {program} {arguments[0]}", file=sys.stderr)
            path = os.pathsep.join([str(SCRIPTS), os.environ.get("PATH", os.defpath)])
            return run([SCRIPTS / program, *arguments], home, AIIDA_PATH=home, PATH=path)

        try:
            call("msml", "setup")
            yield call, Path(home)
        finally:
            try:
                call("verdi", "daemon", "stop")
            except Failed as failure:  # must not hide the figure, or the failure that came before it
                print(failure, file=sys.stderr)
