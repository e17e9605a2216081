"""Arithmetic on rows whose width is known only at run time."""

import numpy as np

from gpucf.jit.compiler import helper
from gpucf.jit.vectors import lane, load


@helper
def dot(left: np.ndarray, x: int, right: np.ndarray, y: int, width: int) -> np.float32:
    """left[x : x + width] . right[y : y + width], for flat arrays.

    They are float32, or float16 `as_stored` if the width is a multiple of 8.
    """
    whole, total = width - width % 8, np.float32(0)
    if whole:
        sums = load(left, x, 8) * load(right, y, 8)
        for column in range(8, whole, 8):
            sums = sums + load(left, x + column, 8) * load(right, y + column, 8)
        for index in range(4):
            total += lane(sums, index) + lane(sums, index + 4)
    for column in range(whole, width):
        total += left[np.uint64(x + column)] * right[np.uint64(y + column)]
    return total
