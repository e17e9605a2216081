"""Maps raw ids to the rows of a model, and back."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpucf.data.arrays import Store, Text, from_arrow, frozen, inverse_permutation, to_arrow
from gpucf.data.columns import BadValueError, IdColumn, as_ids, id_text, refuse_any
from gpucf.data.id_table import IdTable, hash_ids, integers_if_plain, plain_integers
from gpucf.data.text_search import search_sorted
from gpucf.errors import DataError
from gpucf.jit.compiler import kernel
from gpucf.threads import run_tasks

MOST_IDS = 2**31 - 1
LONGEST_ID = 4096  # bytes
PIECE = 1 << 18  # ids handled at once, so that temporary arrays stay in the cache
# Fewer text ids than this share of the map are bisected. More get a table, which is slow to build
# but ten times as quick, for this batch and those that follow.
BISECTED_SHARE = 1 / 256


@kernel
def _dense_rows(ids: np.ndarray, table: np.ndarray, least: int, rows: np.ndarray) -> None:
    """The last entry of `table` is -1, and stands for every id outside its range."""
    outside = np.uint64(len(table) - 1)
    for at in range(len(ids)):
        rows[at] = table[min(np.uint64(ids[at]) - np.uint64(least), outside)]


def _as_text(ids: IdColumn) -> Text:
    return ids if isinstance(ids, Text) else Text.of_arrow(to_arrow(ids))


class IdMap:
    """The distinct raw ids, in order: by value if all are plain integers, else by their bytes.

    42, 42.0 and "42" are one id. "0042" is another.
    """

    def __init__(self, ordered: IdColumn) -> None:
        self._ids = ordered if isinstance(ordered, Text) else frozen(ordered, np.int64)

    @classmethod
    def encode(cls, ids: Any, name: str = "id") -> tuple["IdMap", np.ndarray]:
        """The map of `ids`, and the uint32 row of each."""
        column, collector = as_ids(ids, name), IdCollector(name)
        starts = range(0, max(len(column), 1), PIECE)
        pieces = [collector.add(column[start : start + PIECE], start) for start in starts]
        id_map, rows_of = collector.finish(pieces, threads=1)
        return id_map, np.concatenate([rows_of(piece) for piece in pieces])

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"<IdMap of {len(self):,} ids>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, IdMap):
            return NotImplemented
        mine, theirs = self.to_arrays(), other.to_arrays()
        return mine.keys() == theirs.keys() and all(
            np.array_equal(mine[name], theirs[name]) for name in mine
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return IdMap.from_arrays, (self.to_arrays(),)

    @cached_property
    def raw(self) -> np.ndarray:
        """int64, or an object array of str. Read-only."""
        if isinstance(self._ids, Text):
            return frozen(np.array(self._ids.to_arrow().to_pylist(), object))
        return self._ids

    @property
    def column(self) -> IdColumn:
        """As `raw`, but with no Python string for each of what may be millions."""
        return self._ids

    @property
    def is_text(self) -> bool:
        return isinstance(self._ids, Text)

    def take(self, rows: Any) -> np.ndarray:
        return self.raw[rows]

    def take_arrow(self, rows: Any) -> Any:
        """An Arrow array of int64 or large_string, for flattened `rows`."""
        rows = np.ravel(rows)
        if isinstance(self._ids, Text):
            return self._ids.to_arrow().take(to_arrow(rows.astype(np.int64, copy=False)))
        return to_arrow(self._ids[rows])

    def lookup(self, ids: Any) -> np.ndarray:
        """The int64 row of each id, or -1 for an unknown one."""
        column = as_ids(ids)
        if isinstance(self._ids, Text):
            text = _as_text(column)
            if len(text) < BISECTED_SHARE * len(self):
                places, is_found = search_sorted(self._ids, text)
                return np.where(is_found, places, -1)
            return self._table.find(text)
        if isinstance(column, Text):
            numbers, plain = plain_integers(column)
            return np.where(plain, self.lookup(numbers), -1)
        if self._dense is None:
            return self._table.find(column)
        rows = np.empty(len(column), np.int64)
        for start in range(0, len(column), PIECE):
            piece = frozen(column[start : start + PIECE], np.int64)
            _dense_rows(piece, self._dense, self._least, rows[start : start + PIECE])
        return rows

    def row(self, raw: Any) -> int:
        """The row of one id, or -1."""
        if (type(raw) is int or isinstance(raw, np.integer)) and self._dense is not None:
            place = int(raw) - self._least
            return self._dense.item(place) if 0 <= place < len(self._dense) else -1
        try:
            text = id_text(raw)
        except DataError as error:
            raise DataError(f"Cannot look up {raw!r}: {error}.") from None
        if isinstance(self._ids, Text):
            data = np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)
            places, is_found = search_sorted(self._ids, Text(np.array([0, len(data)]), data))
            return places.item() if is_found.item() else -1
        if len(text) > 20 or not text.removeprefix("-").isdecimal() or str(int(text)) != text:
            return -1
        number = int(text)
        if not -(2**63) <= number < 2**63:
            return -1
        row = int(self._ids.searchsorted(number))
        return row if row < len(self) and self._ids.item(row) == number else -1

    def union(self, other: "IdMap") -> "IdMap":
        collector = IdCollector("id")
        return collector.finish([collector.add(self._ids), collector.add(other._ids)], 1)[0]

    def some(self, rows: np.ndarray) -> "IdMap":
        """The map of some ascending rows, in which they keep their order."""
        if not len(rows):
            return IdMap(np.empty(0, np.int64))
        return IdMap(Text.of_arrow(self.take_arrow(rows)) if self.is_text else self.take(rows))

    def hashes(self) -> np.ndarray:
        """A uint64 for each id that depends on that id alone, and never changes."""
        return self._hashes

    def to_arrays(self) -> dict[str, np.ndarray]:
        if isinstance(self._ids, Text):
            return {"offsets": self._ids.offsets, "text": self._ids.data}
        return {"integers": self._ids}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "IdMap":
        """The reverse of `to_arrays`. Raises DataError for arrays that it cannot have given."""
        layout = {name: (str(array.dtype), array.ndim) for name, array in arrays.items()}
        if layout == {"integers": ("int64", 1)}:
            integers = arrays["integers"]
            if (integers[1:] > integers[:-1]).all():
                return cls(integers)
        elif layout == {"offsets": ("int64", 1), "text": ("uint8", 1)} and len(arrays["offsets"]):
            text = Text(arrays["offsets"], arrays["text"])
            try:
                text.to_arrow().validate(full=True)
                return cls(text)
            except (ValueError, IndexError):
                pass
        raise DataError("The stored ids are damaged.")

    @cached_property
    def _hashes(self) -> np.ndarray:
        hashes = hash_ids(self._ids)
        if isinstance(self._ids, Text):
            numbers, plain = plain_integers(self._ids)
            hashes[plain] = hash_ids(numbers[plain])
        return frozen(hashes)

    @cached_property
    def _least(self) -> int:
        return int(self.raw[0]) if len(self) else 0

    @cached_property
    def _dense(self) -> np.ndarray | None:
        """Rows by id, where the ids are integers that lie close enough together."""
        if isinstance(self._ids, Text):
            return None
        span = int(self._ids[-1]) - self._least + 1 if len(self) else 0
        if span > max(16 * len(self), 1 << 20):
            return None
        table = np.full(span + 1, -1, np.int32)
        table[self._ids - self._least] = np.arange(len(self), dtype=np.int32)
        return table

    @cached_property
    def _table(self) -> IdTable:
        table = IdTable()
        table.add(self._ids)
        return table


@dataclass(eq=False)
class IdPiece:
    """A run of ids, kept small until the map is known: integers, or numbers from a table."""

    codes: np.ndarray
    from_table: bool


class IdCollector:
    """Builds an `IdMap` from pieces of a column, which threads may add in any order."""

    def __init__(self, name: str, store: Store | None = None) -> None:
        self._name, self._store = name, store or Store()
        self._table = IdTable()
        self._lock = threading.Lock()

    def add(self, ids: IdColumn, first_position: int = 0, copy: bool = False) -> IdPiece:
        copy |= isinstance(ids, Text)
        ids = integers_if_plain(ids)
        if not isinstance(ids, Text):
            return IdPiece(self._store.keep(ids) if copy else ids, from_table=False)
        lengths = np.diff(ids.offsets)
        try:
            refuse_any(lengths == 0, f"the {self._name} is empty")
            refuse_any(lengths > LONGEST_ID, f"the {self._name} is over {LONGEST_ID:,} bytes long")
        except BadValueError as error:
            raise BadValueError(first_position + error.position, error.problem) from None
        return IdPiece(self._number(ids), from_table=True)

    def _number(self, ids: IdColumn) -> np.ndarray:
        with self._lock:
            codes = self._table.add(ids)
            self._check_count(self._table.count)
        return self._store.keep(codes)

    def _check_count(self, count: int) -> None:
        if count > MOST_IDS:
            raise DataError(f"There are more than {MOST_IDS:,} distinct {self._name}s, the limit.")

    def finish(
        self, pieces: list[IdPiece], threads: int
    ) -> tuple[IdMap, Callable[[IdPiece], np.ndarray]]:
        """The map, and a function that gives the uint32 rows of a piece."""
        filled = [piece for piece in pieces if len(piece.codes)]
        least = 0
        if self._table.count:
            id_map, table = self._finish_text(filled)
        elif not filled:
            id_map, table = IdMap(np.empty(0, np.int64)), np.empty(0, np.uint32)
        else:
            least = min(0, *(int(piece.codes.min()) for piece in filled))
            most = max(int(piece.codes.max()) for piece in filled)
            if most - least <= max(sum(len(piece.codes) for piece in filled) // 2, 1 << 22):
                id_map, table = self._finish_dense(filled, least, most, threads)
            else:
                (id_map, table), least = self._finish_sparse(filled), 0
        return id_map, lambda piece: table.take(_places(piece.codes, least), mode="clip")

    def _finish_dense(
        self, pieces: list[IdPiece], least: int, most: int, threads: int
    ) -> tuple[IdMap, np.ndarray]:
        seen = np.zeros(most - least + 1, bool)
        run_tasks(lambda piece: _mark(seen, _places(piece.codes, least)), pieces, threads)
        places = np.flatnonzero(seen)
        self._check_count(len(places))
        table = np.zeros(len(seen), np.uint32)
        table[places] = np.arange(len(places), dtype=np.uint32)
        return IdMap(places + least), table

    def _finish_sparse(self, pieces: list[IdPiece]) -> tuple[IdMap, np.ndarray]:
        found = []
        for piece in pieces:
            before, codes = self._table.count, self._number(piece.codes)
            new = np.flatnonzero(codes >= before)
            integers = np.empty(self._table.count - before, np.int64)
            integers[codes[new].astype(np.intp) - before] = piece.codes[new]
            found.append(integers)
            piece.codes = codes
        integers = np.concatenate(found)
        order = np.argsort(integers)
        return IdMap(integers[order]), inverse_permutation(order)

    def _finish_text(self, pieces: list[IdPiece]) -> tuple[IdMap, np.ndarray]:
        import pyarrow.compute as pc

        for piece in pieces:
            if not piece.from_table:
                piece.codes = self._number(_as_text(piece.codes))
        text = self._table.text().to_arrow()
        order = pc.sort_indices(text)
        ordered = Text.of_arrow(text.take(order))
        ordered = Text(ordered.offsets, ordered.data[: ordered.offsets[-1]])
        return IdMap(ordered), inverse_permutation(from_arrow(order, np.int64))


@kernel
def _mark(seen: np.ndarray, places: np.ndarray) -> None:
    for place in places:
        # Looking first keeps threads from fighting over cache lines that need no change.
        if not seen[np.uint64(place)]:
            seen[np.uint64(place)] = True


def _places(codes: np.ndarray, least: int) -> np.ndarray:
    places = codes.astype(np.int64)
    if least:
        places -= least
    return places
