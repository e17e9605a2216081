"""Gathers runs of (user, item, rating, time) and gives their ids rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpucf.data.arrays import Store, Text, to_arrow
from gpucf.data.columns import BadValueError, IdColumn
from gpucf.data.ids import IdCollector, IdMap, IdPiece
from gpucf.data.sorting import Piece
from gpucf.options.reading import Missing, missing_codes


@dataclass(frozen=True)
class Batch:
    """A run of rows in input order, with raw ids and checked values."""

    users: IdColumn
    items: IdColumn
    values: np.ndarray | None = None
    times: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Batch":
        values, times = (None if one is None else one[rows] for one in (self.values, self.times))
        return Batch(taken(self.users, rows), taken(self.items, rows), values, times)


@dataclass(frozen=True)
class Packed:
    """A batch in as few bytes as will hold it."""

    users: IdPiece
    items: IdPiece
    values: np.ndarray | None
    times: np.ndarray | None
    unrated: int = 0  # rows that were dropped for having the code for "not rated"

    def __len__(self) -> int:
        return len(self.users.codes)


@dataclass(frozen=True)
class Triples:
    """Ratings in input order, with the pairs that repeat not yet merged."""

    users: IdMap
    items: IdMap
    pieces: list[Piece]
    count: int
    has_values: bool

    def user_rows(self) -> np.ndarray:
        return np.concatenate([piece.user_rows() for piece in self.pieces])

    def item_rows(self) -> np.ndarray:
        return np.concatenate([piece.item_rows() for piece in self.pieces])


def taken(ids: IdColumn, rows: np.ndarray) -> IdColumn:
    if isinstance(ids, Text):
        return Text.of_arrow(ids.to_arrow().take(to_arrow(rows)))
    return ids[rows]


class TripleCollector:
    """Any thread may `pack`; `finish` is given the results in input order."""

    def __init__(self, missing: Missing = None) -> None:
        self._codes = np.array(missing_codes(missing), np.float32)
        self._store = Store()
        self._users = IdCollector("user id", self._store)
        self._items = IdCollector("item id", self._store)

    def pack(self, batch: Batch, first_position: int = 0, copy: bool = True) -> Packed:
        """Views of arrays that stay in memory anyway need no `copy`."""
        if not len(self._codes) or batch.values is None:
            return self._pack(batch, first_position, copy)
        kept = np.flatnonzero(~np.isin(batch.values, self._codes))
        try:
            packed = self._pack(batch.take(kept), 0, copy=True)
        except BadValueError as error:
            raise BadValueError(first_position + int(kept[error.position]), error.problem) from None
        return replace(packed, unrated=len(batch.values) - len(kept))

    def _pack(self, batch: Batch, first_position: int, copy: bool) -> Packed:
        values, times = (
            self._store.keep(column) if copy and column is not None else column
            for column in (batch.values, batch.times)
        )
        users = self._users.add(batch.users, first_position, copy)
        return Packed(users, self._items.add(batch.items, first_position, copy), values, times)

    def finish(self, packed: list[Packed], threads: int) -> Triples:
        """Empties `packed`, so that each piece is freed once it has been used."""
        users, user_rows = self._users.finish([part.users for part in packed], threads)
        items, item_rows = self._items.finish([part.items for part in packed], threads)
        has_times = any(part.times is not None for part in packed)
        pieces = [
            Piece(
                partial(user_rows, part.users),
                partial(item_rows, part.items),
                part.values,
                np.full(len(part), np.nan) if has_times and part.times is None else part.times,
            )
            for part in packed
        ]
        count, has_values = sum(map(len, packed)), any(part.values is not None for part in packed)
        packed.clear()
        return Triples(users, items, pieces, count, has_values)
