import contextlib

import pytest
from hypothesis import settings

from gpucf import runtime
from gpucf.cli.app import main
from gpucf.options.running import RunOptions
from tests.cuda.device import cuda_device

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs a test on every back end."""
    with cuda_device() if request.param == "cuda" else contextlib.nullcontext():
        yield request.param


@pytest.fixture
def backend(device):
    return runtime.pick_backend(RunOptions(device=device, threads=3))


@pytest.fixture
def command(capsys):
    """Runs a command line in this process, and returns (status, stdout, stderr)."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
