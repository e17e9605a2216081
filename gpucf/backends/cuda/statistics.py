"""Launches kernels/statistics.cu. The Backend protocol says what each function returns."""

import numpy as np

from gpucf.backends.cuda.gpu import THREADS, WARP, Gpu
from gpucf.data.matrix import RatingMatrix


def item_counts(gpu: Gpu, matrix: RatingMatrix) -> np.ndarray:
    counts = gpu.xp.zeros(matrix.item_count, np.int64)
    count_items = gpu.kernel("statistics.cu", "count_items")
    count_items.over_threads(len(matrix), matrix.columns, len(matrix), counts)
    return counts


def value_summary(gpu: Gpu, matrix: RatingMatrix) -> tuple[float, float, float, float]:
    by_warp = gpu.xp.empty((gpu.resident_threads // WARP, 4), np.float64)
    summarise = gpu.kernel("statistics.cu", "summarise_values")
    summarise.launch(gpu.resident_threads // THREADS, THREADS, matrix.values, len(matrix), by_warp)
    sums, squares, least, greatest = gpu.download(by_warp).T
    return float(sums.sum()), float(squares.sum()), float(least.min()), float(greatest.max())


def bias_sweep(
    gpu: Gpu, matrix: RatingMatrix, item_levels: np.ndarray, shrinkage: float
) -> tuple[np.ndarray, np.ndarray, float]:
    user_biases = gpu.xp.empty(matrix.user_count, np.float32)
    item_sums, squares = gpu.xp.zeros(matrix.item_count, np.float64), gpu.xp.zeros(1, np.float64)
    rows = matrix.offsets, matrix.columns, matrix.values, matrix.user_count
    gpu.kernel("statistics.cu", "bias_sweep").over_warps(
        matrix.user_count, *rows, item_levels, float(shrinkage), user_biases, item_sums, squares
    )
    return user_biases, item_sums, squares.item()
