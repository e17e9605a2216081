"""FPSGD's options with every default settled, and its schedule."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucf.errors import DataError
from gpucf.fpsgd.kernels import Decay, StepSizes, UpdateRule
from gpucf.fpsgd.losses import HIGHEST_LEVEL, LOSSES, Loss, Units, floored_noise
from gpucf.fpsgd.options import FPSGDOptions
from gpucf.trained.profile import SIDES, Biases, Side
from gpucf.training.job import Job

log = logging.getLogger("gpucf")
BIAS_SHRINKAGE = 1.2  # times the baseline's: the factors take over part of the biases' work
EPOCHS_AT_A_MILLION = 34  # small data can afford more
TYPICAL_RATINGS = 100  # of the row by which penalties are compared
# Below this level the rate rises, up to so many times: such data has faint gradients for long.
QUIET_LEVEL, MOST_BOOST = 0.7, 4
# Without features the prior's mean is a poor guess, so the other two safeguards do more.
BARE_PRIOR, BARE_PENALTY, BARE_EPOCHS = 0.35, 1.4, 0.75


class Pace(NamedTuple):
    """What held-out ratings steer."""

    level: float  # multiplies the penalties that the user has not given
    epochs: int
    size: float = 1.0  # of the factors' part of the held-out scores, an epoch ago

    @classmethod
    def of(cls, array: np.ndarray) -> "Pace":
        return cls(float(array[0]), int(array[1]), float(array[2]))


class Penalties(NamedTuple):
    user: float
    item: float
    prior: float

    def of(self, side: Side) -> float:
        return self.user if side == "user" else self.item


@dataclass(frozen=True)
class Settings:
    loss: Loss
    rule: UpdateRule
    biases: bool
    units: Units
    rate: float
    may_change_rate: bool  # it is gpucf's own choice
    base: Penalties  # at a level of 1
    is_free: tuple[bool, bool, bool]  # which of those follow the level
    usual_epochs: int  # of a cold start, if the user gives none
    first: Pace
    may_end_early: bool
    is_steered: bool = True

    @property
    def carries_mean(self) -> bool:
        return self.loss.carries_mean(self.biases)

    @property
    def steers_level(self) -> bool:
        return self.is_steered and any(self.is_free)

    @property
    def steers(self) -> bool:
        return self.first.epochs > 1 and (
            self.steers_level or (self.is_steered and self.may_end_early)
        )

    @property
    def firmness(self) -> float:
        """The penalty of a row with typical ratings, over the loss's default."""
        own = (self.base.user + self.base.item) / 2 * (self.base.prior + TYPICAL_RATINGS)
        return max(own / (self.loss.penalty * (self.loss.prior + TYPICAL_RATINGS)), 1e-9)

    def penalties(self, level: float) -> Penalties:
        pairs = zip(self.base, self.is_free, strict=True)
        return Penalties(*(value * level if is_free else value for value, is_free in pairs))

    def first_rate(self, level: float) -> float:
        if not self.may_change_rate:
            return self.rate
        return self.rate * min(max((QUIET_LEVEL / level) ** 0.5, 1), MOST_BOOST)

    def step_sizes(self, epoch: int, pace: Pace, baseline: Biases) -> StepSizes:
        """The rate falls in a line to 0. The decays have no upper bound yet."""
        rate = self.first_rate(pace.level) * (1 - (epoch - 1) / pace.epochs)
        bias_rate = rate * self.loss.bias_rate if self.biases else 0.0
        penalties = self.penalties(pace.level)

        def decay(side: Side) -> Decay:
            per_rating = rate * penalties.of(side)
            bias = bias_rate * BIAS_SHRINKAGE * baseline.shrinkage(side) * self.units.curvature
            return Decay(per_rating, per_rating * penalties.prior, bias)

        # Without signs or biases, all rows point one way, and their updates add up.
        are_aligned = self.carries_mean or self.rule.non_negative
        stiffness = self.loss.curvature * (HIGHEST_LEVEL if are_aligned else 1)
        user_decay, item_decay = map(decay, SIDES)
        return StepSizes(
            rate, bias_rate, user_decay, item_decay, self.units.intercept, 0, stiffness
        )


def settle(options: FPSGDOptions, job: Job, has_features: bool) -> Settings:
    """Collective."""
    loss = _choose_loss(options.loss, job)
    # Only a non-negative product is sure to be positive.
    biases = options.biases and not loss.needs_positive_scores
    units = loss.units(job.data, biases)
    penalty, prior = loss.penalty, loss.prior * units.dispersion
    if loss.carries_mean(biases):  # it shrinks the mean, which may dwarf the noise
        penalty *= noise_share(job, units)
    epochs = EPOCHS_AT_A_MILLION * (1e6 / job.data.count) ** 0.25
    if prior and not has_features:
        penalty, prior, epochs = BARE_PENALTY * penalty, BARE_PRIOR * prior, BARE_EPOCHS * epochs
    epochs = min(max(round(epochs), loss.epoch_limits[0]), loss.epoch_limits[1])
    given = [
        options.regularization if own is None else own
        for own in (options.user_regularization, options.item_regularization)
    ]
    user, item = (penalty if value is None else value for value in given)
    # The level moves whatever is left to gpucf: the penalties, or else the prior.
    frees_prior = None not in given and options.prior is None and prior * (user + item) > 0
    if frees_prior:
        prior *= 2 * penalty / (user + item)
    is_steered = not loss.target.is_ranking  # drawn negatives give no held-out loss to go by
    # A run that is cut short has less time to overfit, and needs a light penalty to learn at all.
    level = min((options.epochs or epochs) / epochs, 1) ** 0.25 if is_steered else 1.0
    return Settings(
        loss=loss,
        rule=update_rule(options, loss),
        biases=biases,
        units=units,
        rate=options.learning_rate or loss.rate / units.dispersion,
        may_change_rate=options.learning_rate is None,
        base=Penalties(user, item, prior if options.prior is None else options.prior),
        is_free=(given[0] is None, given[1] is None, frees_prior),
        usual_epochs=epochs,
        first=Pace(level, options.epochs or epochs),
        may_end_early=not options.epochs and job.validation is None,
        is_steered=is_steered,
    )


def noise_share(job: Job, units: Units) -> float:
    """The noise in the kernel's units, up to 1. It is less only beside a large mean."""
    return min(floored_noise(job.data) / units.scale, 1)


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
