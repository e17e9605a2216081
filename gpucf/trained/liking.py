"""Which values say that a user chose an item and did not regret it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpucf.data.matrix import ValueRange
from gpucf.data.ratings import Ratings

# Counts crowd near their least value, and reach far above their mean.
LEAST_SKEW = 2  # the reach above the mean, over that below it
LEAST_TAIL, MOST_CROWD = 3, 1.5  # deviations
BELOW_ONE = 0.999  # less than a whole click, such as half a star, is none
MOST_REACH = 1.5  # of a scale above its mean, so that a slip of the finger does not stretch it


@dataclass(frozen=True)
class Liking:
    kind: Literal["clicks", "counts", "ratings"]
    cutoff: float  # a value at or below it is a dislike, or no click

    @classmethod
    def of(cls, span: ValueRange, mean: float, deviation: float, has_counts: bool) -> "Liking":
        low, high = span
        if low == high:
            return cls("clicks", max(min(low, 1), 0) * BELOW_ONE)
        above, below = high - mean, mean - max(low, 0)
        # Below 0 lie refunds or a signed scale, which only the length of the tail tells apart.
        has_tail = above > (LEAST_SKEW * below if low >= 0 else LEAST_TAIL * deviation)
        if has_counts or (has_tail and below < MOST_CROWD * deviation):
            return cls("counts", 0.0)
        # The scale goes down to 0, so that 4 stars are no dislike among ratings of 4 and 5.
        top = min(high, mean + MOST_REACH * deviation)
        return cls("ratings", min((min(low, 0) + top) / 2, mean))

    def is_click(self, values: np.ndarray) -> np.ndarray:
        return values > np.float32(self.cutoff)

    def clicks_among(self, ratings: Ratings) -> np.ndarray:
        """For ratings that come later. Clicks give no scale, so values must show their own."""
        values = ratings.matrix.values
        if not (ratings.has_values and len(values)):
            return np.ones(len(values), bool)
        if self.kind != "clicks":
            return self.is_click(values)
        span = ValueRange(float(values.min()), float(values.max()))
        mean, deviation = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))
        own = Liking.of(span, mean, deviation, ratings.has_counts)
        return (self if own.kind == "clicks" else own).is_click(values)

    def __str__(self) -> str:
        if self.kind == "ratings":
            return (
                f"The values are ratings, and lists take {self.cutoff:.3g} or less as a dislike. "
                'If they are counts, head their column "count".'
            )
        if self.kind == "counts":
            return "The values are counts, and lists take each one above 0 as a choice."
        return "The data has clicks, not ratings."
