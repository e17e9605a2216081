"""Scores the top-10 lists of a ranking model under training."""

from collections.abc import Callable

import numpy as np

from gpucf.algorithms.driver import Scores, State
from gpucf.algorithms.fpsgd.settings import Settings
from gpucf.algorithms.fpsgd.units import popularity_biases
from gpucf.algorithms.held_out import held_out_pairs
from gpucf.algorithms.job import Job
from gpucf.algorithms.metrics import metric_values
from gpucf.algorithms.ranking_metrics import popular_items, ranking_names, ranking_sums
from gpucf.backends.ranking_protocol import ItemLists, pair_keys
from gpucf.data.ratings import Ratings
from gpucf.errors import DataError

TOP = 10
BATCH = 8192  # users
# A sample keeps scoring cheaper than the epoch: a click trained costs about this many items ranked.
ITEMS_PER_CLICK, LEAST_SAMPLE, MOST_SAMPLE = 8, 500, 20_000


class RankingJudge:
    """Averages over the users who have both training and held-out clicks, or a `sample` of them."""

    def __init__(
        self, job: Job, ratings: Ratings, settings: Settings, sample: bool = False
    ) -> None:
        self._job, data = job, job.data
        pairs = held_out_pairs(ratings, data)
        self._totals = np.bincount(pairs.users[pairs.users >= 0], minlength=len(data.user_counts))
        keys = np.sort(pair_keys(pairs.users[pairs.known], pairs.items[pairs.known]))
        self._relevant = ItemLists.of_keys(keys, len(data.user_counts))
        self._seen = ItemLists(data.ratings.matrix.offsets, data.ratings.matrix.columns)
        self._offsets = popularity_biases(data.item_counts, settings.biases)
        self._users = np.flatnonzero(self._totals)
        count = job.total(len(self._users))[0]
        if count == 0:
            raise DataError(
                "No user has both training and held-out clicks, so no ranking can be scored. "
                "Hold out none, and give epochs (--epochs)."
            )
        affordable = ITEMS_PER_CLICK * data.count / len(data.item_counts)
        share = min(max(affordable, LEAST_SAMPLE), MOST_SAMPLE) / count
        if sample and share < 1:
            self._users = self._users[data.ratings.users.hashes()[self._users] / 2.0**64 < share]

    def __call__(self, state: State) -> Scores:
        """`state` is a trainer's, on the device."""
        backend = self._job.backend
        biases = backend.to_host(state.shared["item_biases"]) + self._offsets
        ranker = backend.ranker(backend.to_host(state.shared["item_factors"]), biases)

        def top(users: np.ndarray, allowed: np.ndarray, seen: ItemLists) -> np.ndarray:
            vectors = state.users["user_factors"].take(backend.to_device(users), axis=0)
            return ranker.top(backend.to_host(vectors), TOP, allowed, seen)[0]

        return self._measure(top)

    def baseline(self) -> Scores:
        counts = self._job.data.item_counts
        return self._measure(lambda _, allowed, seen: popular_items(counts, TOP, allowed, seen))

    def _measure(self, top: Callable[[np.ndarray, np.ndarray, ItemLists], np.ndarray]) -> Scores:
        names, allowed = ranking_names(TOP), self._job.data.item_counts > 0
        sums = np.zeros(len(names) + 1)
        for start in range(0, len(self._users), BATCH):
            users = self._users[start : start + BATCH]
            rows = top(users, allowed, self._seen.take(users))
            sums += ranking_sums(rows, self._relevant.take(users), self._totals[users])
        # NDCG comes first, and so steers: it is the least noisy of the three.
        return dict(reversed(metric_values(names, self._job.comm.allreduce(sums).wait()).items()))
