"""Finds out what is usable on this machine, and what would mend the rest."""

import math
import platform
from collections.abc import Callable

import numba
import numpy as np

from gpucf.algorithms import ALGORITHMS, model_class
from gpucf.comm.probe import Finding, probe_mpi, probe_nccl
from gpucf.device.cuda import probe
from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.cuda.planted import STATISTICS_CHECK
from gpucf.device.cuda.self_check import SelfCheck, verify
from gpucf.errors import SetupError
from gpucf.jit.kernel_cache import cache_root
from gpucf.jit.vectors import LANES
from gpucf.resources import free_memory, usable_cores
from gpucf.serving.top_check import TOP_CHECK


def _memory() -> str:
    free = free_memory()
    return f"{free / 1e9:.1f} GB free" if math.isfinite(free) else "no known limit"


def _cache() -> str:
    if folder := cache_root():
        return str(folder)
    raise SetupError("No folder is writable, so every run compiles. Set NUMBA_CACHE_DIR to one.")


def _gpus() -> str:
    cards = (f"cuda:{index} is {probe.card(index)}" for index in range(probe.device_count()))
    return "; ".join([*cards, f"NVRTC {probe.versions()['NVRTC']}"])


def default_self_checks() -> list[SelfCheck]:
    """Those of serving, and of each algorithm with no options, on ratings and on clicks."""
    checks = [STATISTICS_CHECK, TOP_CHECK]
    for algorithm in ALGORITHMS:
        for clicks in (False, True):
            checks += model_class(algorithm)().self_checks(clicks)
    return list({check.name: check for check in checks}.values())


def _self_check() -> str:
    """Of every card, whatever has passed before."""
    cards, checks = probe.device_count(), default_self_checks()
    for index in range(cards):
        gpu = CudaBackend(index)
        verify(gpu, checks, again=True)
        gpu.release_memory()
    return f"every GPU passed: {'; '.join(check.name for check in checks)}"


_CHECKS: dict[str, Callable[[], str]] = {
    "python": lambda: (
        f"{platform.python_version()}, NumPy {np.__version__}, numba {numba.__version__}"
    ),
    "threads": lambda: str(usable_cores()),
    "vector width": lambda: f"{32 * LANES} bits",
    "memory": _memory,
    "compile cache": _cache,
    "driver": probe.driver_version,
    "CuPy": lambda: probe.import_cupy().__version__,
    "GPU": _gpus,
    "self-check": _self_check,
}


def diagnose() -> dict[str, Finding]:
    findings = {}
    for name, check in _CHECKS.items():
        try:
            findings[name] = Finding(True, check())
        except SetupError as error:
            findings[name] = Finding(False, str(error))
    return findings | {"MPI": probe_mpi(), "NCCL": probe_nccl()}
