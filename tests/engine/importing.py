from aiida_msml.engine.importing.datasets import read_checked


def read_frames(path, given):
    """The frames that an import would keep."""
    return read_checked(path, given).dataset
