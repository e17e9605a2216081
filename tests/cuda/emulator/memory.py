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


class Allocation:
    def __init__(self, size):
        self._bytes = np.full(size + 2 * GUARD_BYTES + ALIGNMENT, POISON, np.uint8)
        self._start = GUARD_BYTES + -self._bytes.ctypes.data % ALIGNMENT
        self.size = size
        self.device_id = current.index

    def array(self, shape, dtype, order="C"):
        return np.ndarray(shape, dtype, self._bytes, self._start, order=order)

    def holds(self, array):
        return array.base is self._bytes

    def guards_are_intact(self):
        guards = self._bytes[: self._start], self._bytes[self._start + self.size :]
        return all(guard.min() == POISON for guard in guards)
