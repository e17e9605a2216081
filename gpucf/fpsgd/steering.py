"""Held-out ratings set the penalty while FPSGD trains.

They are asked one thing after each epoch: would they be fitted better if the factors' part of the
score were larger? If so the penalty is too strong, and falls. If a smaller part would be better,
the factors are learning noise, and it rises.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpucf.data.matrix import RatingMatrix
from gpucf.data.splits import held_out_mask, select_entries
from gpucf.fpsgd.cpu.slopes import SLOPES
from gpucf.fpsgd.settings import Pace, Settings
from gpucf.jit.compiler import kernel
from gpucf.trained.profile import Pairs, Side
from gpucf.training.job import SLICE_SALT, SLICE_SHARE, Job
from gpucf.training.ridge import TINY

SLICE_GAIN = 30  # the slice has at most this many ratings for each root of their number
GAIN, MOST_FALL, MOST_RISE = 0.7, 0.35, 0.7  # of the level's logarithm, in an epoch
PROBE = np.float32(0.5)  # of the products: how far ahead the loss's curvature is measured
LEVELS = 0.003, 8
# Of the shortfall. One stiffness for all directions must leave the strong ones short.
TARGET, UNEASED_TARGET = 0.05, 0.15
ANCHOR, MOMENTUM = 0.1, 0.8  # shortfall, for each logarithm of level over noise, and of growth
EARNED = 15  # the power of the noise that the last level may not lie below
LEAST_EVIDENCE, IDLE_LEVEL = 1.5, 2.0
OVERFITTED = -0.12  # the shortfall at which a run with the usual penalties, but fixed, must end
# From user rows and item rows to their scores, and the factors' part of those; on the device.
Scorer = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]


class Slice(NamedTuple):
    """Training ratings that steer the first half of a run, and are learnt in the second."""

    flags: np.ndarray  # of the training matrix's entries
    matrix: RatingMatrix

    @classmethod
    def of(cls, job: Job, settings: Settings) -> "Slice | None":
        """None if there is nothing to steer, or validation data does it."""
        if job.validation is not None or not settings.steers or not job.can_spare_a_slice():
            return None
        ratings, share = job.data.ratings, min(SLICE_SHARE, SLICE_GAIN / job.data.count**0.5)
        # A test split goes by the job's own seed, and would leave such a slice empty.
        flags = held_out_mask(ratings, share, job.seed ^ SLICE_SALT, job.threads)
        return cls(flags, select_entries(ratings.matrix, flags, True, job.threads))

    @property
    def pairs(self) -> Pairs:
        return Pairs(self.matrix.user_rows(), self.matrix.columns, self.matrix.values)

    def bias_shifts(self, job: Job) -> list[np.ndarray]:
        """Collective. What the slice has taught the baseline's users, and its items."""
        baseline = job.data.baseline
        users, items, values = self.pairs
        residuals = values - baseline.mean - baseline.users[users] - baseline.items[items]

        def shifts(side: Side, rows: np.ndarray) -> np.ndarray:
            counts = job.data.counts(side)
            sums = np.array([np.bincount(rows, w, len(counts)) for w in (residuals, None)], float)
            taught, taken = job.comm.allreduce(sums).wait() if side == "item" else sums
            return taught / (counts - taken + baseline.shrinkage(side))

        return [shifts("user", users), shifts("item", items)]


class Fit(NamedTuple):
    """Of the factors' products, p . q, to the held-out ratings."""

    shortfall: float  # by what share they should grow: one Newton step on the loss
    noise: float  # the share of the loss that they leave
    size: float  # the sum of their squares
    evidence: float  # that they have found anything at all, in standard errors


