"""Fits rows of one side to new ratings while the other side stands still.

Each row minimises, in the kernel's units,

    sum of loss(score, value)  +  |p - p0|^2 / (2 * variance)  +  (b - b0)^2 / (2 * bias_variance)

At the minimum, p - p0 is variance times the sum of slope * x over the ratings. So the kernel keeps
an estimate of each rating's slope, and corrects one at a time (dual coordinate ascent).
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.fpsgd.cpu.slopes import ONE, SLOPES, ZERO
from gpucf.jit.compiler import kernel
from gpucf.jit.rows import dot

SWEEPS = 16
PAIRS_PER_CLICK = 8
TYPICAL_ROWS = 512
TASK_EXAMPLES = 20_000


class Examples(NamedTuple):
    """Example n has x = vectors[plus[n]] - vectors[minus[n]], and score offset + b + p . x."""

    starts: np.ndarray  # int64 [rows + 1]
    plus: np.ndarray  # int64
    minus: np.ndarray  # int64; -1 for none
    offsets: np.ndarray  # float32
    values: np.ndarray  # float32


def _spread_by_weight(weights: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    totals = np.cumsum(weights)
    return np.searchsorted(totals, fractions * totals[-1], side="right")


def typical_rows(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A sample of rows in proportion to their ratings."""
    return rows[_spread_by_weight(counts, (np.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS)]


def click_pairs(
    matrix: RatingMatrix, weights: np.ndarray, biases: np.ndarray, seed: int
) -> Examples:
    """Each click against several rows of the other side, which are drawn by their `weights`."""
    starts = matrix.offsets * PAIRS_PER_CLICK
    plus = np.repeat(matrix.columns.astype(np.int64), PAIRS_PER_CLICK)
    # Every row meets the same draws, so that its result does not depend on the rest of the batch.
    lengths = np.diff(starts)
    draws = _spread_by_weight(weights, np.random.default_rng(seed).random(lengths.max(initial=0)))
    minus = draws[np.arange(len(plus)) - np.repeat(starts[:-1], lengths)]
    return Examples(
        starts, plus, minus, biases[plus] - biases[minus], np.ones(len(plus), np.float32)
    )


@cache
def fold_in_kernel(loss: str, non_negative: bool) -> Any:
    loss_of = SLOPES[loss]

    @kernel
    def fit_rows(
        first: int,
        last: int,
        examples: Examples,
        vectors: np.ndarray,
        gain: np.float32,
        curvature: np.float32,
        variances: np.ndarray,
        factors: np.ndarray,
        biases: np.ndarray,
        slopes: np.ndarray,
        spare: np.ndarray,
    ) -> None:
        """`factors` and `biases` hold p0 and b0, and get the result. `gain` scales `vectors`."""
        width = factors.shape[1]
        x, free = spare[0], spare[1]
        for row in range(first, last):
            p, variance, bias_variance = factors[row], variances[row, 0], variances[row, 1]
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
                    leverage = variance * dot(x, 0, x, 0, width) + bias_variance
                    change = loss_of(score, examples.values[n])[0] - slopes[n]
                    change *= damping / (ONE + curvature * leverage)
                    slopes[n] += change
                    biases[row] += bias_variance * change
                    for column in range(width):
                        free[column] += variance * change * x[column]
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
