"""An FPSGD run: settle the options, find out when to stop, then train on every rating."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from gpucf.algorithms.driver import Outcome, Phase, Scores, State, diverged
from gpucf.algorithms.fpsgd import warm_start
from gpucf.algorithms.fpsgd.ranking import RankingJudge
from gpucf.algorithms.fpsgd.retries import MOST_EPOCHS, Result, climb, steadily
from gpucf.algorithms.fpsgd.settings import Settings, settle
from gpucf.algorithms.fpsgd.trainer import FactorTrainer
from gpucf.algorithms.fpsgd.units import model_intercept, to_model_units
from gpucf.algorithms.job import Fitted, Job, can_spare_a_slice
from gpucf.options.training import FPSGDOptions


def fit_fpsgd(options: FPSGDOptions, job: Job) -> Fitted:
    ladder, epochs = settle(options, job), options.epochs
    settings = ladder[0]
    if job.previous:
        settings, epochs = warm_start.resumed(settings, job.previous, epochs)
        ladder = [settings]
    metrics = settings.objective.metrics
    # Both come before training, so that test data that cannot be scored costs no work.
    test, ranking = None, None
    if job.test is not None and settings.ranking:
        ranking = RankingJudge(job, job.test, settings)
    elif job.test is not None:
        test = job.error_judge(job.test, metrics)

    def prepare(make_job: Callable[[], Job], settings: Settings) -> Phase:
        run = make_job()
        trainer = FactorTrainer(run, settings)
        if run.previous and epochs:
            warm_start.inherit(trainer, run, run.previous, epochs)
        shown = partial(test, trainer.predict) if test and run is job else None
        return Phase(trainer, _validation(run, trainer), shown)

    def run(name: str, make_job: Callable[[], Job], limit: int, settings: Settings) -> Result:
        def attempt(title: str, settings: Settings) -> Outcome:
            phase = partial(prepare, make_job, settings)
            return job.driver.run(title, phase, limit, trial=name == "trial")

        return steadily(attempt, name, settings, may_slow=options.learning_rate is None)

    train = partial(run, "train", lambda: job)
    if job.validation is not None:
        settings, outcome = climb(ladder, partial(train, epochs or MOST_EPOCHS), job)
    else:
        if not epochs and _can_judge_a_slice(job, settings):
            # The slice is cut once, and not at all if a checkpoint has the results.
            trial = partial(run, "trial", cache(job.trial), MOST_EPOCHS)
            settings, outcome = climb(ladder, trial, job)
            del trial  # and with it the slice, which is a second copy of the ratings
            # A ranking metric is too noisy to justify a short run.
            epochs = max(outcome.kept.number, settings.warm_up * settings.ranking)
        epochs = epochs or 2 * settings.warm_up
        settings, outcome = train(epochs, settings if job.previous else settings.lasting(epochs))

    kept, state = outcome
    _check_finite(state, job, kept.number)
    scores, baseline = kept.test, test.baseline if test else {}
    if ranking:  # too slow to show after every epoch
        scores, baseline = ranking(state.map(job.backend.to_device)), ranking.baseline()
    to_model_units(state, settings, job.data)
    return Fitted(state, _details(settings, job, kept.number), kept.number, scores, baseline)


def _can_judge_a_slice(job: Job, settings: Settings) -> bool:
    """A ranking is judged on users who have clicks on both sides, so first clicks do not count."""
    first_clicks = job.total(int(np.count_nonzero(job.data.user_counts)))[0] * settings.ranking
    return can_spare_a_slice(job.data.count - first_clicks)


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
        "prior": settings.prior,
        "rung": settings.name,
        "schedule_end": job.previous.details["schedule_end"] if job.previous else epochs,
    }
