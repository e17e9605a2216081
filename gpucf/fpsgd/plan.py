"""FPSGD's one run, from the options to the parameters."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gpucf.errors import DivergenceError
from gpucf.evaluation.evaluator import Evaluator
from gpucf.fpsgd.options import FPSGDOptions
from gpucf.fpsgd.parameters import Factors, FPSGDParameters
from gpucf.fpsgd.prior_map import PriorMap
from gpucf.fpsgd.priors import Choices
from gpucf.fpsgd.settings import Pace, Settings, loss_for, settle
from gpucf.fpsgd.trainer import FactorTrainer
from gpucf.fpsgd.warm_start import inherit, warm_settings
from gpucf.trained.profile import SIDES
from gpucf.training.driver import Outcome, Phase, diverged
from gpucf.training.job import Fitted, Job

log = logging.getLogger("gpucf")
MOST_HALVINGS = 6


def fit_fpsgd(options: FPSGDOptions, job: Job, plan_choices: Callable[[Job], Choices]) -> Fitted:
    """Collective. The choice model trains first, since the rows' priors are made from it."""
    are_clicks = job.data.liking.kind == "clicks"
    is_ranking = loss_for(options.loss, are_clicks).target.is_ranking
    if is_ranking:
        if not are_clicks:
            log.info("%s", job.data.liking)
        job = job.of_clicks()
    settings = settle(options, job, has_features=options.choices or bool(job.features))
    if job.warm_start:
        settings = warm_settings(settings, job, options.epochs)
    test = None if job.test is None else job.evaluator(job.test, settings.loss.target)

    shared = {} if job.cache is None else job.cache  # by the attempts of `tune`
    if "choices" not in shared:
        shared["choices"] = None if is_ranking else plan_choices(job)
    choices = shared["choices"]

    name, halvings = "train", 0
    while True:
        try:
            prepare = partial(_prepare, job, settings, choices, test)
            outcome = job.driver.run(name, prepare, settings.first.epochs)
            break
        except DivergenceError:
            if not settings.may_change_rate or halvings == MOST_HALVINGS:
                raise
        halvings += 1
        settings, name = replace(settings, rate=settings.rate / 2), f"train {halvings + 1}"
        log.info("That diverged. Starting again at a rate of %g.", settings.rate)

    _check_finite(outcome, job)
    return Fitted(_parameters(outcome, settings, job), outcome.kept.number, choices)


def _prepare(job: Job, settings: Settings, choices: Choices, test: Evaluator | None) -> Phase:
    trainer, target = FactorTrainer(job, settings, choices), settings.loss.target
    if job.warm_start:
        inherit(trainer)
    if target.is_ranking:
        return job.ranking_phase(trainer, trainer.lister)
    return job.error_phase(trainer, trainer.predict, target, test)


def _check_finite(outcome: Outcome, job: Job) -> None:
    """The loss of an epoch does not see that epoch's last updates."""
    flat = (array.reshape(-1) for part in outcome.state for array in part.values())
    if not math.isfinite(job.total(sum(np.einsum("i,i->", array, array) for array in flat))[0]):
        raise diverged(outcome.kept.number)


def _parameters(outcome: Outcome, settings: Settings, job: Job) -> FPSGDParameters:
    """From the kernel's units to the ratings'. Rows with no ratings lose their random start."""
    units, data, shared = settings.units, job.data, outcome.state.shared
    level = Pace.of(shared["pace"]).level
    penalties = settings.penalties(level)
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
        learning_rate=settings.first_rate(level),
        user_regularization=penalties.user,
        item_regularization=penalties.item,
        prior=penalties.prior,
        stiffness=float(shared["stiffness"][0]) if "stiffness" in shared else 1.0,
        prior_maps=PriorMap.of_both(shared),
    )
