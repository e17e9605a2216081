"""How much a value says that a user wanted an item."""

from dataclasses import dataclass

import numpy as np

from gpucf.threads import run_slices
from gpucf.trained.liking import Liking
from gpucf.trained.parameters import CODES_PER_OCTAVE, CONFIDENCES, UNIT_CODE
from gpucf.training.job import Job

ABOVE_MEAN = 0.3  # deviations, to the centre of ratings: fewer regrets at no cost in hits


@dataclass(frozen=True)
class Confidence:
    """1 for a click, log2(1 + count / centre), or 2 sigmoid(2 (rating - centre) / spread)."""

    liking: Liking
    centre: float
    spread: float

    @classmethod
    def of(cls, job: Job) -> "Confidence":
        """Collective. The centre of counts is their geometric mean."""
        data, values = job.data, job.data.ratings.matrix.values
        if data.liking.kind != "counts":
            return cls(data.liking, data.mean + ABOVE_MEAN * data.deviation, data.deviation or 1.0)

        def logarithms(run: slice) -> tuple[float, int]:
            counts = values[run][values[run] > 0]
            return np.log(counts, dtype=np.float64).sum(), len(counts)

        total, count = job.total(*np.sum(run_slices(logarithms, len(values), job.threads), axis=0))
        return cls(data.liking, float(np.float32(np.exp(total / max(count, 1)))), 1.0)

    def codes(self, values: np.ndarray) -> np.ndarray:
        is_click = self.liking.is_click(values)
        if self.liking.kind == "clicks":
            return is_click * np.uint8(UNIT_CODE)
        if self.liking.kind == "counts":
            ratios = np.clip(values, 1e-3 * self.centre, 1e20 * self.centre) / self.centre
            confidences = np.log2(1 + ratios)
        else:
            confidences = 1 + np.tanh((values - self.centre) / self.spread)
        confidences = np.clip(confidences, CONFIDENCES[1], CONFIDENCES[-1])
        return (
            np.rint(CODES_PER_OCTAVE * np.log2(confidences) + UNIT_CODE).astype(np.uint8) * is_click
        )
