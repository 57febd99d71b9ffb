"""Finds the peers, and installs those that pip can."""

import os
import sys
from pathlib import Path

from benchmarks.processes import ROOT, Failed, Skipped, run

PEERS = ROOT / "benchmarks" / ".peers"
# DADApy and MLatom need numpy 1, and so Python 3.12 or older.
OLDER_PYTHON = os.environ.get("MSML_PEER_PYTHON", "/usr/bin/python3")
MLATOM = "mlatom==3.25.5"
# MLatom's own pins ask for another torch; this one is the latest that it was tried with.
MLATOM_DEPENDENCIES = (
    *("torch==2.13.0", "torchani==2.2.4", "numpy==1.26.4", "scipy", "h5py", "pyh5md", "geometric", "tqdm"),
    *("matplotlib", "statsmodels", "joblib", "rmsd", "psutil", "fortranformat", "lazy-importer", "setuptools<81"),
)
# Debian's driver must run on Debian's Python: it crashes under a newer pyparsing.
OPENMOLCAS_COMMAND = ("/usr/bin/python3", "/usr/bin/pymolcas")


def peer_python(requirement, dependencies=(), base=sys.executable):
    """Of an environment with `name==version`, and with these in place of its own dependencies, if any are given."""
    environment = PEERS / requirement.partition("==")[0]
    python = environment / "bin" / "python"
    # The peer goes in last, so an installation that was cut short is not mistaken for a whole one.
    if not any(environment.glob(f"lib/*/site-packages/{requirement.replace('==', '-')}.dist-info")):
        print(f"  installing {requirement} in {environment}", file=sys.stderr)
        try:
            run([base, "-m", "venv", "--clear", environment], ROOT)
            if dependencies:
                run([python, "-m", "pip", "install", *dependencies], ROOT)
            run([python, "-m", "pip", "install", *(["--no-deps"] if dependencies else []), requirement], ROOT)
        except Failed as failure:
            raise Failed(f"{requirement} could not be installed\n{failure}") from None
    return python


def mlatom_python():
    return peer_python(MLATOM, MLATOM_DEPENDENCIES, OLDER_PYTHON)


def dadapy_python():
    return peer_python("dadapy==0.3.4", base=OLDER_PYTHON)


def openmolcas_command():
    if not all(Path(part).exists() for part in OPENMOLCAS_COMMAND):
        raise Skipped("OpenMolcas is not on this machine: install Debian's `openmolcas`")
    return OPENMOLCAS_COMMAND


def mlatom_versions():
    """Read from the folder names, which needs no import."""
    found = (path.stem.split("-") for path in PEERS.glob("mlatom/lib/*/site-packages/*.dist-info"))
    return {name: version for name, version, *_ in sorted(found) if name in ("mlatom", "torch", "torchani", "numpy")}


def openmolcas_version():
    try:
        return run(["dpkg-query", "--show", "--showformat=${Version}", "openmolcas"], ROOT)[1]
    except Failed, OSError:
        return None
