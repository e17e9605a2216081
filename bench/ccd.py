"""CCD++ (Yu et al. 2012): coordinate descent on one factor at a time, as a baseline."""

from collections.abc import Iterator
from itertools import pairwise
from time import perf_counter
from typing import Any

import numba
import numpy as np
from scipy.sparse import csr_matrix

from gpucf.data.matrix import balanced_cuts
from gpucf.threads import run_tasks


@numba.njit(nogil=True, fastmath=True, error_model="numpy")
def _solve(
    first: int, last: int, side: Any, own: Any, other: Any, penalty: float, prior: float
) -> None:
    offsets, indices, residuals = side
    for row in range(first, last):
        start, end = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        pull, weight = np.float32(0), np.float32(penalty * (end - start + prior))
        for at in range(start, end):
            pull += residuals[at] * other[indices[at]]
            weight += other[indices[at]] ** 2
        own[row] = pull / weight


@numba.njit(nogil=True, fastmath=True, error_model="numpy")
def _swap(
    first: int, last: int, side: Any, own: Any, other: Any, next_own: Any, next_other: Any
) -> None:
    """Take one factor out of the residuals, and put the next one back in."""
    offsets, indices, residuals = side
    for row in range(first, last):
        gone, back = own[row], next_own[row]
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            residuals[at] += back * next_other[indices[at]] - gone * other[indices[at]]


def ccd_passes(
    residuals: csr_matrix, factors: int, penalty: float, prior: float, inner: int, threads: int
) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Yields, eight times in each pass over the factors, the seconds so far and both tables."""
    sides = [
        (matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data.copy())
        for matrix in (residuals, residuals.tocsc())
    ]
    runs = [list(pairwise(balanced_cuts(side[0], threads))) for side in sides]
    p = np.zeros((factors, residuals.shape[0]), np.float32)
    q = np.random.default_rng(0).normal(0, 0.1, (factors, residuals.shape[1])).astype(np.float32)

    def over(side: int, work: Any, *arguments: Any) -> None:
        run_tasks(lambda rows: work(*rows, sides[side], *arguments), runs[side], threads)

    spent = 0.0
    while True:
        for k in range(factors):
            began, following = perf_counter(), (k + 1) % factors
            for _ in range(inner):
                over(0, _solve, p[k], q[k], penalty, prior)
                over(1, _solve, q[k], p[k], penalty, prior)
            over(0, _swap, p[k], q[k], p[following], q[following])
            over(1, _swap, q[k], p[k], q[following], p[following])
            spent += perf_counter() - began
            if (k + 1) % max(factors // 8, 1) == 0:
                yield spent, p.T, q.T
