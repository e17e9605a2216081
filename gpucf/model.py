"""The public interface that every algorithm's model shares."""

import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

from gpucf.algorithms import model_class
from gpucf.data.ratings import Ratings
from gpucf.device.picking import pick_threads
from gpucf.errors import OptionError
from gpucf.evaluation.cross_validation import cross_validate
from gpucf.evaluation.publishing import check_comparable
from gpucf.evaluation.report import page
from gpucf.evaluation.scores import evaluate
from gpucf.io.access import Access
from gpucf.io.locations import PathLike, is_same
from gpucf.io.outputs import check_writable
from gpucf.options.reading import ReadOptions
from gpucf.options.serving import (
    DEFAULT_LENGTH,
    EvaluationOptions,
    ResamplingOptions,
)
from gpucf.options.splitting import HoldOutOptions, Moment, check_one_test
from gpucf.queries import Queries
from gpucf.serving.describing import updated_with
from gpucf.serving.removing import without_users
from gpucf.trained.model import Epoch, TrainedModel
from gpucf.trained.model_file import is_libmf, read_model, write_model
from gpucf.trained.origin import Origin
from gpucf.trained.parameters import Parameters
from gpucf.trained.profile import SIDES, Side
from gpucf.training.fitting import fit
from gpucf.training.holding_out import held_out
from gpucf.training.inputs import Inputs, gather_inputs
from gpucf.training.job import Algorithm
from gpucf.training.placement import pick_communicator
from gpucf.training.session import Session, open_session

log = logging.getLogger("gpucf")
# Apart from the models, so that a copy, a pickle or a forked process never has a lock that is held.
_writers: "WeakKeyDictionary[Model[Any], threading.RLock]" = WeakKeyDictionary()
os.register_at_fork(after_in_child=_writers.clear)


