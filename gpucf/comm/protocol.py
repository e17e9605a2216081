"""What a training loop may ask of the other ranks."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np


class Pending[Result](Protocol):
    """An operation under way. Its arrays must be left alone until `wait` returns."""

    def wait(self) -> Result: ...


class Communicator(Protocol):
    """Four collective operations, which every rank must begin in the same order.

    Arrays are contiguous and numeric, on the host or on the rank's GPU. A result lies where
    the input did.
    """

    rank: int
    size: int

    def allreduce(self, array: np.ndarray) -> Pending[np.ndarray]:
        """Sum over ranks, in place. Every rank gets the same bits."""

    def allgather(self, array: np.ndarray) -> Pending[list[np.ndarray]]:
        """Every rank's array, by rank. They may differ in length along the first axis."""

    def alltoall(self, arrays: Sequence[np.ndarray]) -> Pending[list[np.ndarray]]:
        """Send `arrays[r]` to rank r, and return what each rank sent here, of any length."""

    def ring_shift(self, send: np.ndarray, receive: np.ndarray) -> Pending[None]:
        """Send to the previous rank, and fill `receive` from the next."""
