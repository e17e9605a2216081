"""The losses that compile into the SGD kernel. kernels/ holds their CUDA twins.

Each takes a score and a stored value, and returns (slope, loss), where slope is minus the
loss's derivative by the score. Classes are stored as -1 and 1.
"""

import math

import numpy as np

from gpucf.jit.compiler import helper
from gpucf.jit.vectors import exp, lane, load, maximum, minimum, store

Real = np.float32
ZERO, HALF, ONE = Real(0), Real(0.5), Real(1)
SLOPE_LIMIT = Real(8)  # values are standardised, so only a wild outlier pulls this hard
KL_FLOOR = Real(1e-3)  # of the mean value
LEAD_LIMIT = Real(40)  # of one score over another; past it, the odds are settled
CLICKED = np.array([1, 0, 0, 0], Real)


@helper
def limited(slope: Real) -> Real:
    return max(min(slope, SLOPE_LIMIT), -SLOPE_LIMIT)


@helper
def squared(score: Real, value: Real) -> tuple[Real, Real]:
    error = value - score
    return limited(error), HALF * error * error


@helper
def absolute(score: Real, value: Real) -> tuple[Real, Real]:
    error = value - score
    return Real(math.copysign(ONE, error)), abs(error)


@helper
def kl(score: Real, value: Real) -> tuple[Real, Real]:
    ratio = value / max(score, KL_FLOOR)
    return limited(ratio - ONE), value * np.log(max(ratio, Real(1e-30))) - value + score


@helper
def logistic(score: Real, value: Real) -> tuple[Real, Real]:
    margin = value * score
    odds = np.exp(-abs(margin))
    miss = (odds if margin > ZERO else ONE) / (ONE + odds)
    return value * miss, np.log(ONE + odds) + max(-margin, ZERO)


@helper
def hinge(score: Real, value: Real) -> tuple[Real, Real]:
    gap = max(ONE - value * score, ZERO)
    return value if gap > ZERO else ZERO, gap


@helper
def squared_hinge(score: Real, value: Real) -> tuple[Real, Real]:
    gap = max(ONE - value * score, ZERO)
    return limited(value * gap), HALF * gap * gap


@helper
def softmax(scores: np.ndarray, count: int) -> Real:
    """The ranking loss. Of each 4 scores, the first is a clicked item's and the rest are drawn.

    Turns the first `count`, at most 16, into slopes, and returns their summed loss.
    """
    product = 1.0  # so that one logarithm serves them all
    for first in range(0, count, 4):
        leads = load(scores, first, 4) - scores[np.uint64(first)]
        odds = exp(maximum(minimum(leads, LEAD_LIMIT), -LEAD_LIMIT))
        total = (lane(odds, 0) + lane(odds, 2)) + (lane(odds, 1) + lane(odds, 3))
        store(scores, first, load(CLICKED, 0, 4) - odds * (ONE / total))
        product *= total
    return Real(np.log(product))


LOSSES = {
    "squared": squared,
    "absolute": absolute,
    "kl": kl,
    "logistic": logistic,
    "hinge": hinge,
    "squared-hinge": squared_hinge,
}
