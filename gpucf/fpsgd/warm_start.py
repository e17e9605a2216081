"""Starts FPSGD from an earlier model, by running the end of that model's schedule again.

The old factors first move back toward a cold start, by about what those epochs will learn.
Without that, each night would add epochs to the last, and the model would slowly overfit.
"""

import logging
import math
from dataclasses import replace

import numpy as np

from gpucf.errors import DataError, OptionError
from gpucf.fpsgd.parameters import Factors, FPSGDParameters
from gpucf.fpsgd.settings import Settings
from gpucf.fpsgd.trainer import FactorTrainer
from gpucf.trained.profile import SIDES
from gpucf.training.job import Job

log = logging.getLogger("gpucf")
RERUN_SHARE = 0.65  # of the earlier schedule's epochs
GROWTH = 200  # of the factors over a whole schedule, roughly
HALF_LEARNING = 2  # ratings times the sum of the rates; a row with this much forgets half as much


def old_parameters(job: Job) -> FPSGDParameters:
    assert job.warm_start and isinstance(job.warm_start.parameters, FPSGDParameters)
    return job.warm_start.parameters


def resume_schedule(settings: Settings, job: Job, epochs: int | None) -> tuple[Settings, int]:
    """The settings of a warm start, and its number of epochs."""
    old = old_parameters(job)
    factors = old.items.factors.shape[1]
    was, now = (old.loss.name, old.biases), (settings.rule.loss, settings.biases)
    if was != now or factors > settings.rule.factors:
        raise OptionError(
            f"The model to start from has loss {was[0]}, biases {was[1]} and {factors} factors, "
            f"but this run has loss {now[0]}, biases {now[1]} and {settings.rule.factors} factors. "
            "Use the same loss and biases and no fewer factors, or drop warm_start (--warm-start)."
        )
    end = old.schedule_end
    epochs = epochs or round(RERUN_SHARE * end)
    skipped = max(end - epochs, 0)
    return replace(settings.lasting(end), skipped_epochs=skipped, warm_up=epochs), epochs


def inherit(trainer: FactorTrainer, epochs: int) -> None:
    """Overwrite the cold start of every row that the old model knows by raw id."""
    settings, scale = trainer.settings, trainer.settings.units.scale
    job = trainer.job
    assert job.warm_start
    old, rows = old_parameters(job), job.warm_start_rows()
    _report_overlap(job, *rows)
    rates = [settings.rate_in(1 + epoch) for epoch in range(-settings.skipped_epochs, epochs)]
    to_come = sum(rates[-epochs:])
    state = trainer.state().map(job.backend.to_host)
    for side, arrays, old_rows in zip(SIDES, state, rows, strict=True):
        new, count = Factors.from_named(side, arrays), job.data.counts(side)
        known = np.flatnonzero(old_rows >= 0)
        factors, biases = old.rows(side).factors[old_rows[known]], old.rows(side).biases
        # A row with few ratings will learn little in the epochs to come, so it forgets little.
        learning = count[known, None] * to_come * settings.loss.curvature
        forgotten = to_come / sum(rates) * learning / (learning + HALF_LEARNING)
        keep = (GROWTH**-forgotten).astype(np.float32)
        factors *= keep / np.float32(math.sqrt(scale))
        new.factors[known] *= 1 - keep
        new.factors[known, : factors.shape[1]] += factors
        if side == "item":
            biases = biases + (old.intercept - settings.units.model_intercept)
            biases -= settings.loss.popularity(job.warm_start.item_counts, settings.biases)
        new.biases[known] = biases[old_rows[known]] / scale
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
