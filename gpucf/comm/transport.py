"""What moves the bytes beneath a communicator."""

from collections.abc import Sequence
from typing import NoReturn, Protocol

import numpy as np


class Transport(Protocol):
    """Blocking collectives on contiguous arrays. Lengths are along the first axis, by rank."""

    def allreduce(self, array: np.ndarray) -> None: ...

    def allgather(self, array: np.ndarray, lengths: list[int]) -> list[np.ndarray]: ...

    def alltoall(self, arrays: Sequence[np.ndarray], lengths: list[int]) -> list[np.ndarray]: ...

    def ring_shift(self, send: np.ndarray, receive: np.ndarray) -> None: ...


class HostTransport(Transport, Protocol):
    """For NumPy's arrays."""

    name: str
    rank: int
    hosts: list[int]  # a number for each rank, equal for the ranks of one machine

    def roll_call(self, words: np.ndarray) -> np.ndarray:
        """A few int64 from each rank, as rows. It may wait long, and must leave the core free."""

    def abort(self, status: int) -> NoReturn:
        """End every rank's process."""
