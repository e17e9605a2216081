"""Searches a model's options with Optuna, on data that is loaded and blocked once."""

import itertools
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from gpucf.errors import DivergenceError, OptionError, SetupError
from gpucf.evaluation.metrics import Scores, badness
from gpucf.options.declare import declared
from gpucf.options.training import SearchRange, TrainingOptions, TuneOptions
from gpucf.trained.model import Epoch
from gpucf.trained.parameters import Parameters

log = logging.getLogger("gpucf")
UNPRUNED_TRIALS = 4
UNPRUNED_EPOCHS, UNPRUNED_RANKING_EPOCHS = 10, 30  # a slow start says little about the end
# Trains with some options changed, and gives the validation scores and the parameters.
Attempt = Callable[[dict[str, Any], Callable[[Epoch], None]], tuple[Scores, Parameters[Any]]]


class Tuned(NamedTuple):
    options: dict[str, Any]  # for the model's constructor
    metric: str
    score: float  # on the validation data, which chose it: expect a little worse on new data
    default_score: float
    trials: list[dict[str, Any]]  # each one's options and score; None if pruned or diverged
    algorithm: str


def search_options(
    options: TrainingOptions, fixed: Collection[str], attempt: Attempt, limits: TuneOptions
) -> Tuned:
    """Search what `options` leave at their defaults, but for those that `fixed` names."""
    optuna, defaults = import_optuna(), {one.name: one.default for one in declared(options)}
    given = {
        name: value
        for name, value in options.options.items()
        if value != defaults[name] or name in fixed
    }
    with _quiet(optuna):
        search = _Search(optuna, options, attempt, given)
        search.study.optimize(search.attempt, limits.trials - 1, limits.timeout)
    best = search.study.best_trial
    trials = [{**t.params, search.metric: t.user_attrs.get("score")} for t in search.study.trials]
    # If the first trial wins, fix nothing: training then adapts its own choices to later data.
    found = best.params if best.number else {}
    return Tuned(
        options=given | found,
        metric=search.metric,
        score=best.user_attrs["score"],
        default_score=trials[0][search.metric],
        trials=trials,
        algorithm=options.algorithm,
    )


class _Search:
    """The first trial is the model as given, so the result is never worse than that."""

    def __init__(
        self, optuna: Any, options: TrainingOptions, attempt: Attempt, given: dict[str, Any]
    ) -> None:
        self._optuna, self._attempt = optuna, attempt
        scores, parameters = attempt({}, lambda epoch: None)
        self.metric, score = next(iter(scores.items()))
        fixed = set(given).union(*(options.also_sets.get(name, ()) for name in given))
        settled, ranges = options.options | parameters.chosen_options(), options.search_ranges
        centres = {name: settled[name] for name in ranges if name not in fixed and settled[name]}
        if not ranges:
            raise OptionError(f"{options.algorithm} has no options for tune to search.")
        if not centres:
            raise OptionError("Every option that tune searches is given. Leave some out.")
        self._space = {name: self._around(centre, ranges[name]) for name, centre in centres.items()}
        patience = UNPRUNED_RANKING_EPOCHS if parameters.target.is_ranking else UNPRUNED_EPOCHS
        self.study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=options.seed % 2**32, n_startup_trials=8),
            pruner=optuna.pruners.MedianPruner(
                n_startup_trials=UNPRUNED_TRIALS, n_warmup_steps=patience
            ),
        )
        first = optuna.trial.create_trial(
            value=badness(self.metric, score),
            params=centres,
            distributions=self._space,
            user_attrs={"score": score},
        )
        self.study.add_trial(first)
        log.info("trial   1: %s %.4f with the options as given", self.metric, score)

    def _around(self, centre: float, searched: SearchRange) -> Any:
        lowest, highest = searched.limits
        low, high = max(centre * searched.least, lowest), min(centre * searched.most, highest)
        if lowest > 0:  # the option is a whole number
            return self._optuna.distributions.IntDistribution(int(low), int(high), log=True)
        return self._optuna.distributions.FloatDistribution(low, high, log=True)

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
            score = self._attempt(options, watch)[0][self.metric]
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
