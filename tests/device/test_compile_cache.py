"""The real CuPy's cache, which needs no GPU."""

import os
import subprocess
import sys

import pytest

from gpucf.device.cuda.sources import KERNELS

FAULTS = """
import os, pathlib, shutil
from gpucf.device.cuda import probe
cache = probe.import_cupy().cuda.compiler._kernel_cache_backend
folder = pathlib.Path(os.environ["CUPY_CACHE_DIR"])

for damage in lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!":
    cache.save("kernel", b"machine code", "")
    assert cache.load("kernel") == b"machine code"
    (folder / "kernel").write_bytes(damage((folder / "kernel").read_bytes()))
    assert cache.load("kernel") is None

(folder / "unreadable").mkdir()
assert cache.load("unreadable") is None
shutil.rmtree(folder)
cache.save("kernel", b"machine code", "")
"""


@pytest.mark.parametrize("given", ["usable", "file/unusable"])
def test_no_fault_of_the_cache_stops_a_run(tmp_path, given):
    (tmp_path / "file").touch()
    folders = {"CUPY_CACHE_DIR": str(tmp_path / given), "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-c", FAULTS]
    subprocess.run(command, cwd=KERNELS.parent, env=os.environ | folders, check=True)
