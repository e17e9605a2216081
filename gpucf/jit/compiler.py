"""The two decorators for jitted code."""

import hashlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

from gpucf.jit.forking import guard_forks
from gpucf.jit.kernel_cache import KernelCache

guard_forks()
_compile_clock = event.TimingListener()
event.register("numba:compiler_lock", _compile_clock)
_ARITHMETIC = {"error_model": "numpy", "fastmath": {"contract"}}
_HELPER_OPTIONS = {"forceinline": True, "_nrt": False, **_ARITHMETIC}
_KERNEL_OPTIONS = {"nogil": True, **_ARITHMETIC}


def compile_seconds() -> float:
    """How long numba has spent so far on compiling, or on loading from the cache."""
    return _compile_clock.duration if _compile_clock.done else 0.0


def _name_variant(function: Callable[..., Any]) -> None:
    """numba links by name, so variants that were compiled by different runs must not share one."""
    constants = [cell.cell_contents for cell in function.__closure__ or ()]
    if constants:
        names = [getattr(constant, "__qualname__", repr(constant)) for constant in constants]
        variant = hashlib.sha256(repr(names).encode()).hexdigest()[:12]
        function.__qualname__ = f"{function.__qualname__.replace('.<locals>.', '_')}_{variant}"


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that kernels inline. From Python it stays an ordinary function."""
    _name_variant(function)
    return register_jitable(**_HELPER_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, without the GIL, and cache on disk.

    Values that `function` closes over (numbers, tuples of them, helpers) are compile-time
    constants. Arithmetic is IEEE with fused multiply-adds; `gpucf.jit.vectors` has more speed.
    """
    _name_variant(function)
    dispatcher = numba.njit(**_KERNEL_OPTIONS)(function)
    dispatcher._cache = KernelCache(function, (_KERNEL_OPTIONS, _HELPER_OPTIONS))
    return dispatcher
