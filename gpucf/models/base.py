"""The public interface that both models share."""

import copy
import dataclasses
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np

from gpucf import runtime
from gpucf.algorithms.driver import Epoch
from gpucf.algorithms.job import Fitted, Job
from gpucf.data.ratings import Ratings
from gpucf.errors import GpucfError, OptionError
from gpucf.files import PathLike
from gpucf.models.hooks import Bilinear, FoldIn, Side
from gpucf.models.knowledge import Knowledge
from gpucf.models.model_file import Arrays
from gpucf.models.origin import Origin
from gpucf.models.serving import cross_validation, evaluation, predicting, report, updating
from gpucf.models.serving.id_arguments import given_ids, is_one_id
from gpucf.models.serving.recommending import Recommender
from gpucf.models.serving.similarity import Neighbours
from gpucf.models.training.fitting import run_fit
from gpucf.models.training.inputs import Inputs
from gpucf.models.training.joining import save_model
from gpucf.options.declare import declared
from gpucf.options.running import RunOptions
from gpucf.options.serving import DEFAULT_LENGTH, LENGTH, EvaluationOptions
from gpucf.options.training import TrainingOptions

# Apart from the models, so that a copy, a pickle or a forked process never has a lock that is held.
_writers: "WeakKeyDictionary[Model, threading.RLock]" = WeakKeyDictionary()
os.register_at_fork(after_in_child=_writers.clear)


