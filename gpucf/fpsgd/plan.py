"""An FPSGD run: settle the options, find out when to stop, then train on every rating."""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpucf.errors import DivergenceError
from gpucf.evaluation.evaluator import Evaluator
from gpucf.evaluation.metrics import badness
from gpucf.fpsgd.options import FPSGDOptions
from gpucf.fpsgd.parameters import Factors, FPSGDParameters
from gpucf.fpsgd.settings import Settings, loss_for, settle
from gpucf.fpsgd.trainer import FactorTrainer
from gpucf.fpsgd.warm_start import inherit, old_parameters, resume_schedule
from gpucf.lazy import cached_property
from gpucf.trained.model import Epoch
from gpucf.trained.profile import SIDES
from gpucf.training.driver import Outcome, Phase, diverged
from gpucf.training.job import Fitted, Job

log = logging.getLogger("gpucf")
MOST_EPOCHS = 80  # by then the rate has all but decayed
CHEAP_RATINGS = 500_000  # below this, trying lighter settings costs next to nothing
LEAST_GAIN = 0.005  # relative; a lighter setting must win by more than the noise
MOST_HALVINGS = 6


def fit_fpsgd(options: FPSGDOptions, job: Job) -> Fitted:
    are_clicks = job.data.liking.kind == "clicks"
    if loss_for(options.loss, are_clicks).target.is_ranking:
        if not are_clicks:
            log.info("%s", job.data.liking)
        job = job.of_clicks()
    inherited = old_parameters(job).preset if job.warm_start else None
    presets, epochs = settle(options, job, inherited), options.epochs
    settings, loss = presets[0], presets[0].loss
    if job.warm_start:
        settings, epochs = resume_schedule(settings, job, epochs)
        presets = [settings]
    test = None if job.test is None else job.evaluator(job.test, loss.target)
    final = Runs("train", job, test, may_slow=options.learning_rate is None)

    if job.validation is not None:
        settings, outcome = final.best_of(presets, epochs or MOST_EPOCHS)
    else:
        if not epochs and job.can_spare_a_slice(loss.target):
            trials = Runs("trial", job, None, final.may_slow)
            settings, outcome = trials.best_of(presets, MOST_EPOCHS)
            del trials  # and with it the slice, which is a second copy of the ratings
            epochs = max(outcome.kept.number, loss.least_epochs)
        epochs = epochs or 2 * settings.warm_up
        settings, outcome = final.run(
            settings if job.warm_start else settings.lasting(epochs), epochs
        )

    _check_finite(outcome, job)
    return Fitted(_parameters(outcome, settings, job), outcome.kept.number)


@dataclass
class Runs:
    """Runs the driver on all of the job's ratings or, if `name` is "trial", without a slice."""

    name: str
    job: Job
    test: Evaluator | None
    may_slow: bool  # the learning rate is gpucf's own choice

    @cached_property
    def _data_job(self) -> Job:
        """A slice is cut once, and not at all if a checkpoint has the results."""
        return self.job.trial() if self.name == "trial" else self.job

    def best_of(self, presets: list[Settings], limit: int) -> tuple[Settings, Outcome]:
        """Try lighter presets for as long as the validation score gains by them."""
        best, outcome = self.run(presets[0], limit)
        for preset in presets[1:]:
            kept = outcome.kept
            first = next(
                e for e in self.job.driver.history if (e.phase, e.number) == (kept.phase, 1)
            )
            held_back = kept.number >= MOST_EPOCHS // 2 or not _clearly_better(kept, first)
            if self.job.data.count > CHEAP_RATINGS and not held_back:
                break
            try:
                settings, rival = self.run(preset, limit)
            except DivergenceError:
                log.info("The %s settings diverged, and are not used.", preset.preset)
                break
            if not _clearly_better(rival.kept, kept):
                break
            best, outcome = settings, rival
        return best, outcome

    def run(self, settings: Settings, limit: int) -> tuple[Settings, Outcome]:
        """Halve the rate for as long as the run diverges. Each attempt gets a name of its own."""
        title = name = f"{self.name} {settings.preset}".strip()
        attempt = 1
        while True:
            prepare = partial(self._prepare, settings, limit)
            try:
                return settings, self.job.driver.run(title, prepare, limit, self.name == "trial")
            except DivergenceError:
                if not self.may_slow or attempt > MOST_HALVINGS:
                    raise
            attempt += 1
            settings, title = replace(settings, rate=settings.rate / 2), f"{name} {attempt}"
            log.info("That diverged. Starting again at a rate of %g.", settings.rate)

    def _prepare(self, settings: Settings, limit: int) -> Phase:
        job, target = self._data_job, settings.loss.target
        trainer = FactorTrainer(job, settings)
        if job.warm_start:
            inherit(trainer, limit)
        if target.is_ranking:
            return job.ranking_phase(trainer, trainer.lister)
        return job.error_phase(trainer, trainer.predict, target, self.test)


def _clearly_better(epoch: Epoch, other: Epoch) -> bool:
    ours, theirs = (badness(*next(iter(e.validation.items()))) for e in (epoch, other))
    return ours < theirs - LEAST_GAIN * abs(theirs)


def _check_finite(outcome: Outcome, job: Job) -> None:
    """The loss of an epoch does not see that epoch's last updates."""
    flat = (array.reshape(-1) for part in outcome.state for array in part.values())
    if not math.isfinite(job.total(sum(np.einsum("i,i->", array, array) for array in flat))[0]):
        raise diverged(outcome.kept.number)


def _parameters(outcome: Outcome, settings: Settings, job: Job) -> FPSGDParameters:
    """From the kernel's units to the ratings'. Rows with no ratings lose their random start."""
    units, data = settings.units, job.data
    users, items = map(Factors.from_named, SIDES, outcome.state)
    for rows, counts in (users, data.user_counts), (items, data.item_counts):
        rows.factors[...] *= math.sqrt(units.scale)
        rows.factors[counts == 0] = 0
        rows.biases[...] *= units.scale
    items.biases[...] += settings.loss.popularity(data.item_counts, settings.biases)
    if settings.loss.target.is_ranking and settings.biases:  # last, if nobody has liked them
        items.biases[data.item_counts == 0] = items.biases[data.item_counts > 0].min()
    return FPSGDParameters(
        users=users,
        items=items,
        span=data.span,
        loss=settings.loss,
        biases=settings.biases,
        non_negative=settings.rule.non_negative,
        intercept=units.model_intercept,
        shift=units.shift,
        scale=units.scale,
        learning_rate=settings.rate,
        user_regularization=settings.user_penalty,
        item_regularization=settings.item_penalty,
        prior=settings.prior,
        preset=settings.preset,
        schedule_end=old_parameters(job).schedule_end if job.warm_start else outcome.kept.number,
    )
