"""The search for the penalty. It rises from sweep to sweep, until the held-out lists get worse."""

from dataclasses import dataclass
from typing import NamedTuple

from gpucf.evaluation.metrics import ndcg_name
from gpucf.trained.model import Epoch

DEPTH = 50  # of the lists that steer; longer ones have less noise
HIGH_PENALTY = 0.05  # beyond it, poor lists are not for want of a penalty
POOR, VERY_POOR = (
    0.9,
    0.7,
)  # of popularity's score, which a high enough penalty always comes close to


class Schedule(NamedTuple):
    first_share: float  # of the guessed penalty, for the first two sweeps
    growth: float
    leap: float  # the growth while the lists are poor
    patience: int
    least_gain: float  # relative, for which the search goes on
    last_sweeps: int  # that learn the slice too


FOR_CHEAP_SWEEPS = Schedule(
    first_share=0.35, growth=1.2, leap=1.5, patience=3, least_gain=2e-4, last_sweeps=2
)
FOR_COSTLY_SWEEPS = Schedule(
    first_share=0.5, growth=1.3, leap=4, patience=1, least_gain=0.015, last_sweeps=1
)


@dataclass(frozen=True)
class PenaltySearch:
    guess: float
    schedule: Schedule
    history: list[Epoch]  # the driver's, which a checkpoint restores

    def penalty(self, epoch: int) -> float:
        if epoch == 1:
            return self.schedule.first_share * self.guess
        last = self.history[-1]
        if self.is_far_off(last):
            leaps = 2 if _standing(last) < VERY_POOR else 1
            return min(last.train["penalty"] * self.schedule.leap**leaps, HIGH_PENALTY)
        return last.train["penalty"] * (self.schedule.growth if epoch > 2 else 1)

    @staticmethod
    def is_far_off(epoch: Epoch) -> bool:
        return _standing(epoch) < POOR and epoch.train["penalty"] < HIGH_PENALTY

    def settled(self, best: Epoch) -> float:
        """The factors lag behind a penalty that rises."""
        return best.train["penalty"] / (self.schedule.growth if best.number > 2 else 1)


def _standing(epoch: Epoch) -> float:
    """The lists' score over popularity's."""
    ours, popular = (epoch.validation[name + ndcg_name(DEPTH)] for name in ("", "baseline_"))
    return ours / popular if popular else 1.0
