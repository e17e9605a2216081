"""Brings rows that lie on many ranks together, a few megabytes at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpucf.comm.protocol import Communicator
from gpucf.comm.team import gather_values

CHUNK_BYTES = 1 << 23


@dataclass(frozen=True, eq=False)
class Stream:
    """The ranks' host arrays end to end. Going through it is collective; rank 0 gets the rows."""

    comm: Communicator
    own: np.ndarray
    lengths: list[int]
    dtype: np.dtype

    @classmethod
    def of(cls, own: np.ndarray, comm: Communicator) -> "Stream":
        """Collective."""
        return cls(comm, own, gather_values(comm, len(own)), own.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return sum(self.lengths), *self.own.shape[1:]

    def astype(self, dtype: Any, copy: bool = False) -> "Stream":
        return replace(self, dtype=np.dtype(dtype))

    def chunks(self, everywhere: bool = False) -> Iterator[np.ndarray]:
        """Ranks other than 0 get empty chunks, unless the rows are wanted `everywhere`."""
        comm, nothing = self.comm, np.empty((0, *self.shape[1:]), self.dtype)
        step = max(CHUNK_BYTES // max(self.dtype.itemsize * math.prod(self.shape[1:]), 1), 1)
        for source, length in enumerate(self.lengths):
            for start in range(0, length, step):
                rows = self.own[start : start + step] if source == comm.rank else nothing
                rows = np.ascontiguousarray(rows, self.dtype)
                if everywhere:
                    yield comm.allgather(rows).wait()[source]
                elif source == 0:
                    yield rows
                else:
                    yield comm.alltoall([rows] + [nothing] * (comm.size - 1)).wait()[source]

    def collect(self, everywhere: bool) -> np.ndarray:
        """The whole array, on rank 0 or `everywhere`. Any other rank gets its own rows back."""
        is_receiver = everywhere or self.comm.rank == 0
        whole, filled = np.empty(self.shape, self.dtype) if is_receiver else self.own, 0
        for chunk in self.chunks(everywhere):
            if is_receiver:
                whole[filled : filled + len(chunk)] = chunk
                filled += len(chunk)
        return whole


def scatter(whole: np.ndarray | None, length: int, comm: Communicator) -> np.ndarray:
    """Collective: the reverse of `Stream.collect`. Each rank gets `length` of rank 0's rows."""
    layout = None if whole is None else [whole.dtype.str, whole.shape[1:]]
    layouts, lengths = zip(*gather_values(comm, [layout, length]), strict=True)
    dtype, row = layouts[0]
    if whole is None:
        messages = [np.empty((0, *row), dtype)] * comm.size
    else:
        messages = np.split(np.ascontiguousarray(whole), np.cumsum(lengths[:-1], dtype=int))
    return comm.alltoall(messages).wait()[0]


def broadcast(array: np.ndarray | None, comm: Communicator) -> np.ndarray:
    """Collective. Rank 0's host array, of any shape."""
    dtype, shape = gather_values(comm, None if array is None else [array.dtype.str, array.shape])[0]
    flat = np.empty(0, dtype) if array is None else array.ravel()
    return comm.allgather(flat).wait()[0].reshape(shape)
