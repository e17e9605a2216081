"""Runs kernels on problems with known answers before a card is trusted, and remembers a pass."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpucf.device.cuda import probe
from gpucf.device.cuda.backend import CudaBackend, KernelKey
from gpucf.device.cuda.sources import KERNELS
from gpucf.errors import SetupError
from gpucf.jit.cache_files import private_cache_folder, read_entry, write_entry

DRIVER_RELEASE = Path("/proc/driver/nvidia/version")
_passes: dict[str, list[KernelKey]] = {}  # of this process, which may have no folder to write to


class SelfCheck(NamedTuple):
    name: str  # a pass is remembered by it, so it must tell apart all that compiles differently
    run: Callable[[CudaBackend], None]  # raises if anything is wrong; see `expect`


class WrongResultError(Exception):
    """A kernel ran, and its answer is not the known one."""


def expect(
    what: str, got: ArrayLike, known: ArrayLike, relative: float = 0, absolute: ArrayLike = 0
) -> None:
    """Raise unless host values agree within the sum of both tolerances. A NaN never does."""
    got, known = np.broadcast_arrays(got, known)
    wrong = ~(np.abs(got - known) <= relative * np.abs(known) + np.asarray(absolute))
    if wrong.any():
        raise WrongResultError(
            f"{np.count_nonzero(wrong):,} of {wrong.size:,} {what} are wrong, as in "
            f"{got[wrong][0]:.6g} for {known[wrong][0]:.6g}"
        )


def verify(gpu: CudaBackend, checks: Iterable[SelfCheck], again: bool = False) -> None:
    """Run the checks that have not passed here before, or all of them `again`.

    Raises SetupError at the first failure. Either way, a check's kernels are loaded afterwards.
    """
    setup = _describe_setup(gpu)
    with gpu.device:
        for check in checks:
            key = hashlib.sha256(f"{setup} {check.name}".encode()).hexdigest()
            kernels = None if again else recall(key)
            if kernels is None:
                _forget(key)  # an earlier pass must not outlive a failure
                kernels = _run(gpu, check)
                _remember(key, kernels)
            for kernel in kernels:
                gpu.load_kernel(kernel)


def _run(gpu: CudaBackend, check: SelfCheck) -> list[KernelKey]:
    gpu.used_kernels.clear()
    try:
        check.run(gpu)
        gpu.synchronize()
    except SetupError:
        raise
    except Exception as error:  # CUDA's faults come as many kinds, and all mean the same here
        raise SetupError(
            f"{gpu.name} ({gpu.card.name}) failed the self-check of {check.name}: "
            f"{probe.one_line(error)}. Use --device cpu. If other programs run well on this card, "
            "report this with the output of gpucf doctor."
        ) from error
    return sorted(gpu.used_kernels)


def _describe_setup(gpu: CudaBackend) -> str:
    """All that a pass depends on. The sources count too, since a checkout keeps its version."""
    release = ""
    with suppress(OSError):
        release = DRIVER_RELEASE.read_text()
    sources = [path.read_bytes() for path in sorted(KERNELS.glob("*.cu*"))]
    return repr([gpu.card, release, probe.versions(), sys.modules["gpucf"].__version__, sources])


def recall(key: str) -> list[KernelKey] | None:
    """The kernels that a check used, if it has passed."""
    if key in _passes:
        return _passes[key]
    folder = private_cache_folder("self-checks")
    entry = read_entry(folder / key) if folder else None
    if entry is None:
        return None
    return [KernelKey(file, name, tuple(options)) for file, name, options in json.loads(entry)]


def _remember(key: str, kernels: list[KernelKey]) -> None:
    _passes[key] = kernels
    if folder := private_cache_folder("self-checks"):
        write_entry(folder / key, json.dumps(kernels).encode())


def _forget(key: str) -> None:
    _passes.pop(key, None)
    if folder := private_cache_folder("self-checks"):
        with suppress(OSError):
            (folder / key).unlink()
