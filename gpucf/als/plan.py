"""An ALS run: settle the width, find the penalty while training, then learn every click."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from gpucf.als.confidence import Confidence
from gpucf.als.kernels import AlsKernels, ClickMatrix, Solver, padded_width
from gpucf.als.options import ALSOptions
from gpucf.als.parameters import ALSParameters, Vectors, prior_shares
from gpucf.als.search import DEPTH, FOR_CHEAP_SWEEPS, FOR_COSTLY_SWEEPS, PenaltySearch
from gpucf.als.trainer import AlsTrainer, make_kernels
from gpucf.als.trend_search import search_trend
from gpucf.als.weights import SideRule, items_in_effect
from gpucf.als.width import Budget, Size, choose_width
from gpucf.errors import OptionError
from gpucf.evaluation.evaluator import Lister
from gpucf.threads import run_slices
from gpucf.trained.parameters import CONFIDENCES
from gpucf.trained.profile import SIDES
from gpucf.trained.trend import Trend
from gpucf.training.driver import Outcome, Phase, State
from gpucf.training.job import Fitted, Job
from gpucf.training.user_slice import user_slice

log = logging.getLogger("gpucf")
HELD_OUT = 128  # added to the code of a click in the slice
MOST_GUESSED = 0.02  # a little more can take every factor but popularity's to 0
MOST_SWEEPS, BLIND_SWEEPS, WARM_SWEEPS = 30, 8, 3
MOST_GROWTH = 1.5  # of the clicks, since the penalty was searched
UNLEARNING_SWEEPS = 2
SAMPLE = 2000  # users whose lists steer
CHEAP_WORK = 1e10  # of a sweep
VANISHED, IDLE = 1e-6, 1e-3  # a factor's term of the Gram matrix; and that over the first one's


class Plan:
    def __init__(
        self, options: ALSOptions, job: Job, names: tuple[str, str], budget: Budget
    ) -> None:
        """Collective. `names` are those of the trial and of the final run."""
        self._options, self._job, (self._trial_name, self._name) = options, job, names
        self._confidence = confidence = Confidence.of(job)
        values = job.data.ratings.matrix.values
        self._codes = codes = np.empty(len(values), np.uint8)

        def encode(run: slice) -> int:
            codes[run] = confidence.codes(values[run])
            return int(np.count_nonzero(codes[run]))

        own_clicks = sum(run_slices(encode, len(codes), job.threads))
        own_users = int(np.count_nonzero(job.data.user_counts))
        self._clicks, users = job.total(own_clicks, own_users)
        job.require_clicks(self._clicks)
        self._old = self._worth_continuing(job.warm_start and job.warm_start.chooser)
        items = int(np.count_nonzero(job.data.item_counts))
        inherited = self._old.items.factors.shape[1] if self._old else None
        # Memory may have chosen otherwise, then and there.
        for run in filter(None, map(job.driver.resumed_run, names)):
            inherited = (run.current or run.kept).shared["vectors"].shape[1]
        size = Size(int(users), items, int(self._clicks))
        self._factors = choose_width(job, options.factors, inherited, size, budget)
        self._schedule = (
            FOR_CHEAP_SWEEPS if size.work(self._factors) < CHEAP_WORK else FOR_COSTLY_SWEEPS
        )
        self._usual_unclicked = 3 * math.sqrt(users * items / self._clicks)
        usual = self._old.unclicked_weight if self._old else self._usual_unclicked
        self._unclicked = options.unclicked_weight or usual

    def _worth_continuing(self, old: object) -> ALSParameters | None:
        """A width and a penalty suit only about as many clicks as they were chosen for."""
        if not isinstance(old, ALSParameters):
            return None
        is_given = self._options.epochs or self._options.regularization is not None
        resumed = self._job.driver.resumed_run(self._name)  # perhaps of an earlier release
        is_under_way = resumed and resumed.epochs[-1].limit == WARM_SWEEPS
        is_in_range = 1 / MOST_GROWTH < old.searched_clicks / self._clicks < MOST_GROWTH
        if is_given or is_under_way or is_in_range:
            return old
        log.info("ALS's penalty was not chosen for this many clicks, so it starts afresh.")
        return None

    def fit(self) -> Fitted:
        parameters, sweeps = self._train()
        with self._job.driver.stopwatch.section("evaluate"):
            return Fitted(replace(parameters, trend=self._trend(parameters)), sweeps)

    def _train(self) -> tuple[ALSParameters, int]:
        job, epochs, penalty = self._job, self._options.epochs, self._options.regularization
        if penalty is None and self._old:
            penalty = self._old.regularization
        fixed = self._guessed_penalty() if penalty is None else penalty

        search = PenaltySearch(fixed, self._schedule, job.driver.history)
        penalties = search.penalty if penalty is None else lambda epoch: fixed
        if job.validation is not None:
            outcome = self._run(self._name, job, penalties, epochs or MOST_SWEEPS)
        elif epochs or self._old or not (aside := user_slice(job, self._codes > 0, SAMPLE)):
            sweeps = epochs or (WARM_SWEEPS if self._old else BLIND_SWEEPS)
            outcome = self._run(self._name, job, lambda epoch: fixed, sweeps)
        else:
            self._codes[aside.places] += HELD_OUT
            steered = replace(job, validation=aside.ratings)
            trial = self._run(self._trial_name, steered, penalties, MOST_SWEEPS)
            best = search.settled(trial.kept) if penalty is None else penalty
            sweeps = self._schedule.last_sweeps
            outcome = self._run(self._name, job, lambda epoch: best, sweeps, trial.state)
            return self._parameters(outcome), trial.kept.number + sweeps
        return self._parameters(outcome), outcome.kept.number

    def _trend(self, parameters: ALSParameters) -> Trend | None:
        job, half_life = self._job, self._options.half_life
        if half_life == "none" or job.cache is not None:  # `tune` judges on a random slice
            return None
        if not job.data.recency:
            if half_life:
                log.warning(
                    "half_life (--half-life) has no effect: the data has no times that differ."
                )
            return None
        vars(self).pop("_device", None)  # to free it
        self._codes %= HELD_OUT

        def unlearn(is_latest: np.ndarray) -> Callable[[np.ndarray], Lister]:
            self._codes[is_latest] = 0
            table, penalty = np.tile(CONFIDENCES, 2), parameters.regularization
            trainer = AlsTrainer(
                job, *self._device, table, self._factors, self._unclicked, lambda _: penalty
            )
            trainer.restore(_start_from(*map(parameters.vectors, SIDES)).map(job.backend.to_device))
            for sweep in range(UNLEARNING_SWEEPS):
                trainer.run_epoch(1 + sweep)
            return trainer.lister

        return search_trend(job, self._codes > 0, cast(float | None, half_life), unlearn)

    def _guessed_penalty(self) -> float:
        """Less for more clicks, for clicks on more items, and if unclicked cells weigh more."""
        guess = 12 / self._clicks**0.4 / items_in_effect(self._job.data.item_counts) ** 0.35
        gain = ((1 + self._usual_unclicked) / (1 + self._unclicked)) ** 0.7
        return float(min(guess * gain, MOST_GUESSED))

    @cached_property
    def _device(self) -> tuple[AlsKernels, tuple[Solver, Solver]]:
        """Made once for all runs, and not at all if a checkpoint has their results."""
        width, matrix = padded_width(self._factors), self._job.data.ratings.matrix
        kernels = make_kernels(self._job.backend, width)
        clicks = ClickMatrix(matrix.offsets, matrix.columns, self._codes)
        return kernels, kernels.solvers(clicks, matrix.item_count, width)

    def _run(
        self,
        name: str,
        job: Job,
        penalty: Callable[[int], float],
        limit: int,
        start: State | None = None,
    ) -> Outcome:
        """The slice is learnt by a run that has a `start`."""

        def prepare() -> Phase:
            of_slice = CONFIDENCES if start else np.zeros_like(CONFIDENCES)
            table = np.concatenate([CONFIDENCES, of_slice])
            trainer = AlsTrainer(job, *self._device, table, self._factors, self._unclicked, penalty)
            if start or self._old:
                trainer.restore((start or self._inherited()).map(job.backend.to_device))
                trainer.users_are_stale = not start
            if not start:  # new rows that have only each other would never leave 0
                trainer.start_at_random(self._new_items())
            for arrays in start or ():
                arrays.clear()  # to free them
            phase = job.ranking_phase(trainer, trainer.lister, SAMPLE, DEPTH, popularity=True)
            if self._options.regularization is None and not self._old:
                phase = phase._replace(must_go_on=PenaltySearch.is_far_off)
            return phase._replace(
                patience=self._schedule.patience, least_gain=self._schedule.least_gain
            )

        return job.driver.run(name, prepare, limit)

    @cached_property
    def _old_rows(self) -> list[np.ndarray]:
        return self._job.warm_start_rows()

    def _new_items(self) -> np.ndarray:
        if not self._old:
            return np.arange(len(self._job.data.item_counts))
        rows = self._old_rows[1]
        return np.flatnonzero((rows < 0) | (self._old.items.masses[rows] == 0))

    def _inherited(self) -> State:
        """With zeros for new rows."""
        assert self._old
        sides = []
        for side, rows in zip(SIDES, self._old_rows, strict=True):
            vectors = self._old.rows(side).factors[rows]
            vectors[rows < 0] = 0
            sides.append(vectors)
        return _start_from(*sides)

    def _parameters(self, outcome: Outcome) -> ALSParameters:
        shared, penalty = outcome.state.shared, outcome.kept.train["penalty"]
        if self._options.regularization is not None:
            _check_not_crushed(shared["item_gram"], penalty)
        for arrays in outcome.state:
            arrays["vectors"] /= arrays["scales"][:, None]
        users, items = (
            Vectors(arrays["vectors"], arrays["masses"], arrays["clicks"])
            for arrays in outcome.state
        )
        sums = self._job.total(float((users.masses > 0).sum()), *users.factors.sum(0, np.float64))
        mean_user = np.array(sums[1:], np.float32) / np.float32(sums[0])

        def add_prior(run: slice) -> None:
            users.factors[run] += prior_shares(users.clicks[run]) * mean_user

        run_slices(add_prior, len(users.masses), self._job.threads)
        user_rule, item_rule = (SideRule(*rule) for rule in shared["rules"].tolist())
        searched = self._old.searched_clicks if self._old else 0.0
        was_steered = any(epoch.validation for epoch in self._job.driver.history)
        if self._options.regularization is not None:
            searched = 0.0
        elif was_steered and not self._old:
            searched = self._clicks
        return ALSParameters(
            searched_clicks=searched,
            users=users,
            items=items,
            span=self._job.data.span,
            confidence=self._confidence,
            regularization=penalty,
            unclicked_weight=self._unclicked,
            user_rule=user_rule,
            item_rule=item_rule,
            mean_user=mean_user,
            user_gram=shared["user_gram"].astype(np.float32),
            item_gram=shared["item_gram"].astype(np.float32),
        )


def _start_from(*sides: np.ndarray) -> State:
    return State(*({"vectors": one, "scales": np.ones(len(one), np.float32)} for one in sides))


def _check_not_crushed(gram: np.ndarray, penalty: float) -> None:
    """The first factor is popularity, and the last to go."""
    cure = "Try 0.01, or leave it out."
    if gram[0] < VANISHED:
        raise OptionError(
            f"regularization (--regularization) {penalty:g} takes every factor to 0. {cure}"
        )
    if len(gram) > 1 and gram[1] < IDLE * gram[0]:
        log.warning("At a penalty of %g, everyone gets much the same list. %s", penalty, cure)
