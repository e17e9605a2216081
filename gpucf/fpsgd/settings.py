"""FPSGD's options with every default settled, and its learning-rate schedule."""

import logging
import operator
from dataclasses import dataclass, replace

import numpy as np

from gpucf.errors import DataError
from gpucf.fpsgd.kernels import Decay, StepSizes, UpdateRule
from gpucf.fpsgd.losses import HIGHEST_LEVEL, LOSSES, Loss, Units
from gpucf.fpsgd.options import FPSGDOptions
from gpucf.trained.profile import Biases
from gpucf.training.job import Job

log = logging.getLogger("gpucf")
RATE_DECAY = 0.93  # each epoch
LEAST_RATE = 0.02  # of the first; later epochs must still learn
BIAS_SHRINKAGE = 1.5  # times the baseline's: the factors take over part of the biases' work


@dataclass(frozen=True)
class Settings:
    preset: str
    loss: Loss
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
    def carries_mean(self) -> bool:
        return self.loss.carries_mean(self.biases)

    def lasting(self, epochs: int) -> "Settings":
        """For a run that is known to end after `epochs`."""
        return replace(self, rate_decay=min(RATE_DECAY, self.loss.last_rate ** (1 / epochs)))

    def rate_in(self, epoch: int) -> float:
        return self.rate * max(self.rate_decay ** (self.skipped_epochs + epoch - 1), LEAST_RATE)

    def step_sizes(self, epoch: int, baseline: Biases) -> StepSizes:
        rate = self.rate_in(epoch)
        bias_rate = rate * self.loss.bias_rate if self.biases else 0.0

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
        stiffness = self.loss.curvature * (HIGHEST_LEVEL if are_aligned else 1)
        return StepSizes(
            rate, bias_rate, user_decay, item_decay, self.units.intercept, 0, stiffness
        )


def _first_given(*values: float | None) -> float:
    return next(value for value in values if value is not None)


def settle(options: FPSGDOptions, job: Job, only: str | None) -> list[Settings]:
    """The standard settings, then lighter ones for trial runs to choose from, if any differ.

    `only` names the one preset that is wanted, as by a warm start.
    """
    loss = _choose_loss(options.loss, job)
    # Only a non-negative product is sure to be positive.
    biases = options.biases and not loss.needs_positive_scores
    defaults = loss.rate, loss.penalty, loss.prior
    if loss.prior and not biases:  # factors that carry the mean must not be pulled hard toward 0
        defaults = loss.rate, 1.5 * loss.penalty, 0
    distinct: dict[Settings, Settings] = {}
    for preset, gains in loss.presets.items():
        rate, penalty, prior = map(operator.mul, defaults, gains)
        settings = Settings(
            preset=preset,
            loss=loss,
            rule=update_rule(options, loss),
            biases=biases,
            units=loss.units(job.data, biases),
            warm_up=loss.warm_up,
            rate=_first_given(options.learning_rate, rate),
            user_penalty=_first_given(options.user_regularization, options.regularization, penalty),
            item_penalty=_first_given(options.item_regularization, options.regularization, penalty),
            prior=_first_given(options.prior, prior),
        )
        if preset == only:
            return [settings]
        distinct.setdefault(replace(settings, preset=""), settings)
    return list(distinct.values())


def update_rule(options: FPSGDOptions, loss: Loss) -> UpdateRule:
    non_negative = options.non_negative or loss.needs_positive_scores
    return UpdateRule(options.factors, loss.name, options.l1, non_negative, options.schedule)


def loss_for(name: str, clicks: bool) -> Loss:
    if name == "auto":
        name = "bpr" if clicks else "squared"
    return LOSSES[name]


def _choose_loss(name: str, job: Job) -> Loss:
    """Collective. Refuses ratings that the loss cannot take, in training or held out."""
    span = job.data.span
    if name == "auto" and span.low == span.high:
        log.info("The data has clicks, not ratings: training with the ranking loss, bpr.")
    loss = loss_for(name, clicks=span.low == span.high)
    loss.check_span(span)
    parts = {"training": job.data.ratings, "validation": job.validation, "test": job.test}
    for part, ratings in parts.items():
        if ratings is not None:
            unfit = loss.target.unfit(ratings.matrix.values, span)[:1].copy()
            for value in np.concatenate(job.comm.allgather(unfit).wait())[:1]:
                raise DataError(
                    f"The {loss.name} loss takes only {loss.target.rule(span)}, but the {part} "
                    f"ratings include {value:g}. Recode them, or train with loss squared "
                    "(--loss squared)."
                )
    return loss
