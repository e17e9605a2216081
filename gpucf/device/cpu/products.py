"""Dot products of chosen pairs of rows, at any width."""

import numpy as np

from gpucf.jit.compiler import kernel
from gpucf.jit.rows import dot
from gpucf.jit.vectors import prefetch
from gpucf.threads import run_slices

AHEAD = 8  # pairs


def pair_products(
    left: np.ndarray, right: np.ndarray, left_rows: np.ndarray, right_rows: np.ndarray, threads: int
) -> np.ndarray:
    """float32 left[left_rows[n]] . right[right_rows[n]], for contiguous rows and uint32."""
    products = np.empty(len(left_rows), np.float32)
    flat = left.reshape(-1), right.reshape(-1), left.shape[1]
    run_slices(
        lambda pairs: _products(*flat, left_rows[pairs], right_rows[pairs], products[pairs]),
        len(products),
        threads,
    )
    return products


@kernel
def _products(
    left: np.ndarray,
    right: np.ndarray,
    width: int,
    left_rows: np.ndarray,
    right_rows: np.ndarray,
    products: np.ndarray,
) -> None:
    for n in range(len(products)):
        soon = np.uint64(min(n + AHEAD, len(products) - 1))
        for column in range(0, width, 16):
            prefetch(left, left_rows[soon] * width + column, 1)
            prefetch(right, right_rows[soon] * width + column, 1)
        products[n] = dot(left, left_rows[n] * width, right, right_rows[n] * width, width)
