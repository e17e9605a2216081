"""An FPSGD run: settle the options, find out when to stop, then train on every rating."""

import logging
import math
from functools import partial

import numpy as np

from gpucf.algorithms.driver import Phase, Scores, State, diverged
from gpucf.algorithms.fpsgd_trainer import FactorTrainer, Settings
from gpucf.algorithms.job import Fitted, Job
from gpucf.algorithms.objectives import OBJECTIVES, check_values, units_of
from gpucf.backends.fpsgd_protocol import UpdateRule
from gpucf.options import FPSGDOptions

log = logging.getLogger("gpucf")
MOST_EPOCHS = 80  # by then the rate has all but decayed
UNGUIDED_EPOCHS = 30  # for data too small to spare a slice


def _first_given(*values: float | None) -> float:
    return next(value for value in values if value is not None)


def _settle(options: FPSGDOptions, job: Job) -> Settings:
    loss = options.loss
    if loss == "auto":
        loss = "bpr" if job.data.span.low == job.data.span.high else "squared"
        if loss == "bpr":
            log.info(
                "The data has clicks, not ratings, so it is trained with the bpr ranking loss."
            )
    check_values(loss, job)
    objective = OBJECTIVES[loss]
    # The KL divergence needs positive scores, which only a non-negative product is sure to have.
    biases, non_negative = options.biases and loss != "kl", options.non_negative or loss == "kl"
    return Settings(
        UpdateRule(options.factors, loss, options.l1, non_negative, options.schedule),
        biases,
        _first_given(options.learning_rate, objective.rate),
        _first_given(options.user_regularization, options.regularization, objective.penalty),
        _first_given(options.item_regularization, options.regularization, objective.penalty),
        units_of(loss, job.data, biases),
    )


def fit_fpsgd(options: FPSGDOptions, job: Job) -> Fitted:
    settings = _settle(options, job)
    metrics = OBJECTIVES[settings.rule.loss].metrics
    test = None if job.test is None else job.error_judge(job.test, metrics)

    def prepare(run: Job) -> Phase:
        trainer = FactorTrainer(run, settings)
        validation = None if run.validation is None else run.error_judge(run.validation, metrics)
        return Phase(
            trainer,
            validation and partial(validation, trainer.predict),
            partial(test, trainer.predict) if test and run is job else None,
        )

    if options.epochs or job.validation is not None:
        limit = options.epochs or MOST_EPOCHS
    elif job.can_spare_a_slice:
        limit = job.driver.run("trial", lambda: prepare(job.trial()), MOST_EPOCHS, True).kept.number
    else:
        limit = UNGUIDED_EPOCHS
    kept, state = job.driver.run("train", lambda: prepare(job), limit)
    _to_rating_units(state, settings, job, kept.number)
    units = settings.units
    details = {
        "loss": settings.rule.loss,
        "biases": settings.biases,
        "non_negative": settings.rule.non_negative,
        "intercept": units.shift + units.scale * units.intercept,
        "scale": units.scale,
        "learning_rate": settings.rate,
        "user_regularization": settings.user_penalty,
        "item_regularization": settings.item_penalty,
    }
    baseline: Scores = test.baseline if test else {}
    return Fitted(state, details, kept.number, kept.test, baseline)


def _to_rating_units(state: State, settings: Settings, job: Job, epoch: int) -> None:
    counts = job.data.user_counts, job.data.item_counts
    total = 0.0
    for name, arrays, count in zip(("user", "item"), state, counts, strict=True):
        factors, biases = arrays[f"{name}_factors"], arrays[f"{name}_biases"]
        factors *= math.sqrt(settings.units.scale)
        factors[count == 0] = 0
        biases *= settings.units.scale
        total += float(np.einsum("ij,ij->", factors, factors)) + float(biases.sum())
    # The loss of an epoch does not see that epoch's last updates.
    if not math.isfinite(job.total(total)[0]):
        raise diverged(epoch)
