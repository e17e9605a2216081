"""One trained model, with all that serving has prepared for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpucf.data.columns import IdColumn, as_values
from gpucf.data.ratings import Ratings, thread_count
from gpucf.options.running import DeviceOptions
from gpucf.options.serving import RANKING
from gpucf.serving.audience import Audience
from gpucf.serving.id_arguments import given_ids, is_one_id
from gpucf.serving.new_ratings import note_unknown_items, typical_click
from gpucf.serving.recommending import Recommender
from gpucf.serving.rules import refuse_per_user
from gpucf.serving.search import Search
from gpucf.serving.similarity import Neighbours
from gpucf.serving.updating import visited
from gpucf.trained.model import TrainedModel
from gpucf.trained.parameters import CONFIDENCES, ChoiceParameters
from gpucf.trained.profile import Side


class Snapshot:
    """A call takes one, and so sees one whole model whatever other threads do meanwhile."""

    def __init__(self, model: TrainedModel, device: str, threads: int | None) -> None:
        self.model, self.given = model, (device, threads)
        self.threads = thread_count(threads)
        self._options = DeviceOptions(device=device, threads=self.threads)
        self._neighbours: dict[Side, Neighbours] = {}
        self._recommenders: dict[str, Recommender] = {}
        self._audiences: dict[str, Audience] = {}
        self._searches: dict[str, Search] = {}

    def moved_to(self, model: TrainedModel) -> "Snapshot":
        """Most updates move no item, so what was prepared for the items may serve again."""
        snapshot = Snapshot(model, *self.given)
        snapshot._searches = self._searches.copy()
        return snapshot

    def recommender(self, by: str = "auto") -> Recommender:
        if not (isinstance(by, str) and by in self._recommenders):
            checked = RANKING.check("by", by)
            made = Recommender(self.model, self._options, checked, self._searches.get(checked))
            self._recommenders[by], self._searches[checked] = made, made.search
        return self._recommenders[by]

    def audience(self, by: str) -> Audience:
        if (by := RANKING.check("by", by)) not in self._audiences:
            self._audiences[by] = Audience(self.recommender(by), self._options)
        return self._audiences[by]

    def neighbours(self, side: Side) -> Neighbours:
        if side not in self._neighbours:
            self._neighbours[side] = Neighbours(self.model, side, self._options)
        return self._neighbours[side]

    def recommender_after(self, ratings: Ratings, by: str, anonymous: bool = False) -> Recommender:
        """For only the users of `ratings`, in the light of them."""
        search = self.recommender(by).search
        visitors = visited(self.model, ratings, anonymous, self.threads)
        return Recommender(visitors, self._options, by, search)

    def recommend_from(
        self, items: Any, values: Any, n: int, allow: Any, deny: Any, by: str
    ) -> tuple[np.ndarray, np.ndarray]:
        refuse_per_user(allow, deny)
        if isinstance(items, Mapping) and values is None:
            items, values = list(items), list(items.values())
        elif is_one_id(items) and values is not None and np.ndim(values) == 0:
            values = [values]
        items, recommender = given_ids(items, "item id"), self.recommender(by)
        if not len(items) and not (values is not None and np.size(values)):
            return recommender.general(n, allow, deny)
        chooser = recommender.ranked_by
        if isinstance(chooser, ChoiceParameters) and (plain := self._plain(items, values)):
            rows, values = plain
            vector = chooser.visitor(rows, CONFIDENCES[chooser.codes(values)])
            return recommender.for_vector(vector, rows, n, allow, deny)
        users = np.zeros(len(items), int)
        ratings = Ratings.from_arrays(users, items, values, missing="none", threads=1)
        recommender = self.recommender_after(ratings, by, anonymous=True)
        return recommender.recommend(0, n, allow, deny, include_seen=False)

    def _plain(self, items: IdColumn, values: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """Ascending rows and their values, unless something needs the checks of new ratings."""
        model = self.model
        given = model.rows("item", items)
        rows, places = np.unique(given, return_index=True)
        if values is None:
            values = np.full(len(items), typical_click(model), np.float32)
        else:
            values, (low, high) = as_values(values), model.span
            if not (len(rows) == len(items) == len(values)):
                return None
            if values.min() < low or values.max() > high or set(model.missing) & set(values):
                return None
        is_known = rows >= 0
        note_unknown_items(given >= 0)
        return rows[is_known].astype(np.uint32), values[places[is_known]]