@dataclasses.dataclass(kw_only=True, eq=False)
class Model(TrainingOptions, RunOptions, ABC):
    """Options go to the constructor, and everything else goes by raw id."""

    algorithm: ClassVar[str]
    _knowledge: Knowledge | None = dataclasses.field(default=None, init=False, repr=False)
    _origin: Origin = dataclasses.field(default_factory=Origin, init=False, repr=False)
    _latest_snapshot: Self | None = dataclasses.field(default=None, init=False, repr=False)
    _cache: dict[str, Any] | None = dataclasses.field(default=None, init=False, repr=False)

    @abstractmethod
    def _fit(self, job: Job) -> Fitted: ...

    @abstractmethod
    def _predict_rows(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        """float32 predictions for uint32 rows that all have training ratings."""

    @abstractmethod
    def _bilinear(self) -> Bilinear:
        """The model as a bilinear form. It must be made from `knowledge` and cache nothing."""

    @abstractmethod
    def _fold_in(self, batch: FoldIn) -> Arrays:
        """`batch.arrays` after the new ratings. `knowledge` has the other side; leave it be."""

    def _predict_unknown(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        """float32 predictions for pairs in which a row, or both, is -1."""
        return self.knowledge.baseline.predict(user_rows, item_rows, self.knowledge.span)

    def fit(
        self,
        ratings: Ratings | Inputs | None,
        *,
        validation: Ratings | None = None,
        test: Ratings | None = None,
        test_size: float | None = None,
        warm_start: "Model | None" = None,
        on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    ) -> Self:
        """Train, and return this model. If it fails, the model is as it was.

        `validation` decides when to stop. `test`, or a random `test_size` of `ratings`, is only
        scored: see `summary`. `warm_start` is an earlier model to start from, matched by raw id.
        Under MPI every rank calls this, and `save`, with the same ratings or with parts that
        share no pair.
        """
        if warm_start is not None and not isinstance(warm_start, type(self)):
            raise OptionError(
                f"warm_start (--warm-start) must be a model of {self.algorithm}, not "
                f"{getattr(warm_start, 'algorithm', repr(warm_start))}. Leave it out, or choose "
                "its algorithm. In Python, open a file with gpucf.load."
            )
        previous = None if warm_start is None else warm_start.knowledge
        fitted = run_fit(
            self._fit, self, self.seed, ratings, validation, test, test_size, on_epoch, previous
        )
        with self._writing():
            self._knowledge, self._origin = fitted
            self._latest_snapshot = None
        return self

    @property
    def knowledge(self) -> Knowledge:
        if self._knowledge is None:
            raise GpucfError("This model is not trained. Call fit first, or gpucf.load a file.")
        return self._knowledge

    @property
    def user_ids(self) -> np.ndarray:
        return self.knowledge.users.raw

    @property
    def item_ids(self) -> np.ndarray:
        return self.knowledge.items.raw

    @property
    def history(self) -> list[Epoch]:
        return self.knowledge.history

    @property
    def summary(self) -> dict[str, Any]:
        """Sizes, device, seconds and held-out scores of the run that trained this model."""
        return self.knowledge.summary

    @property
    def options(self) -> dict[str, Any]:
        """The options that shape the model, as its file keeps them."""
        where = {field.name for field in declared(RunOptions)}
        names = (field.name for field in declared(self))
        return {name: getattr(self, name) for name in names if name not in where}

    def predict(self, users: Any, items: Any) -> np.ndarray:
        """One prediction for each pair of raw ids. A single id pairs with all of the others.

        Where the user or the item is unknown, it is the mean plus the known side's bias.
        """
        return predicting.predict(self._snapshot(), users, items)

    def recommend(
        self,
        users: Any = None,
        n: int = DEFAULT_LENGTH,
        *,
        allow: Any = None,
        deny: Any = None,
        include_seen: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `n` best unseen items and their predictions, for one user, many, or `user_ids`.

        One user gets flat arrays. Many get a row each, filled up with None and NaN if too few
        items are left. An unknown user gets the items that suit users in general.
        """
        return self._recommender().recommend(users, _length(n), allow, deny, include_seen)

    def recommend_from(
        self,
        items: Any,
        values: Any = None,
        n: int = DEFAULT_LENGTH,
        *,
        allow: Any = None,
        deny: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`recommend` for a stranger who gave `items` these ratings, or clicked on them.

        `items` may also map each item to its rating. With no items, the list is an unknown user's.
        """
        if isinstance(items, Mapping) and values is None:
            items, values = list(items), list(items.values())
        elif is_one_id(items) and values is not None and np.ndim(values) == 0:
            values = [values]
        items = given_ids(items, "item id")
        if not len(items) and not (values is not None and np.size(values)):
            return self._recommender().general(_length(n), allow, deny)
        users = np.zeros(len(items), int)
        ratings = Ratings.from_arrays(users, items, values, missing="none", threads=1)
        return self._visited(ratings, anonymous=True).recommend(0, n, allow=allow, deny=deny)

    def similar_items(
        self, items: Any = None, n: int = DEFAULT_LENGTH, *, allow: Any = None, deny: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `n` nearest other items and their similarities, shaped as by `recommend`.

        A similarity is the cosine of two vectors, damped where either has few ratings.
        """
        return self._neighbours("item").similar(items, _length(n), allow, deny)

    def similar_users(
        self, users: Any = None, n: int = DEFAULT_LENGTH, *, allow: Any = None, deny: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._neighbours("user").similar(users, _length(n), allow, deny)

    def update(self, ratings: Ratings) -> Self:
        """Fold in new users, items and ratings, and return this model. Known items do not move.

        Threads take turns, and other calls see the model as it was until this one has succeeded.
        """
        with self._writing():
            self._knowledge = updating.updated(self._snapshot(), ratings)
            self._origin = dataclasses.replace(self._origin, is_updated=True)
            self._latest_snapshot = None
        return self

    def evaluate(self, ratings: Ratings, **options: Any) -> dict[str, Any]:
        """Errors and ranking metrics, beside the baselines'. `options` are `n` and `relevant`."""
        return evaluation.evaluate(self._snapshot(), ratings, EvaluationOptions(**options))

    def cross_validate(self, ratings: Ratings, **options: Any) -> dict[str, Any]:
        """Train copies of this model on parts of `ratings`, and `evaluate` them on the rest.

        `options` are `folds`, or else `split` and `test_size`; and those of `evaluate`.
        """
        return cross_validation.cross_validate(self, ratings, **options)

    def report(
        self, ratings: Ratings | None = None, *, output: PathLike | None = None, title: str = ""
    ) -> str:
        """One self-contained HTML page about the model, and its scores on held-out `ratings`."""
        return report.page(self._knowing(self.knowledge), ratings, output, title)

    def save(self, path: PathLike, *, seen: bool = True) -> None:
        """Write the model file. `seen=False` leaves out which items each user has rated.

        An updated model refuses to overwrite a file that has been replaced since it came from it.
        """
        with self._writing():
            knowledge, origin = self.knowledge, self._origin
            stamp = save_model(
                path,
                knowledge if seen else knowledge.without_seen(),
                {"algorithm": self.algorithm, "options": self.options},
                origin.access,
                origin.may_replace(path),
            )
            self._origin = origin.saved(path, stamp)
            origin.delete_checkpoint()

    @property
    def _threads(self) -> int:
        return runtime.pick_threads(self)

    def _writing(self) -> threading.RLock:
        return _writers.setdefault(self, threading.RLock())

    def _knowing(self, knowledge: Knowledge | None) -> Self:
        """A model with the same options and other knowledge."""
        model = copy.copy(self)
        model._knowledge = knowledge
        return model

    def _snapshot(self) -> Self:
        """A copy that no update changes. A call takes one, and so sees one whole model."""
        if self._cache is not None:
            return self
        knowledge, kept = self.knowledge, self._latest_snapshot
        settings = self.device, self.threads, self.seed
        if not kept or (kept._knowledge, kept.device, kept.threads, kept.seed) != (
            knowledge,
            *settings,
        ):
            kept = self._knowing(knowledge)
            kept._cache = {}
            self._latest_snapshot = kept
        return kept

    def _visited(self, ratings: Ratings, anonymous: bool = False) -> Self:
        """A model of only the users of `ratings`, which shares this one's items."""
        whole = self._snapshot()
        model = whole._knowing(updating.visited(whole, ratings, anonymous))
        model._cache = {"recommend": Recommender(model, whole._recommender())}
        return model

    def _recommender(self) -> Recommender:
        return self._kept("recommend", Recommender)

    def _neighbours(self, side: Side) -> Neighbours:
        return self._kept(side, lambda model: Neighbours(model, side))

    def _kept(self, name: str, make: Callable[[Self], Any]) -> Any:
        """What `make` gives for the present snapshot."""
        model = self._snapshot()
        assert model._cache is not None
        if name not in model._cache:
            model._cache[name] = make(model)
        return model._cache[name]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "_cache": None,
            "_latest_snapshot": None,
        }  # they may hold a GPU's memory


def _length(n: Any) -> int:
    return n if type(n) is int and n > 0 else LENGTH.check("n", n)
