"""The best users for an item: top-N with the sides exchanged."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpucf.options.running import DeviceOptions
from gpucf.serving.id_arguments import is_one_id
from gpucf.serving.recommending import RESULT_COST, Recommender
from gpucf.serving.rules import allowed_rows
from gpucf.serving.search import Lists, Search, joined
from gpucf.serving.similarity import known_rows
from gpucf.trained import seen
from gpucf.trained.seen import ItemLists
from gpucf.trained.unknown_ids import known_ids


class Audience:
    def __init__(self, recommender: Recommender, options: DeviceOptions) -> None:
        self.model, self._form, self._skipped = (
            recommender.model,
            recommender.form,
            recommender.skipped,
        )
        self._search = Search(self._form.user_vectors, self._form.user_biases, options)

    def best(
        self, items: Any, n: int, allow: Any, deny: Any, include_seen: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        count, n, stream = self.search(items, n, allow, deny, include_seen)
        lists, users = joined(stream, count, n), self.model.users
        return lists.only(users) if items is not None and is_one_id(items) else lists.by_id(users)

    def search(
        self, items: Any, n: int, allow: Any, deny: Any, include_seen: bool
    ) -> tuple[int, int, Iterator[tuple[slice, Lists]]]:
        """The number of lists, their length, and their stream. Mistakes are raised at once."""
        users, known_items = known_ids(self.model)
        rows, skipped = known_rows("item", known_items, users, items), self._skipped(include_seen)
        allowed = allowed_rows(users.ids, users.counts > 0, allow, deny)
        n = min(n, int(np.count_nonzero(allowed)))
        return len(rows), n, self._stream(rows, n, allowed, skipped)

    def _stream(
        self, rows: np.ndarray, n: int, allowed: np.ndarray, skipped: ItemLists
    ) -> Iterator[tuple[slice, Lists]]:
        form, counts = self._form, self.model.item_counts
        for run in seen.batches(counts[rows] + RESULT_COST * n + form.item_vectors.shape[1]):
            items = rows[run]
            have_seen = seen.holders(skipped, items, len(counts))
            lists = self._search.top(form.item_vectors[items], n, allowed, have_seen, len(rows))
            lists.scores[:] = form.link(lists.scores + form.item_biases[items, None])
            lists.rows[items < 0] = -1
            lists.scores[lists.rows < 0] = np.nan
            yield run, lists
