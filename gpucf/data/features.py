"""What is known of each user or item besides its ratings, as a sparse matrix."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from gpucf.data.ids import IdMap
from gpucf.data.matrix import RatingMatrix, offsets_of

Kind = Literal["category", "list", "number", "date", "flag"]


@dataclass(frozen=True)
class ColumnCoding:
    """How one column of a table becomes features: one for each of its `levels`."""

    name: str
    kind: Kind
    levels: tuple[Any, ...]  # ascending: categories, tags or knots; a flag has the one level 1
    separator: str = ""  # between the tags of a list, where the cells showed one


@dataclass(frozen=True)
class Coding:
    """How a table becomes features. They are numbered in the order of `columns`."""

    id_column: str
    columns: tuple[ColumnCoding, ...]

    @property
    def feature_count(self) -> int:
        return sum(len(column.levels) for column in self.columns)

    def to_file(self) -> dict[str, Any]:
        """Plain values, for JSON."""
        columns = [vars(column) | {"levels": list(column.levels)} for column in self.columns]
        return {"id_column": self.id_column, "columns": columns}

    @classmethod
    def from_file(cls, stored: dict[str, Any]) -> Self:
        columns = (column | {"levels": tuple(column["levels"])} for column in stored["columns"])
        return cls(stored["id_column"], tuple(ColumnCoding(**column) for column in columns))


@dataclass(frozen=True, eq=False)
class Features:
    ids: IdMap  # spelled as in the ratings, which may lack some
    matrix: RatingMatrix  # a row for each of `ids`, and a column for each feature
    coding: Coding

    def of_ids(self, ids: IdMap) -> RatingMatrix:
        """A row for each of `ids`, which is empty if the table lacks it."""
        return self.matrix.take(self.ids.lookup(ids.column))

    def without(self, ids: IdMap, flags: np.ndarray) -> "Features":
        """Less those of `ids` that are flagged, and less the rows that have no feature."""
        is_kept = ~np.append(flags, False)[ids.lookup(self.ids.column)]
        rows = np.flatnonzero(is_kept & (np.diff(self.matrix.offsets) > 0))
        return Features(self.ids.some(rows), self.matrix.take(rows), self.coding)

    def merged(self, later: "Features") -> "Features":
        """The ids of both. `later` has the same coding, and wins where both have an id."""
        ids, parts = self.ids.union(later.ids), (self.matrix, later.matrix)
        both = RatingMatrix(
            offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.values for part in parts]),
            self.matrix.item_count,
        )
        old, new = self.ids.lookup(ids.column), later.ids.lookup(ids.column)
        return Features(ids, both.take(np.where(new >= 0, len(self.ids) + new, old)), self.coding)
