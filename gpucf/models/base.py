"""The public interface that both models share."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from gpucf import runtime
from gpucf.algorithms.driver import Epoch
from gpucf.algorithms.job import Fitted, Job
from gpucf.data.ratings import Ratings
from gpucf.declare import declared
from gpucf.errors import DataError, GpucfError
from gpucf.files import PathLike
from gpucf.models.fitting import run_fit
from gpucf.models.hooks import Bilinear, FoldIn
from gpucf.models.knowledge import Knowledge
from gpucf.models.model_file import Arrays, write_archive
from gpucf.models.unknown_ids import check_unknown
from gpucf.options import TrainingOptions
from gpucf.run_options import RunOptions


@dataclasses.dataclass(kw_only=True, eq=False)
class Model(TrainingOptions, RunOptions, ABC):
    """Options go to the constructor, and everything else goes by raw id."""

    algorithm: ClassVar[str]
    _knowledge: Knowledge | None = dataclasses.field(default=None, init=False, repr=False)

    @abstractmethod
    def _fit(self, job: Job) -> Fitted: ...

    @abstractmethod
    def _predict_rows(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        """float32 predictions for uint32 rows that all have training ratings."""

    def _bilinear(self) -> Bilinear:
        """The model as a bilinear form. It must be made from `knowledge` and cache nothing."""
        raise NotImplementedError

    def _fold_in(self, batch: FoldIn) -> Arrays:
        """`batch.arrays` after the new ratings. `knowledge` has the other side; leave it be."""
        raise NotImplementedError

    def fit(
        self,
        ratings: Ratings,
        *,
        validation: Ratings | None = None,
        test: Ratings | None = None,
        test_size: float | None = None,
        on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    ) -> Self:
        """Train, and return this model. If it fails, the model is as it was.

        `validation` decides when to stop. `test`, or a random `test_size` of `ratings`, is only
        scored: see `summary`.
        """
        self._knowledge = run_fit(
            self._fit, self, self.seed, ratings, validation, test, test_size, on_epoch
        )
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
        knowledge = self.knowledge
        is_one = [not hasattr(ids, "__len__") or isinstance(ids, str) for ids in (users, items)]
        user_rows = knowledge.user_rows([users] if is_one[0] else users)
        item_rows = knowledge.item_rows([items] if is_one[1] else items)
        if any(is_one):
            user_rows, item_rows = np.broadcast_arrays(user_rows, item_rows)
        if len(user_rows) != len(item_rows):
            raise DataError(
                f"predict takes one item for each user, but got {len(user_rows):,} users and "
                f"{len(item_rows):,} items."
            )
        return self.predict_rows(user_rows, item_rows)

    def predict_rows(self, user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
        """`predict` for the rows that `knowledge` gives, where -1 is unknown."""
        knowledge = self.knowledge
        unknown = np.flatnonzero((user_rows | item_rows) < 0)
        cold_rows = user_rows[unknown], item_rows[unknown]
        sides = (int(np.count_nonzero(rows < 0)) for rows in cold_rows)
        check_unknown("pairs", len(user_rows), next(sides), next(sides), len(unknown))
        users, items = user_rows.astype(np.uint32), item_rows.astype(np.uint32)
        if len(unknown):  # stand-ins, which cost less than moving all the known pairs
            users[unknown] = knowledge.user_counts.argmax()
            items[unknown] = knowledge.item_counts.argmax()
        predictions = self._predict_rows(users, items)
        predictions[unknown] = knowledge.baseline.predict(*cold_rows, knowledge.span)
        return predictions

    def save(self, path: PathLike, *, seen: bool = True) -> None:
        """Write the model file. `seen=False` leaves out which items each user has rated."""
        knowledge = self.knowledge if seen else dataclasses.replace(self.knowledge, seen=None)
        header, arrays = knowledge.to_file()
        header |= {"algorithm": self.algorithm, "options": self.options}
        write_archive(path, "model", header, arrays)

    @property
    def _threads(self) -> int:
        return runtime.pick_threads(self)
