"""FPSGD's options with every default settled, and its learning-rate schedule."""

import logging
from dataclasses import dataclass

from gpucf.algorithms.biases import Biases
from gpucf.algorithms.job import Job
from gpucf.algorithms.objectives import OBJECTIVES, Objective, Units, check_values, units_of
from gpucf.backends.fpsgd_protocol import Decay, Pace, UpdateRule
from gpucf.options import FPSGDOptions

log = logging.getLogger("gpucf")
RATE_DECAY = 0.93  # each epoch
LEAST_RATE = 0.02  # of the first; later epochs must still learn
BIAS_SHRINKAGE = 1.5  # times the baseline's: the factors take over part of the biases' work


@dataclass(frozen=True)
class Settings:
    rule: UpdateRule
    biases: bool
    units: Units
    rate: float
    rate_decay: float
    user_penalty: float
    item_penalty: float
    warm_up: int
    skipped_epochs: int = 0  # of the schedule, by a warm start

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.rule.loss]

    @property
    def ranking(self) -> bool:
        return self.objective.takes == "clicks"

    @property
    def prior(self) -> float:
        """Factors that carry the mean must not be pulled hard toward 0."""
        return self.objective.prior * self.biases

    def rate_in(self, epoch: int) -> float:
        return self.rate * max(self.rate_decay ** (self.skipped_epochs + epoch - 1), LEAST_RATE)

    def pace(self, epoch: int, baseline: Biases) -> Pace:
        rate = self.rate_in(epoch)
        bias_rate = rate * self.objective.bias_pace * self.biases

        def decay(penalty: float, shrinkage: float) -> Decay:
            # A penalty may take all of a parameter in one step, but never more.
            per_rating = min(rate * penalty, 1)
            per_row = min(per_rating * self.prior, 1 - per_rating)
            bias = 0 if self.ranking else min(bias_rate * BIAS_SHRINKAGE * shrinkage, 1)
            return Decay(per_rating, per_row, bias)

        user_decay = decay(self.user_penalty, baseline.user_shrinkage)
        item_decay = decay(self.item_penalty, baseline.item_shrinkage)
        return Pace(rate, bias_rate, user_decay, item_decay, self.units.intercept, key=0)


def _first_given(*values: float | None) -> float:
    return next(value for value in values if value is not None)


def settle(options: FPSGDOptions, job: Job) -> Settings:
    loss = options.loss
    if loss == "auto":
        loss = "bpr" if job.data.span.low == job.data.span.high else "squared"
        if loss == "bpr":
            log.info("The data has clicks, not ratings: training with the ranking loss, bpr.")
    check_values(loss, job)
    objective = OBJECTIVES[loss]
    # The KL divergence needs positive scores, which only a non-negative product is sure to have.
    biases, non_negative = options.biases and loss != "kl", options.non_negative or loss == "kl"
    rate_decay = RATE_DECAY
    if options.epochs and not job.previous:
        rate_decay = min(RATE_DECAY, objective.last_rate ** (1 / options.epochs))
    return Settings(
        UpdateRule(options.factors, loss, options.l1, non_negative, options.schedule),
        biases,
        units_of(loss, job.data, biases),
        _first_given(options.learning_rate, objective.rate),
        rate_decay,
        _first_given(options.user_regularization, options.regularization, objective.penalty),
        _first_given(options.item_regularization, options.regularization, objective.penalty),
        objective.warm_up,
    )
