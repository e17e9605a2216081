"""What training found out about its ratings, whichever algorithm then learnt from them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from gpucf.data.features import Features
from gpucf.data.ids import IdMap
from gpucf.data.matrix import ValueRange
from gpucf.data.ratings import Ratings
from gpucf.trained.liking import Liking

Side = Literal["user", "item"]
SIDES: tuple[Side, Side] = "user", "item"
FEATURES_WORTH = 5  # ratings


def other_side(side: Side) -> Side:
    return "item" if side == "user" else "user"


@dataclass(frozen=True, eq=False)
class Biases:
    """The baseline: mean + user bias + item bias.

    Host arrays, in the ratings' own units. A row with no ratings has bias 0.
    """

    mean: float
    users: np.ndarray  # float32
    items: np.ndarray  # float32
    user_shrinkage: float  # a bias is the sum of its residuals over (count + shrinkage)
    item_shrinkage: float
    noise: float  # the standard deviation that the biases leave unexplained

    def of(self, side: Side) -> np.ndarray:
        return self.users if side == "user" else self.items

    def shrinkage(self, side: Side) -> float:
        return self.user_shrinkage if side == "user" else self.item_shrinkage

    def predict(self, user_rows: np.ndarray, item_rows: np.ndarray, span: ValueRange) -> np.ndarray:
        """A row of -1 is unknown, and adds nothing."""
        scores = np.full(len(user_rows), self.mean, np.float32)
        for biases, rows in ((self.users, user_rows), (self.items, item_rows)):
            known = rows >= 0
            scores[known] += biases[rows[known]]
        return np.clip(scores, *span)


class Pairs(NamedTuple):
    """Ratings by the rows of a model; -1 marks an id with no training rating."""

    users: np.ndarray
    items: np.ndarray
    values: np.ndarray

    @property
    def known(self) -> np.ndarray:
        return (self.users >= 0) & (self.items >= 0)


def trained_rows(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`rows`, with -1 also for those that have no ratings."""
    return np.where(counts[rows] > 0, rows, -1) if len(counts) else np.full_like(rows, -1)


def rows_in(ours: IdMap, theirs: IdMap) -> np.ndarray:
    """The row of each of `theirs` among `ours`, or -1."""
    return np.arange(len(ours)) if theirs is ours else ours.lookup(theirs.column)


@dataclass(frozen=True, eq=False, kw_only=True)
class DataProfile:
    """Ids that occur only in held-out ratings have a row, but a count of 0: they are unknown.

    One with no ratings is known all the same if it is among the `newcomers`.
    """

    users: IdMap
    items: IdMap
    user_counts: np.ndarray  # int64: training ratings
    item_counts: np.ndarray
    span: ValueRange
    baseline: Biases
    liking: Liking | None = None  # a model of format 1 takes every rating as a click
    missing: tuple[float, ...] = ()  # the codes for "not rated" that were dropped
    wild_ranges: list[ValueRange] = field(default_factory=list)  # of the values that were clamped
    recent_counts: np.ndarray | None = None  # int64: each item's among the latest ratings, if timed
    newcomers: dict[Side, Features] = field(default_factory=dict)  # had no training ratings

    def ids(self, side: Side) -> IdMap:
        return self.users if side == "user" else self.items

    def counts(self, side: Side) -> np.ndarray:
        return self.user_counts if side == "user" else self.item_counts

    def evidence(self, side: Side) -> np.ndarray:
        """Each row's ratings, or what its features are worth. A row with none is unknown."""
        return self._evidence[side] if side in self.newcomers else self.counts(side)

    @cached_property
    def _evidence(self) -> dict[Side, np.ndarray]:
        evidence = {side: self.counts(side).copy() for side in self.newcomers}
        for side, counts in evidence.items():
            rows = self.ids(side).lookup(self.newcomers[side].ids.column)
            counts[rows[rows >= 0]] += FEATURES_WORTH
        return evidence

    def rows(self, side: Side, ids: Any) -> np.ndarray:
        """int64 rows of raw ids; -1 for an unknown one."""
        rows, table = self.ids(side).lookup(ids), self._trained_rows[side]
        return rows if table is None else table[rows]

    @cached_property
    def _trained_rows(self) -> dict[Side, np.ndarray | None]:
        def table(counts: np.ndarray) -> np.ndarray | None:
            if counts.all():
                return None
            return trained_rows(np.append(np.arange(len(counts)), -1), counts)

        return {side: table(self.evidence(side)) for side in SIDES}

    def align(self, ratings: Ratings) -> Pairs:
        users = trained_rows(rows_in(self.users, ratings.users), self.evidence("user"))
        items = trained_rows(rows_in(self.items, ratings.items), self.evidence("item"))
        matrix = ratings.matrix
        return Pairs(users[matrix.user_rows()], items[matrix.columns], matrix.values)
