import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.engine.molecules import Runner

# Set before AiiDA is imported, so that no test can reach a user's own profiles.
AIIDA_FOLDER = tempfile.TemporaryDirectory(prefix="msml tests ")
os.environ["AIIDA_PATH"] = AIIDA_FOLDER.name
# AiiDA looks for `verdi` as it is imported, and the environment need not be activated.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share the toy study stay in one process, and so do the others of a folder, which share a daemon."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("study" if "result" in item.fixturenames else item.path.parent.name))


@pytest.fixture(scope="session")
def reference_data():
    folder = Path(os.environ.get("MSML_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no reference data in {folder}; set MSML_REFERENCE_DATA")
    return folder


@pytest.fixture(params=["cpu:0", "cuda"])
def torch_device(request):
    """The first is torch on the CPU, which stands in where there is no GPU."""
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture
def run(tmp_path):
    with ExitStack() as stack:
        yield Runner(tmp_path, stack)
