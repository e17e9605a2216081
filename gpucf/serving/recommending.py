"""Top-N lists, for any model that has a bilinear form."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gpucf.data.columns import IdColumn
from gpucf.device.picking import pick_threads
from gpucf.errors import OptionError
from gpucf.options.running import DeviceOptions
from gpucf.serving.id_arguments import given_ids, is_one_id
from gpucf.serving.rules import Rules, allowed_rows, is_per_user, own_lists
from gpucf.serving.search import Lists, Search, joined
from gpucf.trained import seen
from gpucf.trained.model import TrainedModel
from gpucf.trained.profile import trained_rows
from gpucf.trained.seen import ItemLists
from gpucf.trained.unknown_ids import check_listed, known_ids

log = logging.getLogger("gpucf")
RESULT_COST = 8  # of a place in a list, in entries of a seen list


class Recommender:
    """What a model needs for top-N, made once. An `earlier` search of the same items is kept."""

    def __init__(
        self,
        model: TrainedModel,
        options: DeviceOptions,
        by: str,
        earlier: Search | None = None,
    ) -> None:
        self.model, self._options, self.threads = model, options, pick_threads(options)
        self.ranked_by = model.parameters if by == "prediction" else model.learners[-1]
        self.form = form = self.ranked_by.bilinear(self.threads)
        items = form.item_vectors, form.item_biases
        self.search = earlier if earlier and earlier.is_of(*items) else Search(*items, options)
        self.known_items = self.model.evidence("item") > 0
        self._user_evidence = model.evidence("user")
        self._known_count = int(self.known_items.sum())

    @cached_property
    def _fallback(self) -> Search:
        model, items = self.model, np.arange(len(self.known_items))
        scores = self.ranked_by.predict_unknown(model.baseline, np.full(len(items), -1), items)
        return Search.by_score(scores, self._options)

    def narrow(self, n: int, allow: Any, deny: Any) -> tuple[int, np.ndarray]:
        """The length of a list, and the items that may be on it."""
        if allow is None and deny is None:
            return min(n, self._known_count), self.known_items
        allowed = allowed_rows(self.model.items, self.known_items, allow, deny)
        return min(n, int(np.count_nonzero(allowed))), allowed

    def rules_for(self, users: IdColumn, n: int, allow: Any, deny: Any) -> tuple[int, Rules]:
        """`narrow`, where either list may hold pairs of a user and an item."""
        n, allowed = self.narrow(n, *(None if is_per_user(one) else one for one in (allow, deny)))
        own_allow, own_deny = (
            own_lists(name, given, self.model, users) if is_per_user(given) else None
            for name, given in (("allow", allow), ("deny", deny))
        )
        if own_allow and self._options.device.startswith("cuda"):
            log.warning("Lists with an allow list for each user are ranked on the CPU.")
        return n, Rules(allowed, own_allow, own_deny)

    def skipped(self, include_seen: bool) -> ItemLists:
        if include_seen:
            return ItemLists.empty(len(self.model.users))
        if self.model.seen is None:
            raise OptionError(
                "This model does not hold which items each user has seen (it was saved with "
                "--no-seen, loaded with seen=False, or made by LIBMF), so it cannot leave them "
                "out. Use one that does, or accept them with include_seen=True (--include-seen)."
            )
        return self.model.seen

    def rows_of(self, users: IdColumn) -> np.ndarray:
        """The row of each raw id. It may have seen items only."""
        model = self.model
        rows = model.users.lookup(users)
        unknown = int(np.count_nonzero(trained_rows(rows, self._user_evidence) < 0))
        consequence = "they get the items that suit users in general"
        check_listed("user", *known_ids(model), users, unknown, consequence)
        return rows

    def recommend(
        self, users: Any, n: int, allow: Any, deny: Any, include_seen: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        model, skipped = self.model, self.skipped(include_seen)
        is_one = users is not None and is_one_id(users)
        is_plain = is_one and not (is_per_user(allow) or is_per_user(deny))
        if is_plain and (row := model.users.row(users)) >= 0 and self._user_evidence[row]:
            n, allowed = self.narrow(n, allow, deny)
            # A request for one user is short enough for the arrays of a batch to show.
            start, end = skipped.offsets[row : row + 2].tolist()
            own = ItemLists(np.array([0, end - start]), skipped.items[start:end])
            found = self.search.top(self.form.user_vectors[row : row + 1], n, allowed, own)
            items, scores = found.only(model.items)
            return items, self.form.link(scores + self.form.user_biases[row])
        users = model.users.column if users is None else given_ids(users, "user id")
        rows = self.rows_of(users)
        n, rules = self.rules_for(users, n, allow, deny)
        lists = joined(self.stream(rows, n, rules, skipped), len(rows), n)
        return lists.only(model.items) if is_one else lists.by_id(model.items)

    def for_vector(
        self, vector: np.ndarray, own: np.ndarray, n: int, allow: Any, deny: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The list of someone with this vector and no bias, who has seen the rows `own`."""
        skipped = ItemLists(np.array([0, len(own)]), own)
        return self.search.top(vector, *self.narrow(n, allow, deny), skipped).only(self.model.items)

    def general(self, n: int, allow: Any, deny: Any) -> tuple[np.ndarray, np.ndarray]:
        """The list of someone who has rated nothing."""
        lists = self._fallback.top(None, *self.narrow(n, allow, deny), ItemLists.empty(1))
        return lists.only(self.model.items)

    def stream(
        self, rows: np.ndarray, n: int, rules: Rules, skipped: ItemLists
    ) -> Iterator[tuple[slice, Lists]]:
        """The lists of `rows`, a run at a time. `skipped` has a list for each user of the model."""
        costs = seen.lengths(skipped, rows) + RESULT_COST * n
        costs += sum(own.lengths for own in (rules.allow, rules.deny) if own)
        for run in seen.batches(costs):
            left_out = skipped.take(rows[run])
            if rules.deny:
                left_out = seen.interleaved(left_out, rules.deny.take(run))
            only = rules.allow.take(run) if rules.allow else None
            yield run, self.top(rows[run], n, rules.allowed, left_out, len(rows), only)

    def top(
        self,
        rows: np.ndarray,
        n: int,
        allowed: np.ndarray,
        skipped: ItemLists,
        in_all: int,
        only: ItemLists | None = None,
    ) -> Lists:
        """One batch. `skipped` and `only` have a list for each of `rows`."""
        form = self.form
        lists = self.search.top(form.user_vectors[rows], n, allowed, skipped, in_all, only)
        lists.scores[:] = form.link(lists.scores + form.user_biases[rows, None])
        unknown = np.flatnonzero((rows < 0) | (self._user_evidence[rows] == 0))
        if len(unknown):
            own = only.take(unknown) if only else None
            general = self._fallback.top(None, n, allowed, skipped.take(unknown), only=own)
            lists.rows[unknown], lists.scores[unknown] = general
        lists.scores[lists.rows < 0] = np.nan
        return lists
