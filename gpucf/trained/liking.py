"""Which values say that a user chose an item and did not regret it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpucf.data.matrix import ValueRange

# In deviations: a long tail reaches far above the mean, and most values crowd near the least.
LEAST_TAIL, MOST_CROWD = 3, 1.5
MOST_REACH = 2  # of a scale above its mean, so that a slip of the finger does not stretch it


@dataclass(frozen=True)
class Liking:
    kind: Literal["clicks", "counts", "ratings"]
    cutoff: float  # a value at or below it is a dislike, or no click

    @classmethod
    def of(cls, span: ValueRange, mean: float, deviation: float, has_counts: bool) -> "Liking":
        low, high = span
        if low == high:
            return cls("clicks", 0.0)
        is_long_tailed = (
            high - mean > LEAST_TAIL * deviation and mean - low < MOST_CROWD * deviation
        )
        if has_counts or (low >= 0 and is_long_tailed):
            return cls("counts", 0.0)
        # The scale goes down to 0, so that 4 stars are no dislike among ratings of 4 and 5.
        top = min(high, mean + MOST_REACH * deviation)
        return cls("ratings", min((min(low, 0) + top) / 2, mean))

    def is_click(self, values: np.ndarray) -> np.ndarray:
        return values > np.float32(self.cutoff)

    def __str__(self) -> str:
        if self.kind == "ratings":
            return f"The values are ratings, and lists take {self.cutoff:.3g} or less as a dislike."
        if self.kind == "counts":
            return "The values are counts, and lists take each one above 0 as a choice."
        return "The data has clicks, not ratings."
