"""The search for the penalty. It rises from sweep to sweep, until the held-out lists get worse."""

from dataclasses import dataclass
from typing import NamedTuple

from gpucf.trained.model import Epoch

HIGH_PENALTY = 0.05  # beyond it, poor lists are not for want of a penalty
POOR = 0.9  # of popularity's score, which a high enough penalty always comes close to


class Pace(NamedTuple):
    first_share: float  # of the guessed penalty, for the first two sweeps
    growth: float
    leap: float  # the growth while the lists are poor
    patience: int
    last_sweeps: int  # that learn the slice too


THOROUGH, BRISK = Pace(0.35, 1.2, 1.5, 3, 2), Pace(0.5, 1.3, 3, 1, 1)


@dataclass(frozen=True)
class PenaltySearch:
    guess: float
    pace: Pace
    history: list[Epoch]  # the driver's, which a checkpoint restores

    def penalty(self, epoch: int) -> float:
        if epoch <= 2:
            return self.pace.first_share * self.guess
        last = self.history[-1]
        return last.train["penalty"] * (
            self.pace.leap if self.is_far_off(last) else self.pace.growth
        )

    @staticmethod
    def is_far_off(epoch: Epoch) -> bool:
        ours, *_, popular = epoch.validation.values()
        return ours < POOR * popular and epoch.train["penalty"] < HIGH_PENALTY

    def settled(self, best: Epoch) -> float:
        """The factors lag behind a penalty that rises."""
        return best.train["penalty"] / (self.pace.growth if best.number > 2 else 1)
