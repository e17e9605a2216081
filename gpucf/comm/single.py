"""The communicator of a job with one process."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np


@dataclass
class Finished[Result]:
    result: Result

    def wait(self) -> Result:
        return self.result


class SingleCommunicator:
    rank = 0
    size = 1
    name = "single"
    waiting_seconds = 0.0

    def together(self, task: str) -> AbstractContextManager[None]:
        return nullcontext()

    def allreduce(self, array: np.ndarray) -> Finished[np.ndarray]:
        return Finished(array)

    def allgather(self, array: np.ndarray) -> Finished[list[np.ndarray]]:
        return Finished([array])

    def alltoall(self, arrays: Sequence[np.ndarray]) -> Finished[list[np.ndarray]]:
        return Finished(list(arrays))

    def ring_shift(self, send: np.ndarray, receive: np.ndarray) -> Finished[None]:
        receive[...] = send  # NumPy skips the copy when the two are the same view
        return Finished(None)
