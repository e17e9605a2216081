"""Device allocations: aligned like CuPy's, poisoned, and fenced by guard bytes."""

import threading

import numpy as np

POISON = 0xFF  # NaN as a float, -1 or a huge index as an integer
GUARD_BYTES = 512
ALIGNMENT = 256


class CurrentDevice(threading.local):
    """As in CUDA, a new thread starts on device 0."""

    index = 0


current = CurrentDevice()


class Pool:
    """Like CuPy's, it keeps the memory of dead arrays until it is told to free it."""

    def __init__(self):
        self.sizes = {}  # of the live allocations
        self.idle_bytes = 0

    def free_bytes(self):
        return 0  # `mem_info` counts them as free already

    def total_bytes(self):
        return sum(self.sizes.copy().values()) + self.idle_bytes

    def free_all_blocks(self):
        self.idle_bytes = 0


POOL, PINNED_POOL = Pool(), Pool()


class Allocation:
    def __init__(self, size):
        self._bytes = np.full(size + 2 * GUARD_BYTES + ALIGNMENT, POISON, np.uint8)
        self._start = GUARD_BYTES + -self._bytes.ctypes.data % ALIGNMENT
        self.size = size
        self.device_id = current.index
        POOL.sizes[id(self)] = size

    def __del__(self, pool=POOL):
        pool.idle_bytes += pool.sizes.pop(id(self), 0)

    def array(self, shape, dtype, order="C"):
        return np.ndarray(shape, dtype, self._bytes, self._start, order=order)

    def holds(self, array):
        return array.base is self._bytes

    def guards_are_intact(self):
        guards = self._bytes[: self._start], self._bytes[self._start + self.size :]
        return all(guard.min() == POISON for guard in guards)
