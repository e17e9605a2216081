"""The nearest users or items.

    similarity(a, b) = cosine(a, b) * trust(a) * trust(b),  trust = sqrt(n / (n + DOUBT))

for a row with n training ratings. The vector of an item with one rating points wherever its one
user's does, so by the cosine alone such items crowd out the true neighbours.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpucf.data.matrix import offsets_of
from gpucf.device.picking import pick_threads
from gpucf.errors import DataError
from gpucf.options.running import DeviceOptions
from gpucf.resources import require_memory
from gpucf.serving.id_arguments import given_ids, is_one_id
from gpucf.serving.recommending import RESULT_COST
from gpucf.serving.rules import allowed_rows
from gpucf.serving.search import Lists, Search, joined
from gpucf.trained import seen
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import Side, trained_rows
from gpucf.trained.seen import ItemLists
from gpucf.trained.unknown_ids import KnownIds, check_listed, known_ids

DOUBT = 10  # ratings


def known_rows(side: Side, own: KnownIds, other: KnownIds, ids: Any) -> np.ndarray:
    """The row of each raw id, or of every one for None; -1 for an unknown one."""
    ids = own.ids.column if ids is None else given_ids(ids, f"{side} id")
    rows = trained_rows(own.ids.lookup(ids), own.counts)
    unknown = int(np.count_nonzero(rows < 0))
    if unknown and unknown == len(rows):
        raise DataError(
            f"Every {side} asked for is unknown to the model ({unknown:,} in all), so there is "
            "nothing to list. Check the ids, or fold their ratings in with update."
        )
    check_listed(side, own, other, ids, unknown, "their lists are empty")
    return rows


class Neighbours:
    def __init__(self, model: TrainedModel, side: Side, options: DeviceOptions) -> None:
        self.side, form = side, model.parameters.bilinear(pick_threads(options))
        users, items = known_ids(model)
        self._own, self._other = (users, items) if side == "user" else (items, users)
        vectors = form.user_vectors if side == "user" else form.item_vectors
        require_memory(2 * vectors.nbytes, f"Comparing {side}s", "Use a machine with more memory.")
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        trust = np.sqrt(self._own.counts / (self._own.counts + DOUBT))
        self._vectors = vectors * (trust / np.maximum(norms, 1e-30)).astype(np.float32)[:, None]
        self._search = Search(self._vectors, np.zeros(len(vectors), np.float32), options)
        self.ids, self._known = self._own.ids, self._own.counts > 0

    def narrow(self, n: int, allow: Any, deny: Any) -> tuple[int, np.ndarray]:
        allowed = allowed_rows(self.ids, self._known, allow, deny)
        return min(n, int(np.count_nonzero(allowed))), allowed

    def rows_of(self, ids: Any) -> np.ndarray:
        return known_rows(self.side, self._own, self._other, ids)

    def similar(self, ids: Any, n: int, allow: Any, deny: Any) -> tuple[np.ndarray, np.ndarray]:
        is_one = ids is not None and is_one_id(ids)
        rows = self.rows_of(ids)
        n, allowed = self.narrow(n, allow, deny)
        lists = joined(self.stream(rows, n, allowed), len(rows), n)
        return lists.only(self.ids) if is_one else lists.by_id(self.ids)

    def stream(
        self, rows: np.ndarray, n: int, allowed: np.ndarray
    ) -> Iterator[tuple[slice, Lists]]:
        for run in seen.batches(np.full(len(rows), RESULT_COST * n + self._vectors.shape[1])):
            known = rows[run] >= 0
            selves = ItemLists(offsets_of(known), rows[run][known].astype(np.uint32))
            lists = self._search.top(self._vectors[rows[run]], n, allowed, selves, len(rows))
            lists.rows[~known] = -1
            lists.scores[lists.rows < 0] = np.nan
            yield run, lists
