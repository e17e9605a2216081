"""Searches a model's options with Optuna, on data that is loaded and blocked once."""

import dataclasses
import itertools
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from gpucf.algorithms.driver import Driver, Epoch
from gpucf.algorithms.job import Fitted, Job
from gpucf.algorithms.metrics import badness
from gpucf.data.ratings import Ratings
from gpucf.errors import DataError, DivergenceError, OptionError, SetupError
from gpucf.models.base import Model
from gpucf.models.training.fitting import open_job
from gpucf.options.declare import declared
from gpucf.options.training import TuneOptions

log = logging.getLogger("gpucf")
UNPRUNED_TRIALS = 4
UNPRUNED_EPOCHS = {"bpr": 30, None: 10}  # a slow start says little about the end


class Range(NamedTuple):
    """Gains on the value that training with the given options settles on."""

    least: float
    most: float
    limits: tuple[float, float] = (0, float("inf"))


SEARCHED = {
    "learning_rate": Range(1 / 4, 4),
    "user_regularization": Range(1 / 10, 5),
    "item_regularization": Range(1 / 10, 5),
    "prior": Range(1 / 20, 5),
    "user_clusters": Range(1 / 8, 4, (1, 256)),
    "item_clusters": Range(1 / 8, 4, (1, 256)),
}


class Tuned(NamedTuple):
    options: dict[str, Any]  # for the model's constructor
    metric: str
    score: float  # on the validation data, which chose it: expect a little worse on new data
    default_score: float
    trials: list[dict[str, Any]]  # each one's options and score; None if pruned or diverged


def tune(
    model: Model,
    ratings: Ratings,
    *,
    validation: Ratings | None = None,
    fixed: Collection[str] = (),
    **options: Any,
) -> Tuned:
    """Search the options that `model` leaves at their defaults. It is not changed or trained.

    Without `validation`, a slice of `ratings` is set aside. `fixed` names options to keep
    though they are at their defaults. `options` are `trials` and `timeout`.
    """
    limits, optuna = TuneOptions(**options), import_optuna()
    defaults = {field.name: field.default for field in declared(model)}
    given = {
        name: value
        for name, value in model.options.items()
        if value != defaults[name] or name in fixed
    }
    with open_job(model, ratings, validation) as whole, _quiet(optuna):
        if whole.comm.size > 1:
            raise OptionError("tune runs in one process. Start it without mpiexec or srun.")
        if validation is None and not whole.can_spare_a_slice:
            raise DataError(f"{len(ratings):,} ratings are too few to tune on.")
        job = whole.trial() if validation is None else whole
        search = _Search(optuna, model, dataclasses.replace(job, cache={}), given)
        search.study.optimize(search.attempt, limits.trials - 1, limits.timeout)
    best = search.study.best_trial
    trials = [{**t.params, search.metric: t.user_attrs.get("score")} for t in search.study.trials]
    scores = best.user_attrs["score"], search.study.trials[0].user_attrs["score"]
    return Tuned(given | best.params, search.metric, *scores, trials)


class _Search:
    """The first trial is the model as given, so the result is never worse than that."""

    def __init__(self, optuna: Any, model: Model, job: Job, given: dict[str, Any]) -> None:
        self._optuna, self._model, self._job = optuna, model, job
        fitted = self._fit({}, lambda epoch: None)
        self.metric, score = next(iter(fitted.test.items()))
        fixed = set(given)
        if "regularization" in given:
            fixed |= {"user_regularization", "item_regularization"}
        settled = model.options | fitted.details
        centres = {
            name: settled[name] for name in SEARCHED if name not in fixed and settled.get(name)
        }
        if not centres:
            raise OptionError("Every option that tune searches is given. Leave some out.")
        self._space = {
            name: self._around(centre, SEARCHED[name]) for name, centre in centres.items()
        }
        patience = UNPRUNED_EPOCHS.get(settled.get("loss"), UNPRUNED_EPOCHS[None])
        self.study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=model.seed % 2**32, n_startup_trials=8),
            pruner=optuna.pruners.MedianPruner(UNPRUNED_TRIALS, patience),
        )
        first = {"params": centres, "distributions": self._space, "user_attrs": {"score": score}}
        self.study.add_trial(optuna.trial.create_trial(value=badness(self.metric, score), **first))
        log.info("trial   1: %s %.4f with the options as given", self.metric, score)

    def _around(self, centre: float, gains: Range) -> Any:
        low, high = (
            max(centre * gains.least, gains.limits[0]),
            min(centre * gains.most, gains.limits[1]),
        )
        if gains.limits[0]:
            return self._optuna.distributions.IntDistribution(int(low), int(high), log=True)
        return self._optuna.distributions.FloatDistribution(low, high, log=True)

    def _fit(self, options: dict[str, Any], on_epoch: Any) -> Fitted:
        job, model = self._job, dataclasses.replace(self._model, **options)
        driver = Driver(job.backend, job.driver.stopwatch, on_epoch)
        # As its test data too, so that the final model is scored, also if it averages several runs.
        return model._fit(dataclasses.replace(job, driver=driver, test=job.validation))

    def attempt(self, trial: Any) -> float:
        options = {}
        for name, space in self._space.items():
            is_whole = isinstance(space.low, int)
            suggest = trial.suggest_int if is_whole else trial.suggest_float
            options[name] = suggest(name, space.low, space.high, log=True)
        steps = itertools.count(1)

        def watch(epoch: Epoch) -> None:
            if self.metric in epoch.validation:
                trial.report(badness(self.metric, epoch.validation[self.metric]), next(steps))
                if trial.should_prune():
                    raise self._optuna.TrialPruned

        shown = ", ".join(f"{name} {value:.3g}" for name, value in options.items())
        try:
            score = self._fit(options, watch).test[self.metric]
        except (self._optuna.TrialPruned, DivergenceError, OptionError) as error:
            log.info("trial %3d: dropped with %s", trial.number + 1, shown)
            raise self._optuna.TrialPruned from error
        log.info("trial %3d: %s %.4f with %s", trial.number + 1, self.metric, score, shown)
        trial.set_user_attr("score", score)
        return badness(self.metric, score)


def import_optuna() -> Any:
    try:
        import optuna
    except ImportError as error:
        raise SetupError("tune needs Optuna. Run pip install optuna.") from error
    return optuna


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