@dataclass(kw_only=True, eq=False)
class Model[Learnt: Parameters[Any]](Algorithm, Queries):
    """Options go to the constructor, and everything else goes by raw id."""

    def fit(
        self,
        ratings: Any,
        *,
        validation: Any = None,
        test: Any = None,
        test_size: float | None = None,
        split: str | None = None,
        test_from: Moment | None = None,
        warm_start: "Model[Any] | PathLike | None" = None,
        replaces: PathLike | None = None,
        item_features: Any = None,
        user_features: Any = None,
        on_epoch: Callable[[Epoch], None] = lambda epoch: None,
        read_options: ReadOptions | None = None,
    ) -> Self:
        """Train, and return this model. If it fails, the model is as it was.

        Ratings are `Ratings`, a data frame, or files as for `read_ratings`. `validation` decides
        when to stop. `test`, or a part of `ratings`, is only scored: see `summary`. `test_size`,
        `split` and `test_from` choose that part, as in `Ratings.split`.
        `warm_start` is an earlier model, or its file, to start from. `replaces` is the file that
        `publish` will replace, with no test ratings: some that are new to it are learnt last, so
        that both can be judged on them. Features are a frame or a file with a row for each id.
        Under MPI every rank calls this, and `save`, with the same ratings or with parts that share
        no pair.
        """
        tables = _tables(user_features, item_features)
        hold_out = HoldOutOptions(test_size=test_size, split=split, test_from=test_from)
        with open_session(self, self.self_checks) as session:
            check_one_test(test, hold_out, replaces)
            with session.stopwatch.section("read"):
                if replaces is not None:
                    check_comparable(replaces)
                previous = None if warm_start is None else self._warm_start(warm_start)
                old = previous if _is_same_file(warm_start, replaces) else replaces
            inputs = gather_inputs(session, ratings, validation, test, read_options, tables)
            inputs, share = held_out(session, inputs, hold_out, self.seed), hold_out.random_share
            settled = self.settled(session, inputs, previous)
            trained, origin = fit(settled, session, inputs, share, previous, old, on_epoch)
        if warm_start is not None:  # what is made from a private model stays private
            access = (
                warm_start._origin.access
                if isinstance(warm_start, Model)
                else Access.of(warm_start)
            )
            origin = replace(origin, access=access)
        with self._writing():
            self._trained, self._origin, self._served = trained, origin, None
        return self

    def _warm_start(self, given: Any) -> TrainedModel:
        if isinstance(given, str | os.PathLike):
            given = self.read_file(given)
        model = given.trained if isinstance(given, Model) else given
        found = model.parameters.algorithm if isinstance(model, TrainedModel) else repr(given)
        if found not in self.warm_starts:
            raise OptionError(
                f"warm_start (--warm-start) must be a model of {' or '.join(self.warm_starts)}, "
                f"not {found}. Leave it out, or choose its algorithm."
            )
        return model

    @property
    def warm_starts(self) -> list[str]:
        """The algorithms whose models this one can start from."""
        return [self.algorithm]

    def settled(
        self, session: Session, inputs: Inputs, warm_start: TrainedModel | None
    ) -> Algorithm:
        """Collective. What trains, once the ratings are known."""
        return self

    @property
    def parameters(self) -> Learnt:
        return cast(Learnt, self.trained.parameters)

    @property
    def trained_algorithm(self) -> str:
        return self._own_part().parameters.algorithm

    @property
    def history(self) -> list[Epoch]:
        return self._own_part().history

    @property
    def summary(self) -> dict[str, Any]:
        """Sizes, device, seconds and held-out scores of the run that trained this model."""
        return self._own_part().summary

    @property
    def rank(self) -> int:
        """This process's number among those that train the model. Rank 0 writes its file."""
        return pick_communicator(self).rank

    def update(
        self,
        ratings: Ratings | None = None,
        *,
        item_features: Any = None,
        user_features: Any = None,
        encoding: str = "utf-8",
    ) -> Self:
        """Fold in new users, items and ratings, and return this model. Trained items do not move.

        Features, in the columns that `fit` had, bring ids that have no ratings yet.
        Threads take turns, and other calls see the model as it was until this one has succeeded.
        """
        with self._writing():
            tables, threads = _tables(user_features, item_features), pick_threads(self)
            self._become(updated_with(self.trained, ratings, tables, encoding, threads))
        return self

    def remove_users(self, users: Any) -> Self:
        """Drop all rows of these users, and return this model. Other users' lists do not change."""
        with self._writing():
            self._become(without_users(self.trained, users, pick_threads(self)))
        return self

    def _become(self, changed: TrainedModel) -> None:
        served = self._served
        self._trained, self._origin = changed, replace(self._origin, is_updated=True)
        self._served = served and served.moved_to(changed)

    def evaluate(
        self, ratings: Ratings, *, n: int = DEFAULT_LENGTH, relevant: float | None = None
    ) -> dict[str, Any]:
        """Errors and ranking metrics, beside the baselines'. A hit is rated `relevant` or more."""
        return evaluate(self._snapshot(), ratings, EvaluationOptions(n=n, relevant=relevant))

    def cross_validate(
        self,
        ratings: Ratings,
        *,
        folds: int | None = None,
        split: str | None = None,
        test_size: float | None = None,
        test_from: Moment | None = None,
        n: int = DEFAULT_LENGTH,
        relevant: float | None = None,
    ) -> dict[str, Any]:
        """Train copies of this model on parts of `ratings`, and `evaluate` them on the rest.

        Give `folds`, or else `split`, `test_size` or `test_from`, as in `Ratings.split`.
        """
        options = ResamplingOptions(
            folds=folds, split=split, test_size=test_size, test_from=test_from
        )
        EvaluationOptions(n=n, relevant=relevant)
        if self._trained and self._trained.newcomers:
            log.warning("The model had tables of features. Its copies are trained without them.")

        def score(train: Ratings, test: Ratings) -> dict[str, Any]:
            fresh = replace(self, checkpoint=None)  # one file cannot hold several runs' progress
            return fresh.fit(train).evaluate(test, n=n, relevant=relevant)

        return cross_validate(score, ratings, options, self.seed, self.threads)

    def report(
        self, ratings: Ratings | None = None, *, output: PathLike | None = None, title: str = ""
    ) -> str:
        """One self-contained HTML page about the model, and its scores on held-out `ratings`."""
        return page(self._snapshot(), ratings, output, title)

    def check_output(self, path: PathLike, *, for_publish: bool = False) -> None:
        """Raise now, before training, what `save` or `publish` would raise about `path`."""
        team = pick_communicator(self)
        with team.together("check_output"):
            if team.rank == 0:
                check_writable(path)
                if for_publish:
                    check_comparable(path)

    def save(self, path: PathLike, *, seen: bool = True) -> None:
        """Write the model file. `seen=False` leaves out which items each user has rated.

        An updated model refuses to overwrite a file that has been replaced since it came from it.
        """
        with self._writing():
            model = self._own_part() if seen else self._own_part().without_seen()
            self._origin = write_model(path, model, self._origin)

    @staticmethod
    def read_file(path: PathLike, seen: bool = True) -> TrainedModel:
        if is_libmf(path):
            return model_class("fpsgd").read_libmf(path)
        return read_model(path, seen)

    @classmethod
    def from_trained(
        cls, trained: TrainedModel, origin: Origin, device: str, threads: int | None
    ) -> Self:
        model = cls(**trained.options, device=device, threads=threads)
        model._trained, model._origin = trained, origin
        return model

    def _writing(self) -> threading.RLock:
        return _writers.setdefault(self, threading.RLock())


def _is_same_file(one: Any, other: Any) -> bool:
    are_paths = all(isinstance(path, str | os.PathLike) for path in (one, other))
    return are_paths and is_same(one, other)


def _tables(*sources: Any) -> dict[Side, Any]:
    return {side: one for side, one in zip(SIDES, sources, strict=True) if one is not None}
