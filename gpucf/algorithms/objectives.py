"""What each loss needs around the kernel: its units, its defaults, its metrics and its link."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpucf.algorithms.job import Job
from gpucf.algorithms.metrics import ValueRange
from gpucf.algorithms.training_data import TrainingData
from gpucf.errors import DataError


@dataclass(frozen=True)
class Objective:
    """Rates and penalties are in stored units, so they hold on any rating scale."""

    takes: str  # "numbers", "amounts" (0 or more), "classes" (two) or "clicks"
    metrics: tuple[str, ...]  # the first decides when to stop
    rate: float
    penalty: float  # L2, for each rating
    prior: float  # a row pays `penalty` for this many ratings more than it has
    bias_pace: float = 0.3  # the biases start almost right, so they move at a share of the rate
    warm_up: int = 20  # epochs; factors that start near 0 take a while to show any gain
    curvature: float = 1.0  # the loss's second derivative, or what stands in for it
    last_rate: float = 1.0  # a run of fixed length ends at this share of its first rate, or less


HIGHEST_LEVEL = 4  # of the mean in the kernel's units, where the factors carry it
CLASS_METRICS = ("accuracy", "rmse")
OBJECTIVES = {
    "squared": Objective("numbers", ("rmse", "mae"), rate=0.04, penalty=0.04, prior=100),
    "absolute": Objective("numbers", ("mae", "rmse"), rate=0.04, penalty=0.04, prior=100),
    "kl": Objective("amounts", ("kl", "rmse", "mae"), rate=0.05, penalty=0.02, prior=0),
    "logistic": Objective(
        "classes", ("log_loss", *CLASS_METRICS), rate=0.1, penalty=0.015, prior=100, curvature=0.25
    ),
    "hinge": Objective("classes", CLASS_METRICS, rate=0.035, penalty=0.03, prior=100),
    "squared-hinge": Objective("classes", CLASS_METRICS, rate=0.04, penalty=0.04, prior=100),
    # Drawn negatives are noisy, so a ranking is good only once the rate has fallen far.
    "bpr": Objective(
        "clicks",
        (),
        rate=0.2,
        penalty=0.021,
        prior=0,
        bias_pace=0.1,
        warm_up=40,
        curvature=0.25,
        last_rate=0.03,
    ),
}


class Units(NamedTuple):
    """The kernel trains on (value - shift) / scale, and adds `intercept` to every score."""

    shift: float
    scale: float
    intercept: float = 0.0
    curvature: float = 1.0  # of the loss at that score: how much one rating says of a bias


def units_of(loss: str, data: TrainingData, biases: bool) -> Units:
    takes, (low, high) = OBJECTIVES[loss].takes, data.span
    if takes == "clicks":
        return Units(0.0, 1.0, curvature=0.0)
    if takes == "amounts":
        return Units(0.0, data.mean)
    if takes == "classes":
        scale = (high - low) / 2
        balance = min(max((data.baseline.mean - data.span.middle) / scale, -0.99), 0.99)
        if loss == "logistic":
            log_odds = 2 * math.atanh(balance)
            return Units(data.span.middle, scale, log_odds * biases, (1 - balance**2) / 4)
        return Units(data.span.middle, scale, balance * biases)
    if biases:
        return Units(data.baseline.mean, max(data.baseline.noise, 0.05 * data.deviation))
    # The factors carry the mean too, and must stay short enough for the rate.
    return Units(0.0, max(data.deviation, abs(data.mean) / HIGHEST_LEVEL))


def starting_biases(loss: str, baseline_biases: np.ndarray, units: Units) -> np.ndarray:
    """One side's biases in the kernel's units."""
    biases = baseline_biases / units.scale
    if loss != "logistic":
        return biases * (loss != "bpr")
    chance = 1 / (1 + math.exp(-units.intercept))
    chances = np.clip(chance + biases / 2, chance / 4, 1 - (1 - chance) / 4)
    return np.log(chances / (1 - chances)) - units.intercept


def draw_weights(item_counts: np.ndarray, biases: bool) -> np.ndarray:
    """How often each item is drawn as a negative.

    Popular items are the informative ones. Drawing them more lowers their learnt scores by the
    log of the weight, which only a model with biases can add back.
    """
    return np.ceil(np.sqrt(item_counts) if biases else item_counts > 0).astype(np.int64)


def link(loss: str, scores: np.ndarray, span: ValueRange, xp: Any = np) -> np.ndarray:
    """From scores in the ratings' units to predictions."""
    if loss == "bpr":
        return scores
    if loss == "logistic":
        half = (span.high - span.low) / 2
        return span.middle + half * xp.tanh((scores - span.middle) / (2 * half))
    return xp.clip(scores, span.low, span.high)


def check_values(loss: str, job: Job) -> None:
    """Refuse ratings that `loss` cannot take, in the training data or the held-out data."""
    takes, (low, high) = OBJECTIVES[loss].takes, job.data.span
    if takes != "clicks" and low == high:
        raise DataError(
            f"Every rating is {low:g}, so the {loss} loss would learn a constant. "
            "For clicks, use loss bpr (--loss bpr), which is the default for such data."
        )
    parts = {"training": job.data.ratings, "validation": job.validation, "test": job.test}
    for name, ratings in parts.items():
        if ratings is not None:
            example = _unfit(loss, ratings.matrix.values, job.data.span)[:1].copy()
            examples = np.concatenate(job.comm.allgather(example).wait())
            check_fit_for_loss(loss, examples, job.data.span, name)


def _unfit(loss: str, values: np.ndarray, span: ValueRange) -> np.ndarray:
    takes = OBJECTIVES[loss].takes
    if takes == "classes":
        return values[(values != span.low) & (values != span.high)]
    return values[values < 0] if takes == "amounts" else values[:0]


def check_fit_for_loss(loss: str, values: np.ndarray, span: ValueRange, which: str) -> None:
    for value in _unfit(loss, values, span)[:1]:
        rule = "values of 0 or more"
        if OBJECTIVES[loss].takes == "classes":
            rule = f"two values, here {span.low:g} and {span.high:g}"
        raise DataError(
            f"The {loss} loss takes only {rule}, but the {which} ratings include {value:g}. "
            "Recode them, or train with loss squared (--loss squared)."
        )
