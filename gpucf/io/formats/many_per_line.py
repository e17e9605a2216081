"""Parses a block of text that has all of a user's ratings on one line: lists, or a wide matrix."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gpucf.data.arrays import Text, from_arrow, to_arrow
from gpucf.data.columns import IdColumn
from gpucf.data.id_table import integers_if_plain
from gpucf.data.roles.cells import is_fraction, shown
from gpucf.data.triples import Batch, taken
from gpucf.io.formats.blocks import Block
from gpucf.io.formats.id_cells import IdCells
from gpucf.io.formats.tasks import Request, Tally
from gpucf.io.layout.grid import SUMMARY, UNRATED
from gpucf.io.layout.layouts import Layout, ListLayout, WideLayout
from gpucf.io.layout.lists import unpacked
from gpucf.io.layout.sample import REMARK, trimmed
from gpucf.io.records import UNPAIRED, rating_reader, records, split_lines
from gpucf.wording import counted


class _Rows:
    """The cells of a block's lines, end to end, and the first problem of each bad line."""

    def __init__(self, name: str, block: Block, layout: Layout, tally: Tally) -> None:
        self._name, self._block, self._tally = name, block, tally
        self.problems: dict[int, str] = {}
        is_plain = b'"' not in block.data
        if isinstance(layout, ListLayout):
            is_plain &= not (layout.is_packed or layout.has_index or layout.has_counts)
            is_plain &= b"[" not in block.data
        if not is_plain:
            self._split_carefully(layout)
        else:
            self._split(layout.separator)
        self.counts = np.diff(self.offsets)
        self.row_of = np.repeat(np.arange(len(self.counts)), self.counts)
        self.column_of = np.arange(len(self.row_of)) - self.offsets[self.row_of]
        self.is_filled = np.diff(Text.of_arrow(self.cells).offsets) > 0
        self.firsts = self.cells.take(to_arrow(self.offsets[:-1]))
        self.is_data = np.bincount(self.row_of[self.is_filled], minlength=len(self.counts)) > 0
        self._leave_out_remarks(layout)

    def _split(self, separator: str) -> None:
        data = np.frombuffer(self._block.data.replace(b"\xef\xbb\xbf", b""), np.uint8)
        lines = pc.split_pattern(Text(np.array([0, len(data)]), data).to_arrow(), "\n").flatten()
        if separator == " ":
            split = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        else:
            split = pc.split_pattern(lines, separator)
        self.lines = np.arange(len(lines))
        self.offsets = from_arrow(split.offsets, np.int32)
        self.cells = pc.utf8_trim_whitespace(split.flatten())

    def _split_carefully(self, layout: Layout) -> None:
        found = list(records(split_lines(self._block.text(self._name)), layout.separator))
        self.problems = {row: UNPAIRED for row, (_, cells) in enumerate(found) if cells is None}
        rows = [cells or ["0"] for _, cells in found]
        if isinstance(layout, ListLayout):
            rows = [row if tuple(row) == layout.names else unpacked(row, layout) for row in rows]
        self.lines = np.array([line for line, _ in found], int)
        self.offsets = np.cumsum([0, *map(len, rows)])
        self.cells = Text.of_strings(list(chain.from_iterable(rows))).to_arrow()

    def _leave_out_remarks(self, layout: Layout) -> None:
        """Comments, and the header again."""
        if not isinstance(integers_if_plain(Text.of_arrow(self.firsts.filter(self.mask))), Text):
            return
        header = trimmed(list(layout.names or ()))
        for row, first in enumerate(self.firsts.to_pylist()):
            if REMARK.match(first) and (0 in layout.integers or self.counts[row] == 1):
                is_remark = True
            else:
                is_remark = [first] == header[:1] and trimmed(self._cells_of(row)) == header
            if is_remark and self.is_data[row]:
                self.is_data[row] = False
                self._tally.not_data += 1

    @property
    def mask(self) -> Any:
        return to_arrow(self.is_data)

    def _cells_of(self, row: int) -> list[str]:
        return list(self.cells[self.offsets[row] : self.offsets[row + 1]].to_pylist())

    def read(self, places: np.ndarray, parse: Callable[[str], Any]) -> tuple[list[Any], np.ndarray]:
        """Each distinct cell at `places` as parsed, or None, and which of them each place has."""
        encoded = self.cells.take(to_arrow(places)).dictionary_encode()
        codes, distinct, problems = from_arrow(encoded.indices, np.int32), [], {}
        for code, text in enumerate(encoded.dictionary.to_pylist()):
            try:
                distinct.append(parse(text))
            except ValueError as error:
                distinct.append(None)
                problems[code] = str(error)
        for at in np.flatnonzero(np.isin(codes, list(problems))) if problems else ():
            problem = f"in column {self.column_of[places[at]] + 1:,}, {problems[codes[at]]}"
            self.problems.setdefault(int(self.row_of[places[at]]), problem)
        return distinct, codes

    def ids(self, places: np.ndarray, cells: IdCells) -> IdColumn:
        with suppress(ValueError):
            return cells.column(self.cells.take(to_arrow(places)))
        distinct, codes = self.read(places, cells.one)
        return taken(Text.of_strings([text or "" for text in distinct]), codes)

    def places_in(self, column: int) -> np.ndarray:
        """One for each line of data. A line that is too short gives its last."""
        return (self.offsets[:-1] + np.minimum(column, self.counts - 1))[self.is_data]

    def row_ids(self, cells: IdCells, places: np.ndarray, column: int = 0) -> IdColumn:
        """The id in `column`, on the line of each of `places`."""
        ids = self.ids(self.places_in(column), cells)
        return taken(ids, (np.cumsum(self.is_data) - 1)[self.row_of[places]])

    def without_bad_lines(self, batch: Batch, places: np.ndarray, request: Request) -> Batch:
        bad = sorted(row for row in self.problems if self.is_data[row])
        for row in bad:
            line = int(self.lines[row])
            request.reject(self._tally, self._block.describer(self._name, line, self.problems[row]))
        return batch.take(np.flatnonzero(~np.isin(self.row_of[places], bad))) if bad else batch


