"""What a trained model of either algorithm holds, and its form in the model file."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpucf.algorithms.biases import Biases
from gpucf.algorithms.driver import Epoch
from gpucf.algorithms.held_out import Pairs, align, trained_rows
from gpucf.algorithms.metrics import ValueRange
from gpucf.algorithms.objectives import OBJECTIVES, Objective
from gpucf.backends.ranking_protocol import ItemLists
from gpucf.data.ids import IdMap
from gpucf.data.ratings import Ratings
from gpucf.data.splits import held_out_mask
from gpucf.lazy import cached_property
from gpucf.models.hooks import Side
from gpucf.models.model_file import Arrays, prefixed, under
from gpucf.models.seen import holds
from gpucf.models.unknown_ids import Known
from gpucf.models.update_log import UpdateLog

Seen = ItemLists  # one list for each user


class Split(NamedTuple):
    """The random split whose held-out side the model has seen but not trained on."""

    test_size: float
    seed: int


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Ids that occur only in held-out ratings have a row, but a count of 0: they are unknown."""

    users: IdMap
    items: IdMap
    user_counts: np.ndarray  # int64: training ratings
    item_counts: np.ndarray
    span: ValueRange
    baseline: Biases
    seen: Seen | None
    split: Split | None
    user_arrays: Arrays  # the algorithm's own, with a row for each user
    shared_arrays: Arrays  # and the rest
    details: dict[str, Any]  # what training settled
    history: list[Epoch]
    summary: dict[str, Any]  # what `train --json` prints
    _: dataclasses.KW_ONLY
    wild_ranges: list[ValueRange] = dataclasses.field(default_factory=list)
    latest_times: list[float] = dataclasses.field(default_factory=list)
    folded: Seen | None = None  # pairs on the split's held-out side that `update` has since learnt
    update_log: UpdateLog | None = None
    updated_users: np.ndarray | None = None  # uint8 flags, which outlast the two above

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.details.get("loss", "squared")]

    @property
    def sides(self) -> tuple[Known, Known]:
        return Known(self.users, self.user_counts), Known(self.items, self.item_counts)

    def arrays_of(self, side: Side) -> Arrays:
        """The algorithm's arrays that have a row for each user, or for each item."""
        if side == "user":
            return self.user_arrays
        return {name: a for name, a in self.shared_arrays.items() if name.startswith("item_")}

    def user_rows(self, ids: Any) -> np.ndarray:
        """int64 rows of raw ids; -1 for an unknown one."""
        return self._trained(self.users.lookup(ids), self._row_tables[0])

    def item_rows(self, ids: Any) -> np.ndarray:
        return self._trained(self.items.lookup(ids), self._row_tables[1])

    @staticmethod
    def _trained(rows: np.ndarray, table: np.ndarray | None) -> np.ndarray:
        return rows if table is None else table[rows]

    @cached_property
    def _row_tables(self) -> list[np.ndarray | None]:
        return [
            None if counts.all() else trained_rows(np.append(np.arange(len(counts)), -1), counts)
            for counts in (self.user_counts, self.item_counts)
        ]

    def align(self, ratings: Ratings) -> Pairs:
        return align(ratings, self.users, self.user_counts, self.items, self.item_counts)

    def held_out(self, ratings: Ratings) -> np.ndarray:
        """Flags the ratings that lie on the held-out side of the split, if there was one."""
        return held_out_mask(ratings, *self.split) if self.split else np.zeros(len(ratings), bool)

    def trained_on(self, ratings: Ratings) -> np.ndarray:
        """Flags the pairs that the model has learnt from. Without `seen`, it can name none."""
        if self.seen is None:
            return np.zeros(len(ratings), bool)
        rows = self.align(ratings)[:2]
        trained = holds(self.seen, *rows) & ~self.held_out(ratings)
        return trained | holds(self.folded, *rows) if self.folded else trained

    def is_new_to(self, ratings: Ratings) -> np.ndarray:
        """Flags the pairs that the model has surely not learnt from."""
        if self.seen is not None:
            return ~self.trained_on(ratings)
        if self.updated_users is None:
            return self.held_out(ratings)
        is_updated = np.append(self.updated_users, 0)[self.users.lookup(ratings.users.raw)] > 0
        return self.held_out(ratings) & ~is_updated[ratings.user_rows()]

    def without_seen(self) -> "Knowledge":
        """Less all that says who rated what."""
        return dataclasses.replace(self, seen=None, folded=None, update_log=None)

    def to_file(self) -> tuple[dict[str, Any], Arrays]:
        baseline = vars(self.baseline)
        header = {
            "span": self.span,
            "baseline": {name: baseline[name] for name in baseline.keys() - {"users", "items"}},
            "split": self.split,
            "details": self.details,
            "history": [dataclasses.asdict(epoch) for epoch in self.history],
            "summary": self.summary,
            "wild_ranges": self.wild_ranges,
            "latest_times": self.latest_times,
        }
        arrays = {
            **prefixed("user_ids", self.users.to_arrays()),
            **prefixed("item_ids", self.items.to_arrays()),
            **prefixed("counts", {"users": self.user_counts, "items": self.item_counts}),
            **prefixed("baseline", {"users": self.baseline.users, "items": self.baseline.items}),
            **prefixed("users", self.user_arrays),
            **prefixed("shared", self.shared_arrays),
        }
        if self.seen:
            narrowest = np.uint16 if len(self.items) <= 1 << 16 else np.uint32
            items = self.seen.items.astype(narrowest, copy=False)
            arrays |= prefixed("seen", {"offsets": self.seen.offsets, "items": items})
        if self.folded:
            arrays |= prefixed("folded", self.folded._asdict())
        if self.update_log:
            arrays |= prefixed("updates", self.update_log.to_arrays())
        if self.updated_users is not None:
            arrays["updated_users"] = self.updated_users
        return header, arrays

    @classmethod
    def from_file(cls, header: dict[str, Any], arrays: Arrays) -> "Knowledge":
        seen, folded = under("seen", arrays), under("folded", arrays)
        log, updated_users = under("updates", arrays), arrays.get("updated_users")
        if folded and updated_users is None:
            updated_users = (np.diff(folded["offsets"]) > 0).astype(np.uint8)
        return cls(
            users=IdMap.from_arrays(under("user_ids", arrays)),
            items=IdMap.from_arrays(under("item_ids", arrays)),
            user_counts=arrays["counts.users"],
            item_counts=arrays["counts.items"],
            span=ValueRange(*header["span"]),
            baseline=Biases(**header["baseline"] | under("baseline", arrays)),
            seen=Seen(seen["offsets"], np.asarray(seen["items"], np.uint32)) if seen else None,
            split=header["split"] and Split(*header["split"]),
            user_arrays=under("users", arrays),
            shared_arrays=under("shared", arrays),
            details=header["details"],
            history=[Epoch(**epoch) for epoch in header["history"]],
            summary=header["summary"],
            wild_ranges=[ValueRange(*ends) for ends in header.get("wild_ranges", [])],
            latest_times=header.get("latest_times", []),
            folded=Seen(**folded) if folded and seen else None,
            update_log=UpdateLog.from_arrays(log) if log else None,
            updated_users=updated_users,
        )
