"""Each reason why CUDA is not usable gets its own cause and cure."""

import os
import subprocess
import sys

import pytest

from gpucf.device.cuda import probe
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.sources import KERNELS
from gpucf.errors import SetupError, TooLargeError
from tests.cuda.emulator.card import CARD


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("driver_version", 0, "No NVIDIA driver.*--gpus all"),
        ("driver_version", 12040, r"built for CUDA 13.*only CUDA 12\.4.*cupy-cuda12x"),
        ("count", 0, 'cudaErrorNoDevice.*CUDA_VISIBLE_DEVICES, which is ""'),
        ("count", 1, "no GPU cuda:1: the last visible one is cuda:0"),
        ("capability", (6, 1), r"capability 6\.1.*7\.0 or later"),
        ("capability", (7, 0), r"CUDA 13 no longer.*cupy-cuda12x"),
    ],
)
def test_unusable_hardware(emulated_gpu, monkeypatch, setting, value, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(CARD, setting, value)
    with pytest.raises(SetupError, match=message):
        probe.card(1)


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SetupError, match=r"CuPy, which is not installed.*cupy-cuda1[23]x"):
        probe.device_count()


def test_a_cupy_whose_sort_can_corrupt_is_refused(emulated_gpu, monkeypatch):
    monkeypatch.setattr(emulated_gpu.xp, "__version__", "14.0.1")
    with pytest.raises(SetupError, match=r"CuPy is 14\.0\.1.*before 14\.1.*cupy-cuda13x"):
        probe.device_count()


def test_no_nvrtc(emulated_gpu, monkeypatch):
    def fail():
        raise RuntimeError("CuPy failed to load libnvrtc.so.13")

    monkeypatch.setattr(emulated_gpu.xp.cuda.nvrtc, "getVersion", fail)
    with pytest.raises(SetupError, match=r"NVRTC.*libnvrtc.*cupy-cuda13x"):
        probe.device_count()


def test_no_headers(emulated_gpu, monkeypatch):
    def fail(module, name):
        raise RuntimeError("Failed to find CUDA headers.")

    monkeypatch.setattr(emulated_gpu.xp.RawModule, "get_function", fail)
    with pytest.raises(SetupError, match=r"cannot compile.*CUDA headers.*cupy-cuda13x"):
        CudaBackend(0)


def test_a_read_only_home_moves_the_compile_cache(tmp_path):
    (home := tmp_path / "home").touch()  # nobody can make a folder inside a file
    environment = {k: v for k, v in os.environ.items() if "CACHE" not in k}
    environment |= {"HOME": str(home), "TMPDIR": str(tmp_path)}
    code = "from gpucf.device.cuda import probe; probe.import_cupy()"
    subprocess.run([sys.executable, "-c", code], cwd=KERNELS.parent, env=environment, check=True)
    assert list(tmp_path.glob("gpucf-*/cupy"))


def test_a_usable_card_is_described(gpu):
    assert probe.device_count() >= 1
    assert str(probe.card(0)).endswith("GiB")
    assert probe.versions()["driver"].startswith("CUDA 1")


def test_too_large_a_job_is_refused(gpu):
    with pytest.raises(TooLargeError, match=r"of GPU memory.*is free\. Use more ranks"):
        gpu.require_memory(1e15, "Training", "Use more ranks.")
