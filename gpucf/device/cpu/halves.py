"""Moves rows to and from float16, many times as fast as NumPy. Arrays of float32 pass through.

Rows are contiguous, and a multiple of STEP wide.
"""

from typing import Any

import numpy as np

from gpucf.jit.compiler import kernel
from gpucf.jit.vectors import load, store_rounded

STEP = 8


def as_stored(array: np.ndarray) -> np.ndarray:
    """As kernels take it; see `gpucf.jit.vectors`."""
    return array.view(np.uint16) if array.dtype == np.float16 else array


def converted(rows: np.ndarray, dtype: Any) -> np.ndarray:
    """Itself, if it has that `dtype`. To float16 it is rounded at random, and so without bias."""
    if rows.dtype == dtype:
        return rows
    result = np.empty(rows.shape, dtype)
    _convert(as_stored(rows), as_stored(result))
    return result


@kernel
def _convert(source: np.ndarray, target: np.ndarray) -> None:
    for at in range(0, source.size, STEP):
        store_rounded(target, at, load(source, at, STEP))