class Steering:
    def __init__(self, job: Job, settings: Settings, pairs: Pairs) -> None:
        self._job, self._settings, units = job, settings, settings.units
        self._rows = [job.backend.to_device(rows.astype(np.uint32)) for rows in pairs[:2]]
        self._values = ((pairs.values - units.shift) / units.scale).astype(np.float32)

    @classmethod
    def of(cls, job: Job, settings: Settings, aside: Slice | None) -> "Steering | None":
        if job.validation is None or not settings.steers:
            return cls(job, settings, aside.pairs) if aside else None
        pairs = job.data.align(job.validation)
        return cls(job, settings, Pairs(*(array[pairs.known] for array in pairs)))

    def next_pace(self, pace: Pace, epoch: int, score: Scorer, is_eased: bool) -> Pace:
        """Collective. With no penalty to move, all that can stop overfitting is to end sooner."""
        fit = self._measure(*map(self._job.backend.to_host, score(*self._rows)))
        if not self._settings.steers_level:
            # The lighter they are than gpucf's own, the sooner the factors must be stopped.
            least = min(OVERFITTED * (1 + 2 * math.log(self._settings.firmness)), -OVERFITTED)
            is_fitted = fit.shortfall < max(least, OVERFITTED) * fit.noise
            return pace._replace(epochs=2 * epoch) if is_fitted else pace
        level = pace.level * math.exp(_step(pace, fit, TARGET if is_eased else UNEASED_TARGET))
        if epoch == pace.epochs // 2:
            # Nothing watches from here on, so only factors that have gained keep a light penalty.
            is_idle = fit.evidence < LEAST_EVIDENCE
            level = max(level, IDLE_LEVEL if is_idle else min(fit.noise, 2) ** EARNED)
        return pace._replace(level=min(max(level, LEVELS[0]), LEVELS[1]), size=fit.size)

    def _measure(self, scores: np.ndarray, products: np.ndarray) -> Fit:
        job, loss = self._job, self._settings.loss
        total, count = job.total(products.sum(dtype=np.float64), len(products))
        products = products - np.float32(total / max(count, 1))  # they may carry the mean
        sums: list[float] = job.total(*_sums_kernel(loss.name)(scores, products, self._values))
        # The ones stand for a rating that asks for more, so idle factors get a lighter penalty.
        gradient, next_gradient, squares, with_products, without, first_gradient, variance = sums
        curvature = max((gradient - next_gradient) / float(PROBE), 0.1 * loss.curvature * squares)
        return Fit(
            shortfall=(gradient + 1) / (curvature + 1),
            noise=(with_products + 1) / (without + 1),
            size=squares + TINY,
            evidence=first_gradient / math.sqrt(variance + TINY),
        )


def _step(pace: Pace, fit: Fit, target: float) -> float:
    """Of the level's logarithm."""
    # The penalty stands for the noise, so the level leans toward the share of it that is left.
    # Among noisy ratings, a level far below that learns them by heart and still falls short.
    lean = ANCHOR * math.log(pace.level / fit.noise)
    excess = fit.shortfall - target * fit.noise + max(lean, 0)
    if excess > 0:  # factors that are growing make some of it up by themselves
        growth = max(math.log(fit.size / pace.size), 0)
        excess = max(excess - MOMENTUM * growth + min(lean, 0) * min(fit.noise, 1) ** 6, 0)
    return min(max(-GAIN * excess, -MOST_FALL), MOST_RISE)


@cache
def _sums_kernel(loss: str) -> Any:
    loss_of = SLOPES[loss]

    @kernel
    def sums(scores: np.ndarray, products: np.ndarray, values: np.ndarray) -> tuple[float, ...]:
        gradient = next_gradient = first_gradient = variance = 0.0
        squares = with_products = without = 0.0
        for n in range(len(scores)):
            slope, cost = loss_of(scores[n], values[n])
            gradient += slope * products[n]
            next_gradient += loss_of(scores[n] + PROBE * products[n], values[n])[0] * products[n]
            squares += products[n] * products[n]
            with_products += cost
            slope, cost = loss_of(scores[n] - products[n], values[n])
            without += cost
            first_gradient += slope * products[n]
            variance += (slope * products[n]) ** 2
        return gradient, next_gradient, squares, with_products, without, first_gradient, variance

    return sums
