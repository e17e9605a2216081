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
    decay: float = 0.93  # of the rate, each epoch


OBJECTIVES = {
    "squared": Objective("numbers", ("rmse", "mae"), rate=0.04, penalty=0.04, prior=100),
    "absolute": Objective("numbers", ("mae", "rmse"), rate=0.04, penalty=0.04, prior=100),
    "kl": Objective("amounts", ("kl", "rmse", "mae"), rate=0.05, penalty=0.02, prior=0),
    "logistic": Objective(
        "classes", ("log_loss", "accuracy", "rmse"), rate=0.1, penalty=0.02, prior=100
    ),
    "hinge": Objective("classes", ("accuracy", "rmse"), rate=0.04, penalty=0.04, prior=100),
    "squared-hinge": Objective("classes", ("accuracy", "rmse"), rate=0.04, penalty=0.04, prior=100),
}


class Units(NamedTuple):
    """The kernel trains on (value - shift) / scale, and adds `intercept` to every score."""

    shift: float
    scale: float
    intercept: float = 0.0
    bias_gain: float = 1.0  # from the baseline's biases, over `scale`, to the starting ones


def units_of(loss: str, data: TrainingData, biases: bool) -> Units:
    takes, (low, high) = OBJECTIVES[loss].takes, data.span
    if takes == "amounts":
        return Units(0.0, data.mean)
    if takes == "classes":
        scale = (high - low) / 2
        balance = min(max((data.baseline.mean - data.span.middle) / scale, -0.99), 0.99)
        intercept, gain = (2 * math.atanh(balance), 2.0) if loss == "logistic" else (balance, 1.0)
        return Units(data.span.middle, scale, intercept * biases, gain)
    if biases:
        return Units(data.baseline.mean, max(data.baseline.noise, 0.05 * data.deviation))
    # The factors carry the mean too, and must stay short enough for the rate.
    return Units(0.0, max(data.deviation, abs(data.mean) / 4))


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
        if ratings is None or takes not in ("amounts", "classes"):
            continue
        values = ratings.matrix.values
        wrong = values < 0 if takes == "amounts" else (values != low) & (values != high)
        examples = np.concatenate(job.comm.allgather(values[wrong][:1].copy()).wait())
        if len(examples):
            rule = "values of 0 or more" if takes == "amounts" else "two values, such as 0 and 1"
            raise DataError(
                f"The {loss} loss takes only {rule}, but the {name} ratings include "
                f"{examples[0]:g} (training runs from {low:g} to {high:g}). "
                "Recode them, or use loss squared (--loss squared)."
            )
