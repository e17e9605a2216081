"""An FPSGD run: settle the options, find out when to stop, then train on every rating."""

import logging
import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from gpucf.algorithms import fpsgd_warm_start
from gpucf.algorithms.driver import Epoch, Outcome, Phase, Scores, State, diverged
from gpucf.algorithms.fpsgd_ranking import RankingJudge
from gpucf.algorithms.fpsgd_settings import Settings, settle
from gpucf.algorithms.fpsgd_trainer import FactorTrainer
from gpucf.algorithms.fpsgd_units import model_intercept, to_model_units
from gpucf.algorithms.job import Fitted, Job
from gpucf.algorithms.metrics import badness
from gpucf.errors import DivergenceError
from gpucf.options import FPSGDOptions

log = logging.getLogger("gpucf")
MOST_EPOCHS = 80  # by then the rate has all but decayed
CHEAP_RATINGS = 500_000  # below this, trying lighter settings costs next to nothing
LEAST_GAIN = 0.005  # relative; a lighter setting must win by more than the noise


def fit_fpsgd(options: FPSGDOptions, job: Job) -> Fitted:
    ladder, epochs = settle(options, job), options.epochs
    settings = ladder[0]
    if job.previous:
        settings, epochs = fpsgd_warm_start.resumed(settings, job.previous, epochs)
        ladder = [settings]
    metrics = settings.objective.metrics
    test = None if job.test is None or settings.ranking else job.error_judge(job.test, metrics)

    def prepare(run: Job, settings: Settings) -> Phase:
        trainer = FactorTrainer(run, settings)
        if run.previous and epochs:
            fpsgd_warm_start.inherit(trainer, run, run.previous, epochs)
        shown = partial(test, trainer.predict) if test and run is job else None
        return Phase(trainer, _validation(run, trainer), shown)

    def train(settings: Settings, limit: int) -> Outcome:
        return job.driver.run(
            f"train {settings.name}".strip(), partial(prepare, job, settings), limit
        )

    def choose_by_trials() -> tuple[Settings, Outcome]:
        trial_job = cache(job.trial)  # made once, and not at all if a checkpoint has the results

        def trial(settings: Settings) -> Outcome:
            name = f"trial {settings.name}".strip()
            return job.driver.run(name, lambda: prepare(trial_job(), settings), MOST_EPOCHS, True)

        return _climb(ladder, trial, job)

    if job.validation is not None:
        settings, outcome = _climb(ladder, partial(train, limit=epochs or MOST_EPOCHS), job)
    else:
        if not epochs and job.can_spare_a_slice:
            settings, outcome = choose_by_trials()
            # A ranking metric is too noisy to justify a short run.
            epochs = max(outcome.kept.number, settings.warm_up * settings.ranking)
        epochs = epochs or 2 * settings.warm_up
        outcome = train(settings if job.previous else settings.lasting(epochs), epochs)

    kept, state = outcome
    _check_finite(state, job, kept.number)
    scores, baseline = kept.test, test.baseline if test else {}
    if settings.ranking and job.test is not None:  # too slow to show after every epoch
        ranking = RankingJudge(job, job.test, settings)
        scores, baseline = ranking(state.map(job.backend.to_device)), ranking.baseline()
    to_model_units(state, settings, job.data)
    return Fitted(state, _details(settings, job, kept.number), kept.number, scores, baseline)


def _climb(
    ladder: list[Settings], run: Callable[[Settings], Outcome], job: Job
) -> tuple[Settings, Outcome]:
    """Try lighter settings for as long as the validation score gains by them."""
    best, outcome = ladder[0], run(ladder[0])
    for settings in ladder[1:]:
        kept = outcome.kept
        first = next(e for e in job.driver.history if (e.phase, e.number) == (kept.phase, 1))
        held_back = kept.number >= MOST_EPOCHS // 2 or not _clearly_better(kept, first)
        if job.data.count > CHEAP_RATINGS and not held_back:
            break
        try:
            rival = run(settings)
        except DivergenceError:
            log.info("The %s settings diverged, and are not used.", settings.name)
            break
        if not _clearly_better(rival.kept, kept):
            break
        best, outcome = settings, rival
    return best, outcome


def _clearly_better(epoch: Epoch, other: Epoch) -> bool:
    ours, theirs = (badness(*next(iter(e.validation.items()))) for e in (epoch, other))
    return ours < theirs - LEAST_GAIN * abs(theirs)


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
