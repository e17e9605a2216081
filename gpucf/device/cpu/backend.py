"""The Backend protocol on the host's cores."""

import math
from collections.abc import Callable
from types import ModuleType

import numpy as np

from gpucf import resources
from gpucf.data.matrix import RatingMatrix
from gpucf.device.cpu import sparse, statistics
from gpucf.jit.vectors import CACHE_LINE, LANES
from gpucf.threads import run_tasks, slices
from gpucf.wording import counted

CACHED_ROWS = 1024  # a piece of this many vectors, and its temporaries, stay in a core's cache


class CpuBackend:
    name = "cpu"
    xp: ModuleType = np
    compile_seconds = 0.0

    def __init__(self, threads: int, layout_lanes: int = LANES) -> None:
        self.threads = self.layout_threads = threads
        self.layout_lanes = layout_lanes  # that rows are padded for: they travel between hosts
        self.description = f"{counted(threads, 'thread')}, {32 * LANES}-bit vectors"

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def zeros(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape)
        spare = np.zeros(size + CACHE_LINE // 4, np.float32)
        return spare[-spare.ctypes.data % CACHE_LINE // 4 :][:size].reshape(shape)

    def synchronize(self) -> None:
        pass

    def require_memory(self, need: float, job: str, cure: str) -> None:
        resources.require_memory(need, job, cure)

    def load(self, matrix: RatingMatrix) -> RatingMatrix:
        return matrix

    def item_counts(self, matrix: RatingMatrix) -> np.ndarray:
        return statistics.item_counts(matrix, self.threads)

    def value_summary(self, matrix: RatingMatrix) -> tuple[float, float, float, float]:
        return statistics.value_summary(matrix, self.threads)

    def bias_sweep(
        self, matrix: RatingMatrix, item_levels: np.ndarray, shrinkage: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        return statistics.bias_sweep(
            matrix, item_levels, shrinkage, self.layout_threads, self.threads
        )

    def sparse_product(
        self, matrix: RatingMatrix, dense: np.ndarray, weighted: bool = True
    ) -> np.ndarray:
        return sparse.sparse_product(matrix, dense, weighted, self.threads)

    def transposed_product(
        self, matrix: RatingMatrix, dense: np.ndarray, weighted: bool = True
    ) -> np.ndarray:
        return sparse.transposed_product(matrix, dense, weighted, self.threads)

    def in_pieces[Result](self, work: Callable[[slice], Result], rows: int) -> list[Result]:
        pieces = slices(rows, CACHED_ROWS)
        # A task takes many pieces, since handing one over costs as much as a short product.
        tasks = (pieces[run] for run in slices(len(pieces), len(pieces) // (4 * self.threads) + 1))
        done = run_tasks(lambda task: list(map(work, task)), tasks, self.threads)
        return [result for results in done for result in results]
