"""Makes `device="cuda"` work in tests: on the emulator, or on the GPU for bench/gpu_check.py."""

import os
import sys
from contextlib import contextmanager, nullcontext
from unittest import mock

from gpucf.device.cuda import probe, self_check

REAL_GPU_VARIABLE = "GPUCF_TEST_REAL_GPU"


def on_real_gpu():
    return os.environ.get(REAL_GPU_VARIABLE) == "1"


def gpucf_command():
    """The start of a command line on which `--device cuda` works, also under mpiexec."""
    return [sys.executable, "-m", "gpucf" if on_real_gpu() else "tests.cuda.emulated"]


@contextmanager
def emulated_cupy(self_checks=False):
    """Within this, `import cupy` gives the emulator, in every thread.

    Unless `self_checks` are asked for, all count as passed, which keeps the tests quick.
    """
    probe.import_cupy()
    from tests.cuda.emulator.memory import current
    from tests.cuda.emulator.modules import MODULES

    hidden = {name: sys.modules.get(name) for name in MODULES}
    device = current.index
    sys.modules.update(MODULES)
    try:
        with (
            nullcontext() if self_checks else mock.patch.object(self_check, "recall", lambda _: [])
        ):
            yield MODULES["cupy"]
    finally:
        current.index = device
        for name, module in hidden.items():
            if module is None:
                del sys.modules[name]
            else:
                sys.modules[name] = module


@contextmanager
def cuda_device():
    """Yields the `cupy` module in use. Asked for a real GPU, it fails where there is none."""
    if on_real_gpu():
        probe.device_count()
        yield probe.import_cupy()
    else:
        with emulated_cupy() as cupy:
            yield cupy
