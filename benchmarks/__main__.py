"""Times aiida-msml and its peers side by side. Run it on an idle machine.

The reference data is read from MSML_REFERENCE_DATA (default: ../shared/data).
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from aiida_msml.engine.threads import thread_environment
from benchmarks.processes import reference_data
from benchmarks.session import Session


def main():
    # Before numpy loads: idle threads of this process would spin beside the one being timed.
    os.environ.update(thread_environment(1))
    from benchmarks.catalogue import BENCHMARKS
    from benchmarks.runner import run_benchmarks

    listing = [f"  {name:25}{benchmark.__doc__}" for name, benchmark in BENCHMARKS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["benchmarks:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the benchmarks to run (default: all)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="add this run to FILE, saved after each benchmark")
    parser.add_argument("--quick", action="store_true", help="a smoke test at tiny sizes, which measures nothing")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}: use one of {', '.join(BENCHMARKS)}")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"there is no folder {arguments.json.parent}")

    with tempfile.TemporaryDirectory(prefix="msml-benchmarks-") as scratch:
        session = Session(Path(scratch), reference_data(), arguments.quick)
        return 0 if run_benchmarks(list(dict.fromkeys(arguments.names or BENCHMARKS)), session, arguments.json) else 1


if __name__ == "__main__":
    sys.exit(main())
