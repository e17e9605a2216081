"""The part of a model's public interface that only asks: predictions, lists and neighbours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpucf.data.ratings import Ratings
from gpucf.errors import GpucfError
from gpucf.io.locations import PathLike
from gpucf.options.declare import one_of
from gpucf.options.running import RunOptions
from gpucf.options.serving import (
    DEFAULT_LENGTH,
    DEFAULT_REASONS,
    LENGTH,
    REASONS,
)
from gpucf.serving.explaining import Explainer
from gpucf.serving.predicting import predict
from gpucf.serving.snapshot import Snapshot
from gpucf.serving.streams import Titles, stream_audience, stream_recommendations, stream_similar
from gpucf.trained.model import TrainedModel
from gpucf.trained.origin import Origin
from gpucf.trained.profile import SIDES, Side

_SIDE = one_of(*SIDES)


@dataclass(kw_only=True, eq=False)
class Queries(RunOptions):
    """The base of `Model` that holds what it has learnt."""

    _trained: TrainedModel | None = field(default=None, init=False, repr=False)
    _origin: Origin = field(default_factory=Origin, init=False, repr=False)
    _served: Snapshot | None = field(default=None, init=False, repr=False)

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
    def user_ids(self) -> np.ndarray:
        return self.trained.users.raw

    @property
    def item_ids(self) -> np.ndarray:
        return self.trained.items.raw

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
        `allow` and `deny` are item ids for everyone, or else hold for each user alone: a frame,
        `Ratings`, or a mapping from user to items. A user whom such an `allow` lacks gets nothing.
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

    def audience(
        self,
        items: Any = None,
        n: int = DEFAULT_LENGTH,
        *,
        allow: Any = None,
        deny: Any = None,
        include_seen: bool = False,
        by: str = "auto",
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `n` best users who have not seen an item, shaped and scored as by `recommend`.

        `allow` and `deny` are user ids.
        """
        return self._snapshot().audience(by).best(items, _length(n), allow, deny, include_seen)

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
        return stream_recommendations(
            source, users, _length(n), allow, deny, include_seen, titles, explain
        )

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

    def stream_audience(
        self,
        items: Any = None,
        n: int = DEFAULT_LENGTH,
        *,
        allow: Any = None,
        deny: Any = None,
        include_seen: bool = False,
        by: str = "auto",
    ) -> Iterator[Any]:
        """`audience` in Arrow batches."""
        audience = self._snapshot().audience(by)
        return stream_audience(audience, items, _length(n), allow, deny, include_seen)

    def export_vectors(self, folder: PathLike, *, by: str = "auto") -> None:
        """Write users.parquet and items.parquet, each with the columns `id` and `vector`.

        The inner products of a user's vector with the items' are in the order of `recommend`.
        """
        from gpucf.serving.exporting import export_vectors

        export_vectors(self._snapshot().recommender(by), folder, self._origin.access)

    def read_rules(
        self, source: Any, side: Side = "item", *, encoding: str = "utf-8"
    ) -> list[str] | Ratings:
        """A file for `allow` or `deny`: ids of `side`, or pairs of a user and an item."""
        from gpucf.io.rule_files import read_rules

        model, threads = self.trained, self._snapshot().threads
        ids = {name: model.ids(name) for name in SIDES}
        return read_rules(source, ids, _SIDE.check("side", side), encoding, threads)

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

    def _own_part(self) -> TrainedModel:
        if self._trained is None:
            raise GpucfError("This model is not trained. Call fit first, or gpucf.load a file.")
        return self._trained

    def _snapshot(self) -> Snapshot:
        trained, served = self.trained, self._served
        if not served or served.model is not trained or served.given != (self.device, self.threads):
            served = self._served = Snapshot(trained, self.device, self.threads)
        return served

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_served": None}  # it may hold a GPU's memory


def _length(n: Any) -> int:
    return n if type(n) is int and n > 0 else LENGTH.check("n", n)
