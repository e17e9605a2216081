"""One trained model, with all that serving has prepared for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpucf.data.ratings import Ratings, thread_count
from gpucf.lazy import cached_property
from gpucf.options.running import DeviceOptions
from gpucf.serving.id_arguments import given_ids, is_one_id
from gpucf.serving.recommending import Recommender
from gpucf.serving.similarity import Neighbours
from gpucf.serving.updating import visited
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import Side


class Snapshot:
    """A call takes one, and so sees one whole model whatever other threads do meanwhile."""

    def __init__(self, model: TrainedModel, device: str, threads: int | None) -> None:
        self.model, self.given = model, (device, threads)
        self.threads = thread_count(threads)
        self._options = DeviceOptions(device=device, threads=self.threads)
        self._neighbours: dict[Side, Neighbours] = {}

    @cached_property
    def recommender(self) -> Recommender:
        return Recommender(self.model, self._options)

    def neighbours(self, side: Side) -> Neighbours:
        if side not in self._neighbours:
            self._neighbours[side] = Neighbours(self.model, side, self._options)
        return self._neighbours[side]

    def recommender_after(self, ratings: Ratings, anonymous: bool = False) -> Recommender:
        """For only the users of `ratings`, in the light of them."""
        visitors = visited(self.model, ratings, anonymous, self.threads)
        return Recommender(visitors, self._options, self.recommender)

    def recommend_from(
        self, items: Any, values: Any, n: int, allow: Any, deny: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(items, Mapping) and values is None:
            items, values = list(items), list(items.values())
        elif is_one_id(items) and values is not None and np.ndim(values) == 0:
            values = [values]
        items = given_ids(items, "item id")
        if not len(items) and not (values is not None and np.size(values)):
            return self.recommender.general(n, allow, deny)
        users = np.zeros(len(items), int)
        ratings = Ratings.from_arrays(users, items, values, missing="none", threads=1)
        recommender = self.recommender_after(ratings, anonymous=True)
        return recommender.recommend(0, n, allow, deny, include_seen=False)
