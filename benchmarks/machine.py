"""The hardware and versions that the figures belong to."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks import peers
from benchmarks.processes import ROOT, Failed, run

LIBRARIES = ("aiida-msml", "aiida-core", "numpy", "scipy", "numba", "torch", "torchani", "pyscf", "h5py")


def available_cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def describe_machine():
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return {
        "Hardware": f"{_processor()}, {available_cores()} cores, {memory:.0f} GiB",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "Commit": _commit(),
        "Ours": ", ".join(f"{name} {version(name)}" for name in LIBRARIES),
        "MLatom": ", ".join(map(" ".join, peers.mlatom_versions().items())) or "not installed",
        "OpenMolcas": peers.openmolcas_version() or "not installed",
    }


def _processor():
    source = Path("/proc/cpuinfo")
    lines = source.read_text().splitlines() if source.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    widest = [name for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2")) if flag in facts.get("flags", "")][:1]
    return ", ".join([facts.get("model name") or platform.processor() or "unknown processor", *widest])


def _commit():
    try:
        return run(["git", "describe", "--always", "--dirty"], ROOT)[1].strip()
    except Failed, OSError:
        return "unknown"
