"""What each loss needs around the kernel: its defaults, its units, its start and its link."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpucf.data.matrix import ValueRange
from gpucf.errors import DataError
from gpucf.trained.targets import CLICKS, NUMBERS, Amounts, Classes, Target
from gpucf.training.training_data import TrainingData

HIGHEST_LEVEL = 4  # of the mean in the kernel's units, where the factors carry it


class Units(NamedTuple):
    """The kernel trains on (value - shift) / scale, and adds `intercept` to every score."""

    shift: float
    scale: float
    intercept: float = 0.0
    curvature: float = 1.0  # of the loss at that score: how much one rating says of a bias
    dispersion: float = 1.0  # the variance of a slope, where the scale cannot bring it to 1

    @property
    def model_intercept(self) -> float:
        return self.shift + self.scale * self.intercept


def floored_noise(data: TrainingData) -> float:
    """It serves as a scale, so it stays above 0 where biases explain everything."""
    return max(data.baseline.noise, 0.05 * data.deviation)


@dataclass(frozen=True)
class Loss:
    """A loss on numbers. Rates and penalties are in stored units, so they hold on any scale."""

    name: str
    target: Target
    rate: float
    penalty: float  # L2, for each rating
    prior: float  # a row pays `penalty` for this many ratings more than it has

    bias_rate: ClassVar = 0.3  # the biases start almost right, so they move at a share of the rate
    ridge: ClassVar = 1.5  # of the map from a row's features to its prior mean
    epoch_limits: ClassVar = 12, 80  # of a run whose length is left to gpucf
    curvature: ClassVar = 1.0  # the loss's second derivative, or what stands in for it
    shuffle_epochs: ClassVar[int | None] = None  # after which the items are put in new stripes
    needs_positive_scores: ClassVar = False

    def check_span(self, span: ValueRange) -> None:
        if span.low == span.high:
            raise DataError(
                f"Every rating is {span.low:g}, so the {self.name} loss would learn a constant. "
                "For clicks, use loss bpr (--loss bpr), which is the default for such data."
            )

    def units(self, data: TrainingData, biases: bool) -> Units:
        if biases:
            return Units(data.baseline.mean, floored_noise(data))
        # The factors carry the mean too, and must stay short enough for the rate.
        return Units(0.0, max(data.deviation, abs(data.mean) / HIGHEST_LEVEL))

    def carries_mean(self, biases: bool) -> bool:
        """Whether the factors must add up to the mean by themselves."""
        return not biases

    def starting_biases(self, baseline_biases: np.ndarray, units: Units) -> np.ndarray:
        """One side's biases in the kernel's units."""
        return baseline_biases / units.scale

    def idle_loss(self, data: TrainingData, units: Units) -> float:
        """A bound on the mean loss of a model that has learnt nothing."""
        return 1 + (data.deviation**2 + (data.mean - units.shift) ** 2) / units.scale**2 / 2

    def draw_weights(self, counts: np.ndarray, biases: bool) -> np.ndarray | None:
        """How often each item is drawn as a negative, if any are."""
        return None

    def popularity(self, item_counts: np.ndarray, biases: bool) -> np.ndarray:
        """What drawing negatives unevenly takes off the items' learnt scores."""
        weights = self.draw_weights(item_counts, biases)
        if weights is None:
            return np.zeros(len(item_counts), np.float32)
        return np.log(np.maximum(weights, 1)).astype(np.float32)

    def link(self, scores: np.ndarray, span: ValueRange, xp: Any = np) -> np.ndarray:
        """From scores in the ratings' units to predictions."""
        return xp.clip(scores, span.low, span.high)


class KlLoss(Loss):
    ridge = 10.0
    needs_positive_scores = True

    def units(self, data: TrainingData, biases: bool) -> Units:
        dispersion = max((data.baseline.noise / data.mean) ** 2, 1)
        # A row of zeros would be driven to predict 0, which its next count punishes without bound.
        firmness = 2.0 if data.span.low == 0 else 1.0
        return Units(0.0, data.mean, curvature=firmness, dispersion=dispersion)


class MarginLoss(Loss):
    """For two classes, which are stored as -1 and 1."""

    def units(self, data: TrainingData, biases: bool) -> Units:
        scale = (data.span.high - data.span.low) / 2
        balance = min(max((data.baseline.mean - data.span.middle) / scale, -0.99), 0.99)
        return Units(data.span.middle, scale, balance if biases else 0.0)


class LogisticLoss(MarginLoss):
    curvature = 0.25

    def units(self, data: TrainingData, biases: bool) -> Units:
        middle, scale, balance, *_ = super().units(data, biases=True)
        return Units(
            middle, scale, 2 * math.atanh(balance) if biases else 0.0, (1 - balance**2) / 4
        )

    def starting_biases(self, baseline_biases: np.ndarray, units: Units) -> np.ndarray:
        chance = 1 / (1 + math.exp(-units.intercept))
        chances = chance + baseline_biases / units.scale / 2
        chances = np.clip(chances, chance / 4, 1 - (1 - chance) / 4)
        return np.log(chances / (1 - chances)) - units.intercept

    def link(self, scores: np.ndarray, span: ValueRange, xp: Any = np) -> np.ndarray:
        half = (span.high - span.low) / 2
        return span.middle + half * xp.tanh((scores - span.middle) / (2 * half))


class RankingLoss(Loss):
    """Ranks each click above drawn items. Those are noisy, so it needs many epochs."""

    bias_rate = 0.1
    epoch_limits = 40, 40  # nothing steers its penalty, so more would overfit
    curvature = 0.25
    shuffle_epochs = 4  # negatives come from a click's own stripe, so items must change company

    def check_span(self, span: ValueRange) -> None:
        pass

    def units(self, data: TrainingData, biases: bool) -> Units:
        return Units(0.0, 1.0, curvature=0.0)

    def carries_mean(self, biases: bool) -> bool:
        return False

    def starting_biases(self, baseline_biases: np.ndarray, units: Units) -> np.ndarray:
        return np.zeros_like(baseline_biases)

    def idle_loss(self, data: TrainingData, units: Units) -> float:
        return 2

    def draw_weights(self, counts: np.ndarray, biases: bool) -> np.ndarray:
        """Popular items are the informative ones. Drawing them more lowers their learnt scores by
        the log of the weight, which only a model with biases can add back.
        """
        return np.ceil(np.sqrt(counts) if biases else counts > 0).astype(np.int64)

    def link(self, scores: np.ndarray, span: ValueRange, xp: Any = np) -> np.ndarray:
        return scores


_CLASSES = Classes(("accuracy", "rmse"))
_CHANCES = Classes(("log_loss", *_CLASSES.metrics))
LOSSES = {
    loss.name: loss
    for loss in (
        Loss("squared", NUMBERS, rate=0.04, penalty=0.02, prior=900),
        Loss("absolute", Target(("mae", "rmse")), rate=0.04, penalty=0.02, prior=900),
        KlLoss("kl", Amounts(("kl", "rmse", "mae")), rate=0.05, penalty=0.01, prior=900),
        LogisticLoss("logistic", _CHANCES, rate=0.1, penalty=0.0075, prior=900),
        MarginLoss("hinge", _CLASSES, rate=0.035, penalty=0.015, prior=900),
        MarginLoss("squared-hinge", _CLASSES, rate=0.04, penalty=0.02, prior=900),
        RankingLoss("bpr", CLICKS, rate=0.1, penalty=0.021, prior=0),
    )
}
