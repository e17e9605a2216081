"""The modules that take the place of CuPy's. They have no name that the installed CuPy lacks."""

import importlib
from types import ModuleType

import cupy as real_cupy
import numpy as np

from tests.cuda.emulator import driver
from tests.cuda.emulator.arrays import like_cupy, ndarray, upload
from tests.cuda.emulator.kernels import RawModule
from tests.cuda.emulator.memory import PINNED_POOL, POOL


def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, ndarray):
        return obj.astype(dtype or obj.dtype, order=order or "K", copy=bool(copy))
    return upload(np.asarray(obj, dtype), order)


def asarray(a, dtype=None, order=None, *, blocking=False):
    return array(a, dtype, copy=False, order=order)


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(order=order, out=out) if isinstance(a, ndarray) else np.asarray(a, order=order)


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order)


def empty_like(prototype, dtype=None):
    return ndarray(prototype.shape, dtype or prototype.dtype)


def empty_pinned(shape, dtype=float, order="C"):
    return empty(shape, dtype, order).get()


def get_array_module(*args):
    return cupy if any(isinstance(value, ndarray) for value in args) else np


def from_numpy(name):
    """Types and constants are NumPy's own, and functions NumPy's under CuPy's rules."""
    if name.startswith("__"):
        raise AttributeError(name)
    real = getattr(real_cupy, name)
    if real is getattr(np, name):
        return real
    if isinstance(real, ModuleType | type):
        raise AttributeError(f"cupy.{name} is not emulated")
    return like_cupy(name)


MODULES = {}


def stand_in(name, members):
    module = MODULES[name] = ModuleType(name)
    module.__path__ = []
    vars(module).update(members)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(MODULES[parent], child, module)
    return module


def real_module(name):
    """Some of CuPy's modules are attributes only, and cannot be imported by their dotted name."""
    top, *rest = name.split(".")
    module = importlib.import_module(top)
    for part in rest:
        module = getattr(module, part)
    return module


FUNCTIONS = [array, asarray, asnumpy, empty, empty_like, get_array_module, ndarray, RawModule]
cupy = stand_in("cupy", {function.__name__: function for function in FUNCTIONS})
cupy.__getattr__ = from_numpy
cupy.__version__ = f"{real_cupy.__version__} (emulated)"
cupy.get_default_memory_pool = lambda: POOL
cupy.get_default_pinned_memory_pool = lambda: PINNED_POOL
stand_in("cupy.cuda", driver.CUDA)
stand_in("cupy.cuda.driver", driver.DRIVER)
stand_in("cupy.cuda.runtime", driver.RUNTIME)
stand_in("cupy.cuda.nvrtc", {"getVersion": lambda: (13, 0)})
stand_in("cupy.cuda.memory", {"OutOfMemoryError": real_cupy.cuda.memory.OutOfMemoryError})
stand_in("cupy.cuda.compiler", {"CompileException": real_cupy.cuda.compiler.CompileException})
stand_in("cupyx", {"empty_pinned": empty_pinned})
