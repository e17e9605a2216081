"""Exact top-N on any device. Arrays are the host's, but vectors and biases may be the device's."""

from typing import Protocol

import numpy as np

from gpucf.device.cuda.backend import CudaBackend
from gpucf.device.protocol import Backend
from gpucf.serving.top_cpu import CpuRanker
from gpucf.serving.top_cuda import CudaRanker
from gpucf.trained.seen import ItemLists


class Ranker(Protocol):
    """Items, held in the form that a device searches fastest.

    An item's score starts as its bias, and takes one float32 fused multiply-add for each column
    in turn. So every device gives the same bits, however the users are batched.
    """

    def top(
        self, vectors: np.ndarray, count: int, allowed: np.ndarray, skipped: ItemLists
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `count` best items for each of the float32 [users, width] `vectors`.

        An item must be flagged in the bool [items] `allowed`, and not be in the user's list of
        `skipped`. Returns int32 rows and float32 scores, both [users, count]: best first, ties
        to the lowest row, and filled up with -1 and -inf.
        """


def make_ranker(backend: Backend, vectors: np.ndarray, biases: np.ndarray) -> Ranker:
    """Prepare float32 [items, width] vectors and [items] biases."""
    if isinstance(backend, CudaBackend):
        return CudaRanker(backend, vectors, biases)
    return CpuRanker(vectors, biases, backend.threads)
