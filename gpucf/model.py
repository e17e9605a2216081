"""The public interface that every algorithm's model shares."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from gpucf.algorithms import model_class
from gpucf.data.ratings import Ratings
from gpucf.device.picking import pick_threads
from gpucf.errors import GpucfError, OptionError
from gpucf.evaluation.cross_validation import cross_validate
from gpucf.evaluation.publishing import check_comparable
from gpucf.evaluation.report import page
from gpucf.evaluation.scores import evaluate
from gpucf.io.access import Access
from gpucf.io.outputs import PathLike, check_writable
from gpucf.options.declare import one_of
from gpucf.options.reading import ReadOptions
from gpucf.options.running import RunOptions
from gpucf.options.serving import (
    DEFAULT_LENGTH,
    DEFAULT_REASONS,
    LENGTH,
    REASONS,
    EvaluationOptions,
    ResamplingOptions,
)
from gpucf.options.training import HoldOutOptions, check_one_test
from gpucf.serving.describing import updated_with
from gpucf.serving.explaining import Explainer
from gpucf.serving.predicting import predict
from gpucf.serving.snapshot import Snapshot
from gpucf.serving.streams import Titles, stream_recommendations, stream_similar
from gpucf.trained.model import Epoch, TrainedModel
from gpucf.trained.model_file import is_libmf, read_model, write_model
from gpucf.trained.origin import Origin
from gpucf.trained.parameters import Parameters
from gpucf.trained.profile import SIDES, Side
from gpucf.training.fitting import fit
from gpucf.training.inputs import Inputs, gather_inputs
from gpucf.training.job import Algorithm
from gpucf.training.placement import pick_communicator
from gpucf.training.session import Session, open_session

Learnt = TypeVar("Learnt", bound=Parameters[Any])
# Apart from the models, so that a copy, a pickle or a forked process never has a lock that is held.
_writers: "WeakKeyDictionary[Model[Any], threading.RLock]" = WeakKeyDictionary()
os.register_at_fork(after_in_child=_writers.clear)
_SIDE = one_of(*SIDES)


@dataclass(kw_only=True, eq=False)
class Model(Algorithm, RunOptions, Generic[Learnt]):
    """Options go to the constructor, and everything else goes by raw id."""

    _trained: TrainedModel | None = field(default=None, init=False, repr=False)
    _origin: Origin = field(default_factory=Origin, init=False, repr=False)
    _served: Snapshot | None = field(default=None, init=False, repr=False)

    def fit(
        self,
        ratings: Any,
        *,
        validation: Any = None,
        test: Any = None,
        test_size: float | None = None,
        warm_start: "Model[Any] | PathLike | None" = None,
        replaces: PathLike | None = None,
        item_features: Any = None,
        user_features: Any = None,
        on_epoch: Callable[[Epoch], None] = lambda epoch: None,
        read_options: ReadOptions | None = None,
    ) -> Self:
        """Train, and return this model. If it fails, the model is as it was.

        Ratings are `Ratings`, a data frame, or files as for `read_ratings`. `validation` decides
        when to stop. `test`, or a random `test_size` of `ratings`, is only scored: see `summary`.
        `warm_start` is an earlier model, or its file, to start from. `replaces` is the file that
        `publish` will replace, with no test ratings: some that are new to it are learnt last, so
        that both can be judged on them. Features are a frame or a file with a row for each id.
        Under MPI every rank calls this, and `save`, with the same ratings or with parts that share
        no pair.
        """
        tables = _tables(user_features, item_features)
        test_size = HoldOutOptions(test_size=test_size).test_size
        with open_session(self, self.self_checks) as session:
            check_one_test(test, test_size, replaces)
            with session.stopwatch.section("read"):
                if replaces is not None:
                    check_comparable(replaces)
                previous = None if warm_start is None else self._warm_start(warm_start)
                old = previous if _is_same_file(warm_start, replaces) else replaces
            inputs = gather_inputs(session, ratings, validation, test, read_options, tables)
            settled = self.settled(session, inputs, previous)
            trained, origin = fit(settled, session, inputs, test_size, previous, old, on_epoch)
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
    def trained(self) -> TrainedModel:
        """All that the model has learnt, as a value that no later update changes."""
        if self._origin.is_partial:
            raise GpucfError(
                "The ranks trained on files, so only rank 0 holds the whole model. Call save on "
                "every rank, then gpucf.load the file."
            )
        return self._own_part()

    @property
    def parameters(self) -> Learnt:
        return cast(Learnt, self.trained.parameters)

    @property
    def trained_algorithm(self) -> str:
        return self._own_part().parameters.algorithm

    @property
    def user_ids(self) -> np.ndarray:
        return self.trained.users.raw

    @property
    def item_ids(self) -> np.ndarray:
        return self.trained.items.raw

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

    def predict(self, users: Any, items: Any) -> np.ndarray:
        """One prediction for each pair of raw ids. A single id pairs with all of the others.

        Where the user or the item is unknown, it is the mean plus the known side's bias.
        """
        snapshot = self._snapshot()
        return predict(snapshot.model, users, items, snapshot.threads)

    def recommend(
        self,
        users: Any = None,
        n: int = DEFAULT_LENGTH,
        *,
        allow: Any = None,
        deny: Any = None,
        include_seen: bool = False,
        by: str = "auto",
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `n` best unseen items and their scores, for one user, many, or `user_ids`.

        One user gets flat arrays. Many get a row each, filled up with None and NaN if too few
        items are left. An unknown user gets the items that suit users in general.
        The choice model ranks, if there is one; with `by="prediction"`, scores are predictions.
        """
        recommender = self._snapshot().recommender(by)
        return recommender.recommend(users, _length(n), allow, deny, include_seen)

    def recommend_from(
        self,
        items: Any,
        values: Any = None,
        n: int = DEFAULT_LENGTH,
        *,
        allow: Any = None,
        deny: Any = None,
        by: str = "auto",
    ) -> tuple[np.ndarray, np.ndarray]:
        """`recommend` for a stranger who gave `items` these ratings, or clicked on them.

        `items` may also map each item to its rating. With no items, the list is an unknown user's.
        """
        return self._snapshot().recommend_from(items, values, _length(n), allow, deny, by)

    def explain(
        self, user: Any, items: Any, n: int = DEFAULT_REASONS
    ) -> tuple[np.ndarray, np.ndarray]:
        """The user's `n` own items that add most to each item's score, and what they add.

        One item gets flat arrays. Many get a row each, filled up with None and NaN.
        """
        return Explainer(self._snapshot().recommender()).explain(user, items, REASONS.check("n", n))

    def similar_items(
        self, items: Any = None, n: int = DEFAULT_LENGTH, *, allow: Any = None, deny: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `n` nearest other items and their similarities, shaped as by `recommend`.

        A similarity is the cosine of two vectors, damped where either has few ratings.
        """
        return self._snapshot().neighbours("item").similar(items, _length(n), allow, deny)

    def similar_users(
        self, users: Any = None, n: int = DEFAULT_LENGTH, *, allow: Any = None, deny: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._snapshot().neighbours("user").similar(users, _length(n), allow, deny)

    def stream_recommendations(
        self,
        users: Any = None,
        n: int = DEFAULT_LENGTH,
        *,
        ratings: Ratings | None = None,
        allow: Any = None,
        deny: Any = None,
        include_seen: bool = False,
        by: str = "auto",
        titles: Titles = None,
        explain: bool = False,
    ) -> Iterator[Any]:
        """`recommend` in bounded memory: Arrow batches with the columns of the command.

        With `ratings`, the lists are for their users, as if they had been folded in.
        """
        snapshot = self._snapshot()
        source = (
            snapshot.recommender(by) if ratings is None else snapshot.recommender_after(ratings, by)
        )
        narrowing = _length(n), allow, deny, include_seen
        return stream_recommendations(source, users, *narrowing, titles, explain)

    def stream_similar(
        self,
        side: Side,
        ids: Any = None,
        n: int = DEFAULT_LENGTH,
        *,
        allow: Any = None,
        deny: Any = None,
        titles: Titles = None,
    ) -> Iterator[Any]:
        """`similar_items` or `similar_users`, as `side` is "item" or "user", in Arrow batches."""
        neighbours = self._snapshot().neighbours(_SIDE.check("side", side))
        return stream_similar(neighbours, ids, _length(n), allow, deny, titles)

    def read_ids(self, source: Any, side: Side, *, encoding: str = "utf-8") -> list[str]:
        """The ids of a file that has one on each line, or a column of them."""
        from gpucf.io.id_files import read_ids

        return read_ids(source, self.trained.ids(_SIDE.check("side", side)), side, encoding)

    def read_titles(
        self, source: Any, columns: Sequence[str] | None = None, *, encoding: str = "utf-8"
    ) -> dict[str, str]:
        """The title of each item that a file names. `columns` are those of the id and the title."""
        from gpucf.io.id_files import read_titles

        columns = columns.split(",") if isinstance(columns, str) else columns
        return read_titles(source, self.trained.items, columns, encoding)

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
            self._trained = updated_with(self.trained, ratings, tables, encoding, threads)
            self._origin, self._served = replace(self._origin, is_updated=True), None
        return self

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
        n: int = DEFAULT_LENGTH,
        relevant: float | None = None,
    ) -> dict[str, Any]:
        """Train copies of this model on parts of `ratings`, and `evaluate` them on the rest.

        Give `folds`, or else `split` and `test_size`.
        """
        options = ResamplingOptions(folds=folds, split=split, test_size=test_size)
        EvaluationOptions(n=n, relevant=relevant)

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

    def _own_part(self) -> TrainedModel:
        if self._trained is None:
            raise GpucfError("This model is not trained. Call fit first, or gpucf.load a file.")
        return self._trained

    def _snapshot(self) -> Snapshot:
        trained, served = self.trained, self._served
        if not served or served.model is not trained or served.given != (self.device, self.threads):
            served = self._served = Snapshot(trained, self.device, self.threads)
        return served

    def _writing(self) -> threading.RLock:
        return _writers.setdefault(self, threading.RLock())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_served": None}  # it may hold a GPU's memory


def _is_same_file(one: Any, other: Any) -> bool:
    are_paths = all(isinstance(path, str | os.PathLike) for path in (one, other))
    return are_paths and Path(one).resolve() == Path(other).resolve()


def _tables(*sources: Any) -> dict[Side, Any]:
    return {side: one for side, one in zip(SIDES, sources, strict=True) if one is not None}


def _length(n: Any) -> int:
    return n if type(n) is int and n > 0 else LENGTH.check("n", n)