class ListParser:
    def __init__(self, name: str, layout: ListLayout, request: Request) -> None:
        self._name, self._layout, self._request = name, layout, request

    def parse(self, block: Block, tally: Tally) -> Batch:
        rows, integers = _Rows(self._name, block, self._layout, tally), self._layout.integers
        places = np.flatnonzero(rows.is_data[rows.row_of] & rows.is_filled & (rows.column_of > 0))
        users = rows.row_ids(IdCells("user id", 0 in integers), places)
        items = rows.ids(places, IdCells("item id", 1 in integers))
        if isinstance(items, Text):
            rows.read(places, _refuse_rating)
        return rows.without_bad_lines(Batch(users, items), places, self._request)


def _refuse_rating(text: str) -> None:
    if is_fraction(text) or re.fullmatch(r"\w+:-?[\d.]{1,4}", text):
        raise ValueError(f"{shown(text)} looks like a rating, and lists have only items")


class WideParser:
    def __init__(self, name: str, layout: WideLayout, request: Request) -> None:
        self._name, self._layout, self._request = name, layout, request
        self._rating = rating_reader(layout.decimal, request.options.decimal is not None)
        self._columns = integers_if_plain(Text.of_strings(list(layout.columns)))

    def parse(self, block: Block, tally: Tally) -> Batch:
        layout = self._layout
        rows = _Rows(self._name, block, layout, tally)
        self._check_widths(rows, layout.width)
        end = layout.first_column + len(layout.columns)
        is_rating = (rows.column_of >= layout.first_column) & (rows.column_of < end)
        places = np.flatnonzero(rows.is_data[rows.row_of] & rows.is_filled & is_rating)
        distinct, codes = rows.read(places, self._value)
        values = np.array(distinct, np.float32)[codes]  # None becomes NaN
        places, values = places[~np.isnan(values)], values[~np.isnan(values)]
        if (at := layout.id_column) is not None:
            rows.read(rows.places_in(at), _refuse_total)
            side = "item id" if layout.is_transposed else "user id"
            users = rows.row_ids(IdCells(side, at in layout.integers), places, at)
        else:
            users = rows.lines[rows.row_of[places]] + (block.lines_before() - layout.first_line + 1)
        items = taken(self._columns, rows.column_of[places] - layout.first_column)
        if layout.is_transposed:
            users, items = items, users
        has_values = not (layout.is_binary or self._request.pairs_only)
        batch = Batch(users, items, values if has_values else None)
        return rows.without_bad_lines(batch, places, self._request)

    def _check_widths(self, rows: _Rows, width: int) -> None:
        is_wrong = rows.counts < width
        is_wrong[rows.row_of[rows.is_filled & (rows.column_of >= width)]] = True
        for row in np.flatnonzero(is_wrong & rows.is_data):
            problem = f"it has {counted(rows.counts[row], 'column')}, where {width:,} are expected"
            rows.problems.setdefault(int(row), problem)

    def _value(self, text: str) -> float | None:
        if text in UNRATED or (value := self._rating(text)) in self._layout.codes:
            return None
        if self._layout.is_binary and value != 1:
            raise ValueError(f"{shown(text)} follows lines that had only clicks")
        return value


def _refuse_total(text: str) -> None:
    if SUMMARY.fullmatch(text):
        raise ValueError(f"{shown(text)} starts a row of totals, not of ratings")
