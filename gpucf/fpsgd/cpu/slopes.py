"""The losses that compile into the SGD kernel. kernels/ holds their CUDA twins.

Each takes a score and a stored value, and returns (slope, loss), where slope is minus the
loss's derivative by the score. Classes are stored as -1 and 1.
"""

import math

import numpy as np

from gpucf.jit.compiler import helper
from gpucf.jit.vectors import exp, lane, load, maximum, minimum

Real = np.float32
ZERO, HALF, ONE = Real(0), Real(0.5), Real(1)
SLOPE_LIMIT = Real(8)  # values are standardised, so only a wild outlier pulls this hard
KL_FLOOR = Real(1e-3)  # of the mean value
KL_TAIL = Real(32)  # times the mean value
LEAD_LIMIT = Real(40)  # of one score over another; past it, the odds are settled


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
    # Where most values are 0, the others lie far above the mean, and must pull in full.
    slope = min(ratio - ONE, SLOPE_LIMIT * min(max(value, ONE), KL_TAIL))
    return slope, value * np.log(max(ratio, Real(1e-30))) - value + score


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
def softmax(scores: np.ndarray, first: int, chance: Real) -> tuple[Real, int, Real]:
    """The ranking loss of 4 scores: a clicked item's at `first`, then those of drawn ones.

    Returns the slope, the rival (1 to 3) that `chance` in [0, 1) picks, and exp(loss).
    """
    leads = load(scores, first, 4) - scores[np.uint64(first)]
    odds = exp(maximum(minimum(leads, LEAD_LIMIT), -LEAD_LIMIT))
    one, two = lane(odds, 1), lane(odds, 1) + lane(odds, 2)
    against = two + lane(odds, 3)
    rival = 1 + (chance * against > one) + (chance * against > two)
    return against / (ONE + against), rival, ONE + against


SLOPES = {
    "squared": squared,
    "absolute": absolute,
    "kl": kl,
    "logistic": logistic,
    "hinge": hinge,
    "squared-hinge": squared_hinge,
}
