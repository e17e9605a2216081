"""An FPSGD run: settle the options, find out when to stop, then train on every rating."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gpucf.algorithms import fpsgd_warm_start
from gpucf.algorithms.driver import Phase, Scores, State, diverged
from gpucf.algorithms.fpsgd_settings import Settings, settle
from gpucf.algorithms.fpsgd_trainer import FactorTrainer
from gpucf.algorithms.fpsgd_units import model_intercept, to_model_units
from gpucf.algorithms.job import Fitted, Job
from gpucf.data.ratings import Ratings
from gpucf.options import FPSGDOptions

MOST_EPOCHS = 80  # by then the rate has all but decayed
Judge = Callable[[FactorTrainer], Scores]


def fit_fpsgd(options: FPSGDOptions, job: Job) -> Fitted:
    settings, epochs = settle(options, job), options.epochs
    if job.previous:
        settings, epochs = fpsgd_warm_start.resumed(settings, job.previous, epochs)
    test, baseline = (None, {}) if job.test is None else _judge(job, job.test, settings)

    def prepare(run: Job) -> Phase:
        trainer = FactorTrainer(run, settings)
        if run.previous and epochs:
            fpsgd_warm_start.inherit(trainer, run, run.previous, epochs)
        validation = None if run.validation is None else _judge(run, run.validation, settings)[0]
        judges = validation, test if run is job else None
        return Phase(trainer, *(judge and partial(judge, trainer) for judge in judges))

    if epochs or job.validation is not None:
        limit = epochs or MOST_EPOCHS
    elif job.can_spare_a_slice:
        limit = job.driver.run("trial", lambda: prepare(job.trial()), MOST_EPOCHS, True).kept.number
    else:
        limit = 2 * settings.warm_up
    kept, state = job.driver.run("train", lambda: prepare(job), limit)
    _check_finite(state, job, kept.number)
    to_model_units(state, settings, job.data)
    return Fitted(state, _details(settings, job, kept.number), kept.number, kept.test, baseline)


def _judge(job: Job, ratings: Ratings, settings: Settings) -> tuple[Judge, Scores]:
    """How to score a trainer on `ratings`, and the baseline's score on them."""
    if settings.ranking:
        return (lambda trainer: {"loss": 0.0}), {"loss": 0}
    errors = job.error_judge(ratings, settings.objective.metrics)
    return lambda trainer: errors(trainer.predict), errors.baseline


def _check_finite(state: State, job: Job, epoch: int) -> None:
    """The loss of an epoch does not see that epoch's last updates."""
    flat = (array.reshape(-1) for part in state for array in part.values())
    if not math.isfinite(job.total(sum(np.einsum("i,i->", array, array) for array in flat))[0]):
        raise diverged(epoch)


def _details(settings: Settings, job: Job, epochs: int) -> dict[str, object]:
    return {
        "loss": settings.rule.loss,
        "biases": settings.biases,
        "non_negative": settings.rule.non_negative,
        "intercept": model_intercept(settings),
        "shift": settings.units.shift,
        "scale": settings.units.scale,
        "learning_rate": settings.rate,
        "user_regularization": settings.user_penalty,
        "item_regularization": settings.item_penalty,
        "schedule_end": job.previous.details["schedule_end"] if job.previous else epochs,
    }
