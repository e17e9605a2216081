"""Measures of predictions against ratings, for NumPy and CuPy arrays alike."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

TINY = 1e-7  # keeps a logarithm finite


class ValueRange(NamedTuple):
    """The least and the greatest training rating; for two classes, their labels."""

    low: float
    high: float

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2


def _squared(xp: Any, predictions: np.ndarray, values: np.ndarray, _: ValueRange) -> np.ndarray:
    return xp.square(predictions - values)


def _absolute(xp: Any, predictions: np.ndarray, values: np.ndarray, _: ValueRange) -> np.ndarray:
    return xp.abs(predictions - values)


def _kl(xp: Any, predictions: np.ndarray, values: np.ndarray, _: ValueRange) -> np.ndarray:
    ratios = xp.maximum(values, TINY) / xp.maximum(predictions, TINY)
    return values * xp.log(ratios) - values + predictions


def _log_loss(xp: Any, predictions: np.ndarray, values: np.ndarray, span: ValueRange) -> np.ndarray:
    chances = 1 - xp.abs(predictions - values) / (span.high - span.low)
    return -xp.log(xp.maximum(chances, TINY))


def _correct(xp: Any, predictions: np.ndarray, values: np.ndarray, span: ValueRange) -> np.ndarray:
    return (predictions > span.middle) == (values > span.middle)


_TERMS: dict[str, Callable[..., np.ndarray]] = {
    "rmse": _squared,
    "mae": _absolute,
    "kl": _kl,
    "log_loss": _log_loss,
    "accuracy": _correct,
}


def metric_sums(
    names: tuple[str, ...],
    predictions: np.ndarray,
    values: np.ndarray,
    span: ValueRange,
    xp: Any = np,
) -> np.ndarray:
    """Each metric's sum over the pairs, then their count: a host array that adds across pieces."""
    predictions = predictions.astype(np.float64)
    sums = [float(_TERMS[name](xp, predictions, values, span).sum()) for name in names]
    return np.array([*sums, len(values)], np.float64)


def metric_values(names: tuple[str, ...], sums: np.ndarray) -> dict[str, float]:
    means = dict(zip(names, (sums[:-1] / sums[-1]).tolist(), strict=True))
    return {name: math.sqrt(mean) if name == "rmse" else mean for name, mean in means.items()}


def badness(name: str, value: float) -> float:
    """A metric turned so that less is always better."""
    return value if name in _TERMS and name != "accuracy" else -value
