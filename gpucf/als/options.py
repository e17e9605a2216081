"""The options of weighted ALS."""

from dataclasses import dataclass
from typing import ClassVar

from gpucf.options.declare import number, option, whole
from gpucf.options.training import MAX_FACTORS, SearchRange, TrainingOptions
from gpucf.options.trend import TrendOptions


@dataclass(kw_only=True, eq=False)
class ALSOptions(TrainingOptions, TrendOptions):
    search_ranges: ClassVar = {
        "regularization": SearchRange(1 / 4, 4),
        "unclicked_weight": SearchRange(1 / 5, 5),
    }

    factors: int | None = option(
        None, whole(1, MAX_FACTORS), "chosen from the number of items and the memory"
    )
    regularization: float | None = option(
        None,
        number("a number from 0 to 1", lambda value: 0 <= value <= 1),
        "about 0.01, and chosen in the run",
    )
    unclicked_weight: float | None = option(
        None,
        number("a number from 0.001 to 100,000", lambda value: 1e-3 <= value <= 1e5),
        "what all cells weigh together, as a multiple of all clicks (default: from the density)",
    )
