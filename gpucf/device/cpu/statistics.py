"""Counts, sums and the bias model's pass."""

from functools import reduce
from itertools import pairwise

import numpy as np

from gpucf.data.matrix import RatingMatrix, balanced_cuts
from gpucf.jit.compiler import kernel
from gpucf.threads import run_tasks

SUMMARY_PIECE = 1 << 18  # fixed, so that the sums do not depend on the threads


def item_counts(matrix: RatingMatrix, threads: int) -> np.ndarray:
    def count(columns: np.ndarray) -> np.ndarray:
        counts = np.zeros(matrix.item_count, np.int64)
        _count(columns, counts)
        return counts

    return np.sum(run_tasks(count, np.array_split(matrix.columns, threads), threads), axis=0)


def value_summary(matrix: RatingMatrix, threads: int) -> tuple[float, float, float, float]:
    parts = np.array_split(matrix.values, len(matrix) // SUMMARY_PIECE + 1)
    pieces = run_tasks(_summarise, parts, threads)
    totals, squares, lows, highs = zip(*pieces, strict=True)
    return sum(totals), sum(squares), min(lows), max(highs)


def bias_sweep(
    matrix: RatingMatrix, item_levels: np.ndarray, shrinkage: float, pieces: int, threads: int
) -> tuple[np.ndarray, np.ndarray, float]:
    user_biases = np.zeros(matrix.user_count, np.float32)

    def sweep(rows: tuple[int, int]) -> tuple[np.ndarray, float]:
        sums = np.zeros(matrix.item_count)
        arrays = matrix.offsets, matrix.columns, matrix.values, item_levels, user_biases, sums
        return sums, _sweep(*arrays, *rows, float(shrinkage))

    results = run_tasks(sweep, pairwise(balanced_cuts(matrix.offsets, pieces)), threads)
    sums, squares = zip(*results, strict=True)
    return user_biases, reduce(np.add, sums), sum(squares)


@kernel
def _count(columns: np.ndarray, counts: np.ndarray) -> None:
    for entry in range(len(columns)):
        counts[columns[entry]] += 1


@kernel
def _summarise(values: np.ndarray) -> tuple[float, float, float, float]:
    total, squares, low, high = 0.0, 0.0, np.inf, -np.inf
    for entry in range(len(values)):
        value = np.float64(values[entry])
        total += value
        squares += value * value
        low, high = min(low, value), max(high, value)
    return total, squares, low, high


@kernel
def _sweep(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    item_levels: np.ndarray,
    user_biases: np.ndarray,
    item_sums: np.ndarray,
    first: int,
    last: int,
    shrinkage: float,
) -> float:
    squares = 0.0
    for user in range(first, last):
        start, end = np.uint64(offsets[user]), np.uint64(offsets[user + 1])
        if start == end:
            continue
        total = 0.0
        for entry in range(start, end):
            total += values[entry] - item_levels[columns[entry]]
        bias = np.float32(total / (end - start + shrinkage))
        user_biases[user] = bias
        for entry in range(start, end):
            residual = np.float64(values[entry] - item_levels[columns[entry]] - bias)
            item_sums[columns[entry]] += residual
            squares += residual * residual
    return squares
