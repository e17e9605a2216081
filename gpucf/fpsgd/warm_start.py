"""Starts FPSGD from an earlier model, for a shorter run.

The old factors first move back toward a cold start, by about what the run will learn. They keep
their directions, which a cold start spends its first epochs finding, and little else. So the nights
do not add up to overfitting, and the slice, which the old model has learnt, can steer again.
"""

import logging
import math
from dataclasses import replace

import numpy as np

from gpucf.errors import DataError, OptionError
from gpucf.fpsgd.parameters import Factors, FPSGDParameters
from gpucf.fpsgd.settings import TYPICAL_RATINGS, Pace, Settings
from gpucf.fpsgd.steering import LEVELS
from gpucf.fpsgd.trainer import FactorTrainer
from gpucf.trained.profile import SIDES
from gpucf.training.job import Job

log = logging.getLogger("gpucf")
WARM_SHARE = 0.7  # of a cold start's epochs
GROWTH = 20  # of the factors over a cold start, roughly
HALF_LEARNING = 20  # ratings times the sum of the rates; a row with this much forgets half as much


def old_parameters(job: Job) -> FPSGDParameters:
    assert job.warm_start and isinstance(job.warm_start.parameters, FPSGDParameters)
    return job.warm_start.parameters


def warm_settings(settings: Settings, job: Job, epochs: int | None) -> Settings:
    old = old_parameters(job)
    factors = old.items.factors.shape[1]
    was, now = (old.loss.name, old.biases), (settings.rule.loss, settings.biases)
    if was != now or factors > settings.rule.factors:
        raise OptionError(
            f"The model to start from has loss {was[0]}, biases {was[1]} and {factors} factors, "
            f"but this run has loss {now[0]}, biases {now[1]} and {settings.rule.factors} factors. "
            "Use the same loss and biases and no fewer factors, or drop warm_start (--warm-start)."
        )
    _report_overlap(job, *job.warm_start_rows())
    usual, level = settings.usual_epochs, settings.first.level
    epochs = epochs or math.ceil(WARM_SHARE * usual)
    if settings.steers_level:
        then = old.user_regularization * (old.prior + TYPICAL_RATINGS)
        base = settings.base.user * (settings.base.prior + TYPICAL_RATINGS)
        level = min(max(then / base, LEVELS[0]), LEVELS[1]) if base else level
    settings = replace(settings, first=Pace(level, epochs))
    if 2 * epochs >= usual:
        return settings
    # So short a run would neither forget the slice nor recover from a high rate.
    gentler = settings.rate * 2 * epochs / usual if settings.may_change_rate else settings.rate
    return replace(settings, is_steered=False, rate=gentler)


def inherit(trainer: FactorTrainer) -> None:
    """Overwrite the cold start of every row that the old model knows by raw id."""
    job, settings, scale = trainer.job, trainer.settings, trainer.settings.units.scale
    assert job.warm_start
    old, rows = old_parameters(job), job.warm_start_rows()
    level, epochs = settings.first.level, settings.first.epochs
    to_come = settings.first_rate(level) * (epochs + 1) / 2  # the sum of the rates
    share = min(epochs / settings.usual_epochs, 1)
    state = trainer.state().map(job.backend.to_host)
    for side, arrays, old_rows in zip(SIDES, state, rows, strict=True):
        new, count = Factors.from_named(side, arrays), job.data.counts(side)
        known = np.flatnonzero(old_rows >= 0)
        factors, biases = old.rows(side).factors[old_rows[known]], old.rows(side).biases
        # A row with few ratings will learn little in the epochs to come, so it forgets little.
        learning = count[known, None] * to_come * settings.loss.curvature
        forgotten = share * learning / (learning + HALF_LEARNING)
        keep = (GROWTH**-forgotten).astype(np.float32)
        factors *= keep / np.float32(math.sqrt(scale))
        new.factors[known] *= 1 - keep
        new.factors[known, : factors.shape[1]] += factors
        if side == "item":
            biases = biases + (old.intercept - settings.units.model_intercept)
            biases -= settings.loss.popularity(job.warm_start.item_counts, settings.biases)
        new.biases[known] += keep[:, 0] * (biases[old_rows[known]] / scale - new.biases[known])
    trainer.restore(state.map(job.backend.to_device))


def _report_overlap(job: Job, user_rows: np.ndarray, item_rows: np.ndarray) -> None:
    data = job.data
    user_share = job.total(data.user_counts[user_rows >= 0].sum())[0] / data.count
    item_share = data.item_counts[item_rows >= 0].sum() / data.count
    shares = f"the users of {user_share:.0%} of the ratings and the items of {item_share:.0%}"
    if max(user_share, item_share) < 0.5:
        raise DataError(
            f"The model to start from knows only {shares}, too few for a short run. "
            "Check the columns, or drop warm_start (--warm-start)."
        )
    log.info("Starting from a model that knows %s.", shares)
