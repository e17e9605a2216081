"""What a model learns to predict, which decides the values that it takes and how it is scored."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpucf.data.matrix import ValueRange


@dataclass(frozen=True)
class Target:
    """Any numbers."""

    metrics: tuple[str, ...]  # of predictions; the first decides when to stop
    is_ranking: ClassVar[bool] = False

    def unfit(self, values: np.ndarray, span: ValueRange) -> np.ndarray:
        """Those of `values` that break the `rule`."""
        return values[:0]

    def rule(self, span: ValueRange) -> str:
        return "numbers"

    def least_relevant(self, span: ValueRange) -> float:
        """The least value that makes a listed item a hit."""
        return -np.inf


class Amounts(Target):
    def unfit(self, values: np.ndarray, span: ValueRange) -> np.ndarray:
        return values[values < 0]

    def rule(self, span: ValueRange) -> str:
        return "values of 0 or more"


class Classes(Target):
    def unfit(self, values: np.ndarray, span: ValueRange) -> np.ndarray:
        return values[(values != span.low) & (values != span.high)]

    def rule(self, span: ValueRange) -> str:
        return f"two values, here {span.low:g} and {span.high:g}"

    def least_relevant(self, span: ValueRange) -> float:
        return span.high


class Clicks(Target):
    """Which pairs occur. Their values are ignored, and only lists are scored."""

    is_ranking = True


NUMBERS = Target(("rmse", "mae"))
CLICKS = Clicks(())
