"""Fits rows of one side to new ratings while the other side stands still.

Each row minimises, in the kernel's units,

    sum of loss(score, value)  +  |p - p0|^2 / (2 * freedom)  +  (b - b0)^2 / (2 * bias_freedom)

At the minimum, p - p0 is freedom times the sum of slope * x over the ratings. So the kernel keeps
an estimate of each rating's slope, and corrects one at a time (dual coordinate ascent).
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpucf.jit.compiler import kernel
from gpucf.jit.losses import LOSSES, ONE, ZERO
from gpucf.jit.rows import dot

SWEEPS = 16


class Examples(NamedTuple):
    """Example n has x = vectors[plus[n]] - vectors[minus[n]], and score offset + b + p . x."""

    starts: np.ndarray  # int64 [rows + 1]
    plus: np.ndarray  # int64
    minus: np.ndarray  # int64; -1 for none
    offsets: np.ndarray  # float32
    values: np.ndarray  # float32


@cache
def fold_in_kernel(loss: str, non_negative: bool) -> Any:
    loss_of = LOSSES[loss]

    @kernel
    def fit_rows(
        first: int,
        last: int,
        examples: Examples,
        vectors: np.ndarray,
        gain: np.float32,
        curvature: np.float32,
        freedoms: np.ndarray,
        factors: np.ndarray,
        biases: np.ndarray,
        slopes: np.ndarray,
        spare: np.ndarray,
    ) -> None:
        """`factors` and `biases` hold p0 and b0, and get the result. `gain` scales `vectors`."""
        width = factors.shape[1]
        x, free = spare[0], spare[1]
        for row in range(first, last):
            p, freedom, bias_freedom = factors[row], freedoms[row, 0], freedoms[row, 1]
            for column in range(width):
                free[column] = p[column]
            for sweep in range(SWEEPS):
                damping = ONE / np.float32(1 + sweep / 4)  # lets a loss with a kink settle
                for n in range(examples.starts[row], examples.starts[row + 1]):
                    plus, minus = vectors[examples.plus[n]], vectors[examples.minus[n]]
                    minus_gain = gain if examples.minus[n] >= 0 else ZERO
                    for column in range(width):
                        x[column] = gain * plus[column] - minus_gain * minus[column]
                    score = examples.offsets[n] + biases[row] + dot(p, 0, x, 0, width)
                    leverage = freedom * dot(x, 0, x, 0, width) + bias_freedom
                    change = loss_of(score, examples.values[n])[0] - slopes[n]
                    change *= damping / (ONE + curvature * leverage)
                    slopes[n] += change
                    biases[row] += bias_freedom * change
                    for column in range(width):
                        free[column] += freedom * change * x[column]
                        p[column] = max(free[column], ZERO) if non_negative else free[column]

    return fit_rows


def mean_moment(rows: np.ndarray) -> float:
    """|M|^2 / trace(M) for M = rows.T rows / len(rows): M's eigenvalues, weighted by themselves.

    BLAS would ignore `threads`, and can hang a fork that comes while its threads are at work.
    """
    upper = np.zeros((rows.shape[1], rows.shape[1]))
    _add_upper_products(np.ascontiguousarray(rows, np.float64), upper)
    upper /= len(rows)
    diagonal = upper.diagonal()
    return (2 * np.square(upper).sum() - np.square(diagonal).sum()) / max(diagonal.sum(), 1e-12)


@kernel
def _add_upper_products(rows: np.ndarray, upper: np.ndarray) -> None:
    """upper[i, j] += rows[:, i] . rows[:, j], for j from i on."""
    width = np.uint64(rows.shape[1])
    for i in range(width):
        for n in range(len(rows)):
            factor = rows[n, i]
            for j in range(i, width):
                upper[i, j] += factor * rows[n, j]
