import contextlib
import os

import pytest
from hypothesis import settings

import gpucf
from gpucf.cli.app import main
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.picking import pick_backend
from gpucf.io.formats import blocks
from gpucf.options.running import RunOptions
from tests.cuda.device import cuda_device, emulated_cupy
from tests.trained_models import KINDS, trained

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
KEY, SECRET = "AKIATESTONLYKEY", "test-only/secret"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """No test that names a bucket can reach a real store, or a cloud's metadata."""
    for name in os.environ:
        if name.startswith(("AWS_", "GOOGLE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "CLOUD_STORAGE_EMULATOR_ENDPOINT": "http://127.0.0.1:1",
        "GCE_METADATA_ROOT": "127.0.0.1:1",
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs a test on every back end."""
    with cuda_device() if request.param == "cuda" else contextlib.nullcontext():
        yield request.param


@pytest.fixture
def backend(device):
    return pick_backend(RunOptions(device=device, threads=3))


@pytest.fixture
def command(capsys):
    """Runs a command line in this process, and returns (status, stdout, stderr)."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def saved(tmp_path):
    trained().save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


@pytest.fixture
def gpu():
    with cuda_device():
        yield CudaBackend(0)


@pytest.fixture
def emulated_gpu():
    """The emulator even where there is a GPU, for tests of faults and of other cards."""
    with emulated_cupy():
        yield CudaBackend(0)


@pytest.fixture
def write(tmp_path):
    def write(content, name="ratings.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, **options: gpucf.read_ratings(write(content), **options)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of a few thousand lines span many blocks."""
    monkeypatch.setattr(blocks, "BLOCK", 2000)
