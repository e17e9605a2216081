"""An FPSGD run: settle the options, find out when to stop, then train on every rating."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gpucf.algorithms import fpsgd_warm_start
from gpucf.algorithms.driver import Phase, Scores, State, diverged
from gpucf.algorithms.fpsgd_ranking import RankingJudge
from gpucf.algorithms.fpsgd_settings import Settings, settle
from gpucf.algorithms.fpsgd_trainer import FactorTrainer
from gpucf.algorithms.fpsgd_units import model_intercept, to_model_units
from gpucf.algorithms.job import Fitted, Job
from gpucf.options import FPSGDOptions

MOST_EPOCHS = 80  # by then the rate has all but decayed


def fit_fpsgd(options: FPSGDOptions, job: Job) -> Fitted:
    settings, epochs = settle(options, job), options.epochs
    if job.previous:
        settings, epochs = fpsgd_warm_start.resumed(settings, job.previous, epochs)
    metrics = settings.objective.metrics
    test = None if job.test is None or settings.ranking else job.error_judge(job.test, metrics)

    def prepare(run: Job) -> Phase:
        trainer = FactorTrainer(run, settings)
        if run.previous and epochs:
            fpsgd_warm_start.inherit(trainer, run, run.previous, epochs)
        shown = partial(test, trainer.predict) if test and run is job else None
        return Phase(trainer, _validation(run, trainer), shown)

    if epochs or job.validation is not None:
        limit = epochs or MOST_EPOCHS
    elif job.can_spare_a_slice:
        limit = job.driver.run("trial", lambda: prepare(job.trial()), MOST_EPOCHS, True).kept.number
    else:
        limit = 2 * settings.warm_up
    kept, state = job.driver.run("train", lambda: prepare(job), limit)
    _check_finite(state, job, kept.number)
    scores, baseline = kept.test, test.baseline if test else {}
    if settings.ranking and job.test is not None:  # too slow to show after every epoch
        ranking = RankingJudge(job, job.test, settings)
        scores, baseline = ranking(state.map(job.backend.to_device)), ranking.baseline()
    to_model_units(state, settings, job.data)
    return Fitted(state, _details(settings, job, kept.number), kept.number, scores, baseline)


def _validation(job: Job, trainer: FactorTrainer) -> Callable[[], Scores] | None:
    if job.validation is None:
        return None
    if trainer.settings.ranking:
        ranking = RankingJudge(job, job.validation, trainer.settings, sample=True)
        return lambda: ranking(trainer.state())
    errors = job.error_judge(job.validation, trainer.settings.objective.metrics)
    return partial(errors, trainer.predict)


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
