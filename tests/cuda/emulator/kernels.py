"""Stands in for cupy.RawModule: checks each launch as the GPU would not, and runs it."""

import ctypes
import math
import threading
from functools import cache
from types import SimpleNamespace

import numpy as np

from tests.cuda.emulator import build
from tests.cuda.emulator.arrays import check_device, ndarray
from tests.cuda.emulator.card import CARD, DeviceFault
from tests.cuda.emulator.memory import current

DEFAULT_SHARED_BYTES = 48 * 1024
Size = ctypes.c_uint * 3

one_launch_at_a_time = threading.Lock()
# As in CUDA, a kernel's opt-in belongs to the process, whichever RawModule asked for it.
dynamic_limits = {}


class Parameter(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_char),
        ("is_pointer", ctypes.c_bool),
        ("item_bytes", ctypes.c_uint),
        ("alignment", ctypes.c_uint),
        ("bytes", ctypes.c_uint),
    )

    def check_type(self, dtype):
        if self.kind != b"V":
            expected = np.dtype(f"{self.kind.decode()}{self.item_bytes}")
            if dtype != expected:
                raise TypeError(f"expected {expected}, got {dtype}")

    def pack(self, value):
        """The bytes that CuPy would pass."""
        if not self.is_pointer:
            if value is None or isinstance(value, ndarray):
                raise TypeError("expected a scalar, got a pointer")
            scalar = np.array(value)
            self.check_type(scalar.dtype)
            if scalar.nbytes != self.bytes or scalar.size != 1:
                raise TypeError(f"expected one value of {self.bytes} bytes, got {value!r}")
            return scalar
        if value is None:
            return np.array(0, np.uintp)
        if not isinstance(value, ndarray):
            raise TypeError(f"expected a device array, got {type(value).__name__}")
        check_device(value)
        self.check_type(value.dtype)
        if not value.flags.c_contiguous:
            raise TypeError("the array is not contiguous")
        if value.size and value.data.ptr % self.alignment:
            raise TypeError(f"the array is not aligned to {self.alignment} bytes")
        return np.array(value.data.ptr if value.size else 0, np.uintp)


class Export(ctypes.Structure):
    _fields_ = (
        ("run_thread", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(Parameter)),
        ("parameter_count", ctypes.c_int),
        ("max_threads", ctypes.c_int),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        ("run_thread", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("static_shared_anchor", ctypes.c_void_p),
        ("grid", Size),
        ("block", Size),
        ("dynamic_shared_bytes", ctypes.c_uint),
        ("resident_blocks", ctypes.c_uint),
        ("seed", ctypes.c_uint),
        ("burst", ctypes.c_uint),
    )


@cache
def runtime():
    library = ctypes.CDLL(str(build.runtime_library()))
    library.run_launch.restype = ctypes.c_char_p
    return library


class RawKernel:
    def __init__(self, library, name):
        self.name = name
        self._export = Export.in_dll(library, f"export_{name}")
        self._anchor = ctypes.cast(library.static_shared_anchor, ctypes.c_void_p)
        self.max_threads_per_block = self._export.max_threads
        with one_launch_at_a_time:
            # That of all the file's kernels together, which errs on the safe side.
            self.shared_size_bytes = runtime().static_shared_bytes(self._anchor) // 16 * 16
        self.kernel = SimpleNamespace(ptr=ctypes.addressof(self._export))

    @property
    def max_dynamic_shared_size_bytes(self):
        default = max(DEFAULT_SHARED_BYTES - self.shared_size_bytes, 0)
        return dynamic_limits.get((self.kernel.ptr, current.index), default)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if size + self.shared_size_bytes > CARD.shared_bytes:
            raise DeviceFault(f"{self.name}: the card has no {size} bytes of shared memory")
        dynamic_limits[self.kernel.ptr, current.index] = size

    def __call__(self, grid, block, args, *, shared_mem=0):
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if min(*grid, *block) < 1 or grid[0] >= 2**31 or max(grid[1:]) > 65535 or block[2] > 64:
            raise DeviceFault(f"{self.name}: cannot launch a grid {grid} of blocks {block}")
        if math.prod(block) > min(self.max_threads_per_block, 1024):
            raise DeviceFault(f"{self.name}: a block of {block} has too many threads")
        if not 0 <= shared_mem <= self.max_dynamic_shared_size_bytes:
            raise DeviceFault(f"{self.name}: {shared_mem} bytes of shared memory were not allowed")
        packed = self._pack(args)
        pointers = (ctypes.c_void_p * len(packed))(*(value.ctypes.data for value in packed))
        shape = Size(*grid), Size(*block), shared_mem, CARD.multiprocessors
        launch = Launch(
            self._export.run_thread, pointers, self._anchor, *shape, CARD.seed, CARD.burst
        )
        with one_launch_at_a_time:
            failure = runtime().run_launch(ctypes.byref(launch))
        if failure:
            raise DeviceFault(f"{self.name}: {failure.decode()}")
        for position, value in enumerate(args):
            if isinstance(value, ndarray) and not value._allocation.guards_are_intact():
                raise DeviceFault(f"{self.name}: a write outside argument {position}")

    def _pack(self, arguments):
        if len(arguments) != (count := self._export.parameter_count):
            raise TypeError(f"{self.name} takes {count} arguments, not {len(arguments)}")
        packed = []
        for position, value in enumerate(arguments):
            try:
                packed.append(self._export.parameters[position].pack(value))
            except TypeError as error:
                raise TypeError(f"{self.name}, argument {position}: {error}") from None
        return packed


class RawModule:
    def __init__(self, code=None, *, options=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._library = ctypes.CDLL(str(build.kernel_library(code, options)))

    def get_function(self, name):
        return RawKernel(self._library, name)
