"""Moves between NumPy and Arrow through buffers.

Arrow's own conversions import pandas wherever it is installed, which takes half a second.
"""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np


def frozen(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """A contiguous, read-only view. numba compiles anew for each layout and for writability."""
    view = np.ascontiguousarray(array, dtype)
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


def inverse_permutation(order: np.ndarray) -> np.ndarray:
    inverse = np.empty(len(order), np.uint32)
    inverse[order] = np.arange(len(order), dtype=np.uint32)
    return inverse


def narrowed(array: np.ndarray) -> np.ndarray:
    """The same numbers in the smallest unsigned type that holds them, if there is one."""
    if len(array) and array.min() >= 0 and (most := array.max()) < 2**32:
        small = array.astype(np.min_scalar_type(int(most)))
        if array.dtype.kind != "f" or np.array_equal(small, array):
            return small
    return array


class Store:
    """Keeps many small arrays in few bytes, and in slabs that go back to the system when freed.

    Small allocations would stay in the heap, and count towards the memory of training.
    """

    _SLAB = 40 << 20  # above the size up to which malloc may keep what is freed

    def __init__(self) -> None:
        self._free = np.empty(0, np.uint8)
        self._used = 0
        self._lock = threading.Lock()

    def keep(self, array: np.ndarray) -> np.ndarray:
        array = narrowed(array)
        size = -(-array.nbytes // 64) * 64
        with self._lock:
            self._used += size
            if size > len(self._free):
                is_small = self._used < 1 << 22
                self._free = np.empty(size if is_small else max(size, self._SLAB), np.uint8)
            room, self._free = self._free[: array.nbytes], self._free[size:]
        kept = room.view(array.dtype)
        kept[:] = array
        return kept


def from_arrow(array: Any, dtype: Any) -> np.ndarray:
    """A view of the values of an Arrow array of `dtype`. Nulls hold anything."""
    if len(array) == 0:
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def flags_from_arrow(array: Any) -> np.ndarray:
    return from_arrow(array.cast("uint8"), np.uint8).astype(bool)


def to_arrow(array: np.ndarray) -> Any:
    import pyarrow as pa

    if array.dtype == bool:
        return to_arrow(array.view(np.uint8)).cast(pa.bool_())
    buffers = [None, pa.py_buffer(np.ascontiguousarray(array))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), buffers)


def one_chunk(array: Any) -> Any:
    import pyarrow as pa

    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 0:
        return pa.nulls(0, array.type)
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


@dataclass(frozen=True, eq=False)
class Text:
    """Strings end to end, as UTF-8, so that a long one costs only its own length."""

    offsets: np.ndarray  # int64 [strings + 1]
    data: np.ndarray  # uint8

    def __post_init__(self) -> None:
        object.__setattr__(self, "offsets", frozen(self.offsets, np.int64))
        object.__setattr__(self, "data", frozen(self.data, np.uint8))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, run: slice) -> "Text":
        start, stop, _ = run.indices(len(self))
        return Text(self.offsets[start : stop + 1], self.data)

    @classmethod
    def of_strings(cls, strings: list[str]) -> "Text":
        joined = "".join(strings)
        pieces = strings if joined.isascii() else map(str.encode, strings)
        offsets = np.zeros(len(strings) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, pieces), np.int64, len(strings)), out=offsets[1:])
        return cls(offsets, np.frombuffer(joined.encode(), np.uint8))

    @classmethod
    def of_arrow(cls, array: Any) -> "Text":
        if len(array) == 0:
            return cls.of_strings([])
        if str(array.type) not in ("string", "large_string"):
            array = array.cast("large_string")
        width = np.int32 if str(array.type) == "string" else np.int64
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, width, array.offset + len(array) + 1)[array.offset :]
        return cls(ends, np.frombuffer(data or b"", np.uint8))

    def to_arrow(self) -> Any:
        import pyarrow as pa

        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)
