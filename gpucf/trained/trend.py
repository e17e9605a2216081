"""How much more of an item is being chosen now than over all time.

    gain = ((recent + DOUBT) / (share * total + DOUBT)) ^ strength

`total` counts the item's clicks, `recent` counts each by half for every half-life of its age, and
`share` is the one over the other for all items together. The gain multiplies the item's scores.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpucf.data.time_units import DAY
from gpucf.trained.archive import Arrays

DOUBT = 3  # clicks: an item with few shows little


@dataclass(frozen=True, eq=False)
class Trend:
    half_life: float  # days
    strength: float
    now: float  # seconds: the time of the latest click that is counted
    recent: np.ndarray  # float64 [items]
    total: np.ndarray

    @cached_property
    def gains(self) -> np.ndarray:
        share = self.recent.sum() / max(self.total.sum(), 1)
        return (((self.recent + DOUBT) / (share * self.total + DOUBT)) ** self.strength).astype(
            np.float32
        )

    def with_rows(self, convert: Callable[[np.ndarray], np.ndarray]) -> "Trend":
        return replace(self, recent=convert(self.recent), total=convert(self.total))

    def after(self, items: np.ndarray, times: np.ndarray, is_new: np.ndarray) -> "Trend":
        """With more clicks. One that `is_new` does not flag counts only if it is later than `now`.

        The past fades by the number of clicks that follow it, and not by the clock. So a small
        update after a long pause does not decide every list.
        """
        order = np.argsort(times, kind="stable")
        order = order[(is_new | (times > self.now))[order]]
        items, kept = items[order], 1 - 1 / max(self.recent.sum(), 2)
        ages = np.nan_to_num(self.now - times[order]).clip(0)  # one with no time is of now
        weights = np.exp2(-ages / (self.half_life * DAY))
        fading = kept ** (weights.sum() - weights.cumsum())
        return replace(
            self,
            now=float(np.nanmax(times, initial=self.now)),
            recent=self.recent * kept ** weights.sum()
            + np.bincount(items, weights * fading, len(self.total)),
            total=self.total + np.bincount(items, is_new[order], len(self.total)),
        )

    def to_file(self) -> tuple[dict[str, Any], Arrays]:
        details = {"half_life": self.half_life, "strength": self.strength, "now": self.now}
        return details, {"item_recent": self.recent, "item_total": self.total}

    @classmethod
    def from_file(cls, details: dict[str, Any], arrays: Arrays) -> "Trend":
        return cls(**details, recent=arrays["item_recent"], total=arrays["item_total"])
