"""Products of a sparse matrix, or its transpose, and a dense one."""

from itertools import pairwise

import numpy as np
from numpy import uint64

from gpucf.data.arrays import frozen
from gpucf.data.matrix import RatingMatrix, balanced_cuts, offsets_of
from gpucf.jit.compiler import helper, kernel
from gpucf.threads import run_tasks

TASK_CELLS = 1 << 16
SAMPLED_CELLS = 1 << 14


def sparse_product(
    matrix: RatingMatrix, dense: np.ndarray, weighted: bool, threads: int
) -> np.ndarray:
    result = np.zeros((matrix.user_count, dense.shape[1]), np.float32)
    operands = *_arrays(matrix), weighted, frozen(dense), result
    cuts = balanced_cuts(matrix.offsets, min(len(matrix) // TASK_CELLS + 1, 8 * threads))
    run_tasks(lambda rows: _gather(*operands, *rows), pairwise(cuts.tolist()), threads)
    return result


def transposed_product(
    matrix: RatingMatrix, dense: np.ndarray, weighted: bool, threads: int
) -> np.ndarray:
    """Each thread owns a run of the columns, so the sums do not depend on their number."""
    result = np.zeros((matrix.item_count, dense.shape[1]), np.float32)
    operands = *_arrays(matrix), weighted, frozen(dense), result
    sample = matrix.columns[:: len(matrix) // SAMPLED_CELLS + 1]
    offsets = offsets_of(np.bincount(sample, minlength=matrix.item_count))
    cuts = balanced_cuts(offsets, min(len(matrix) // TASK_CELLS + 1, threads))
    run_tasks(lambda columns: _scatter(*operands, *columns), pairwise(cuts.tolist()), threads)
    return result


def _arrays(matrix: RatingMatrix) -> tuple[np.ndarray, ...]:
    return frozen(matrix.offsets), frozen(matrix.columns), frozen(matrix.values)


@helper
def _add(target: np.ndarray, to: int, gain: np.float32, source: np.ndarray, row: int) -> None:
    for column in range(uint64(target.shape[1])):
        target[uint64(to), column] += gain * source[uint64(row), column]


@kernel
def _gather(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    weighted: bool,
    dense: np.ndarray,
    result: np.ndarray,
    first: int,
    last: int,
) -> None:
    for row in range(first, last):
        for at in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            _add(result, row, values[at] if weighted else np.float32(1), dense, columns[at])


@kernel
def _scatter(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    weighted: bool,
    dense: np.ndarray,
    result: np.ndarray,
    first: int,
    last: int,
) -> None:
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        for at in range(uint64(start + np.searchsorted(columns[start:end], first)), uint64(end)):
            if columns[at] >= last:
                break
            _add(result, columns[at], values[at] if weighted else np.float32(1), dense, row)
