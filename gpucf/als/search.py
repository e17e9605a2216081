"""The search for the penalty. It rises from sweep to sweep, until the held-out lists get worse."""

from dataclasses import dataclass
from typing import NamedTuple

from gpucf.evaluation.metrics import BASELINE, ndcg_name
from gpucf.trained.model import Epoch

DEPTH = 50  # the length of the validation lists; longer ones have less noise
HIGH_PENALTY = 0.05  # if the lists are still poor here, more penalty would not mend them
# Shares of popularity's NDCG. With enough penalty, the lists always come close to popularity's.
POOR, VERY_POOR = 0.9, 0.7


class Schedule(NamedTuple):
    first_share: float  # of the guessed penalty, for the first two sweeps
    growth: float  # of the penalty, from one sweep to the next
    fast_growth: float  # while the lists are poor
    patience: int
    least_gain: float  # relative, for which the search goes on
    last_sweeps: int  # after the search, which train on the validation slice too


FOR_CHEAP_SWEEPS = Schedule(
    first_share=0.35, growth=1.2, fast_growth=1.5, patience=3, least_gain=2e-4, last_sweeps=2
)
FOR_COSTLY_SWEEPS = Schedule(
    first_share=0.5, growth=1.3, fast_growth=4, patience=1, least_gain=0.015, last_sweeps=1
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
            growth = self.schedule.fast_growth ** (2 if _over_popularity(last) < VERY_POOR else 1)
            return min(last.train["penalty"] * growth, HIGH_PENALTY)
        return last.train["penalty"] * (self.schedule.growth if epoch > 2 else 1)

    @staticmethod
    def is_far_off(epoch: Epoch) -> bool:
        """Whether the lists are so poor that the penalty must be far too low."""
        return _over_popularity(epoch) < POOR and epoch.train["penalty"] < HIGH_PENALTY

    def settled(self, best: Epoch) -> float:
        """That of the sweep before the `best`, since the factors lag behind a rising penalty."""
        return best.train["penalty"] / (self.schedule.growth if best.number > 2 else 1)


def _over_popularity(epoch: Epoch) -> float:
    """The lists' score over popularity's."""
    name = ndcg_name(DEPTH)
    ours, popular = epoch.validation[name], epoch.validation[BASELINE + name]
    return ours / popular if popular else 1.0
