"""FPSGD's options with every default settled, and its learning-rate schedule."""

import logging
import operator
from dataclasses import dataclass, replace

from gpucf.algorithms.biases import Biases
from gpucf.algorithms.job import Job
from gpucf.algorithms.objectives import (
    HIGHEST_LEVEL,
    OBJECTIVES,
    Objective,
    Units,
    check_values,
    units_of,
)
from gpucf.backends.fpsgd_protocol import Decay, Pace, UpdateRule
from gpucf.options.training import FPSGDOptions

log = logging.getLogger("gpucf")
RATE_DECAY = 0.93  # each epoch
LEAST_RATE = 0.02  # of the first; later epochs must still learn
BIAS_SHRINKAGE = 1.5  # times the baseline's: the factors take over part of the biases' work
# Gains on the default rate, penalty and prior. Data with little noise needs the later ones.
LADDER = {"": (1, 1, 1), "light": (3, 0.3, 0.1), "lighter": (3, 0.05, 0.1)}


@dataclass(frozen=True)
class Settings:
    name: str  # of the rung
    rule: UpdateRule
    biases: bool
    units: Units
    warm_up: int
    rate: float
    user_penalty: float
    item_penalty: float
    prior: float
    rate_decay: float = RATE_DECAY
    skipped_epochs: int = 0  # of the schedule, by a warm start

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.rule.loss]

    @property
    def ranking(self) -> bool:
        return self.objective.takes == "clicks"

    @property
    def carries_mean(self) -> bool:
        """Whether the factors must add up to the mean by themselves."""
        return not self.biases and not self.ranking

    def lasting(self, epochs: int) -> "Settings":
        """For a run that is known to end after `epochs`."""
        return replace(self, rate_decay=min(RATE_DECAY, self.objective.last_rate ** (1 / epochs)))

    def rate_in(self, epoch: int) -> float:
        return self.rate * max(self.rate_decay ** (self.skipped_epochs + epoch - 1), LEAST_RATE)

    def pace(self, epoch: int, baseline: Biases) -> Pace:
        rate = self.rate_in(epoch)
        bias_rate = rate * self.objective.bias_pace * self.biases

        def decay(penalty: float, shrinkage: float) -> Decay:
            # A penalty may take all of a parameter in one step, but never more.
            per_rating = min(rate * penalty, 1)
            per_row = min(per_rating * self.prior, 1 - per_rating)
            bias = min(bias_rate * BIAS_SHRINKAGE * shrinkage * self.units.curvature, 1)
            return Decay(per_rating, per_row, bias)

        user_decay = decay(self.user_penalty, baseline.user_shrinkage)
        item_decay = decay(self.item_penalty, baseline.item_shrinkage)
        # Without signs or biases, all rows point one way, and their updates add up.
        are_aligned = self.carries_mean or self.rule.non_negative
        stiffness = self.objective.curvature * (HIGHEST_LEVEL if are_aligned else 1)
        return Pace(rate, bias_rate, user_decay, item_decay, self.units.intercept, 0, stiffness)


def _first_given(*values: float | None) -> float:
    return next(value for value in values if value is not None)


def settle(options: FPSGDOptions, job: Job) -> list[Settings]:
    """The standard settings, then lighter ones for trial runs to choose from, if any differ."""
    loss = options.loss
    if loss == "auto":
        loss = "bpr" if job.data.span.low == job.data.span.high else "squared"
        if loss == "bpr":
            log.info("The data has clicks, not ratings: training with the ranking loss, bpr.")
    if loss == "bpr" and job.data.span.low <= 0:
        log.warning(
            "The ranking loss takes every row as a click, even one of %g.", job.data.span.low
        )
    check_values(loss, job)
    objective = OBJECTIVES[loss]
    # The KL divergence needs positive scores, which only a non-negative product is sure to have.
    biases, non_negative = options.biases and loss != "kl", options.non_negative or loss == "kl"
    # Factors that carry the mean must not be pulled hard toward 0, so they have no prior.
    defaults = objective.rate, objective.penalty, objective.prior * biases
    if not biases and objective.prior:
        defaults = objective.rate, 1.5 * objective.penalty, 0
    rule = UpdateRule(options.factors, loss, options.l1, non_negative, options.schedule)
    fixed = rule, biases, units_of(loss, job.data, biases), objective.warm_up
    rungs: dict[tuple[float, ...], Settings] = {}
    for name in [""] if loss == "bpr" else LADDER:
        rate, penalty, prior = map(operator.mul, defaults, LADDER[name])
        values = (
            _first_given(options.learning_rate, rate),
            _first_given(options.user_regularization, options.regularization, penalty),
            _first_given(options.item_regularization, options.regularization, penalty),
            _first_given(options.prior, prior),
        )
        if job.previous and name == job.previous.details["rung"]:
            return [Settings(name, *fixed, *values)]
        rungs.setdefault(values, Settings(name, *fixed, *values))
    return list(rungs.values())
