"""What a job ran on."""

import platform
import sys
from typing import Any

from aiida_msml import __version__

LIBRARIES = ("numpy", "scipy", "numba", "torch", "torchani", "pyscf", "geometric", "h5py", "ase")


def describe_environment(cores: int, device: str) -> dict[str, Any]:
    """Versions are those of the libraries that the job has loaded. `blas` names the kernels that set the rounding."""
    from threadpoolctl import threadpool_info

    kernels = {
        " ".join(str(pool[key]) for key in ("internal_api", "version", "architecture") if pool.get(key))
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    return {
        "cores": cores,
        "device": device,
        **({"gpu": sys.modules["torch"].cuda.get_device_name()} if device == "cuda" else {}),
        "host": platform.node(),
        "blas": ", ".join(sorted(kernels)),
        "aiida_msml": __version__,
        "python": platform.python_version(),
        **{name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules},
    }
