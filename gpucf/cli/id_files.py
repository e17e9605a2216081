"""Reads the small files that go with a ranking: lists of ids, and titles."""

import io
import logging
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpucf.data.arrays import Text, one_chunk, to_arrow
from gpucf.data.columns import as_ids, id_text
from gpucf.data.formats.blocks import not_text
from gpucf.data.formats.cells import records, split_lines
from gpucf.data.ids import IdMap
from gpucf.data.names import best_named, find_name, is_label, is_position, is_vague, listed
from gpucf.data.sources import Source, failures_named, opened, unchanged_sources
from gpucf.data.twins import SAVED_AS_FLOAT
from gpucf.errors import DataError

log = logging.getLogger("gpucf")
Rows = list[list[str]]
NO_SEPARATOR = "\x1e"
SAMPLE_ROWS = 10_000
_WORD = re.compile(r"[^\s,;|\[\]]+")
_SEPARATOR = re.compile(r'"(?:[^"]|"")*"|(::|[\t|;,])')
_TITLE_NAMES = ("title", "name", "label", "description")


class Table(NamedTuple):
    name: str
    rows: Rows
    is_named: bool  # its format says that the first row names the columns


def read_ids(source: str, ids: IdMap, side: str, encoding: str) -> list[str]:
    """The ids of a file that has one on each line, or a column of them."""
    found: list[str] = []
    cure = f'Keep only the column of ids, or name it "{side}" in a header.'
    for table in _tables(source, ids, encoding):
        column, has_header = _id_column(table, ids, side, cure)
        found += _ids_in(table.name, table.rows[has_header:], column, ids)
    _refuse_crowded(source, found, ids)
    return found


def read_titles(source: str, ids: IdMap, columns: Sequence[str] | None, encoding: str) -> Any:
    """An Arrow array with the title of each row of `ids`; null where the file has none."""
    cure = "Name them with --title-columns ID,TITLE (names, or positions from 1)."
    titles: list[str] = []
    places = np.full(len(ids), -1)
    for table in _tables(source, ids, encoding):
        name, rows = table.name, table.rows
        if columns:
            id_column, title_column = (_place(name, rows[0], column, cure) for column in columns)
            has_header = table.is_named or not all(map(is_position, columns))
        else:
            id_column, has_header = _id_column(table, ids, "item", cure)
            title_column = _title_column(table, id_column, has_header, cure)
        body = rows[has_header:]
        for row in body:
            if any(row[len(rows[0]) :]):
                raise DataError(
                    f"{name}: the line {listed(row)} has more columns than the first. "
                    "Quote any title that holds the separator."
                )
        found = ids.lookup(_ids_in(name, body, id_column, ids))
        places[found[found >= 0]] = len(titles) + np.flatnonzero(found >= 0)
        titles += ["".join(row[title_column : title_column + 1]) for row in body]
    if places.max() < 0:
        raise DataError(f"{source} names none of the model's items. Are these its columns? {cure}")
    column = Text.of_strings(titles).to_arrow()
    return pa.concat_arrays([column, pa.nulls(1, column.type)]).take(
        to_arrow(places % (len(titles) + 1))
    )


def _tables(source: str, ids: IdMap, encoding: str) -> list[Table]:
    """One for each file that has any rows."""
    with unchanged_sources(source) as sources:
        tables = [_table(one, ids, encoding) for one in sources]
    return [table for table in tables if table.rows and table.rows[0]]


def _table(source: Source, ids: IdMap, encoding: str) -> Table:
    with opened(source) as file, failures_named(source.name):
        data = file.content.read()
        if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
            return Table(source.name, _parquet_rows(data), is_named=True)
    return Table(source.name, _text_rows(source.name, data, ids, encoding), is_named=False)


def _parquet_rows(data: bytes) -> Rows:
    from pyarrow import parquet

    table = parquet.ParquetFile(io.BytesIO(data)).read()
    flat = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    flat = [name for name in flat if not name.startswith("__index_level_")] or flat  # from pandas
    columns = [one_chunk(table[name]).to_pylist() for name in flat]
    cells = ([id_text(v) if v is not None and v == v else "" for v in c] for c in columns)
    return [flat, *map(list, zip(*cells, strict=True))]


def _text_rows(name: str, data: bytes, ids: IdMap, encoding: str) -> Rows:
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise not_text(name, encoding) from None
    if "\0" in text:
        raise not_text(name, encoding)
    lines = split_lines(text)
    first = next((line.strip() for line in lines if line.strip()), "")
    marks = [mark for mark in _SEPARATOR.findall(first) if mark]
    # A line that is a known id is one cell, whatever it holds.
    whole = [line.strip() for line in lines if marks and marks[0] in line]
    separator = marks[0] if marks and not (ids.lookup(whole) >= 0).any() else NO_SEPARATOR
    rows = []
    for line, cells in records(lines, separator):
        if cells is None:
            raise DataError(f"{name}, line {line + 1:,}: its quotes do not pair up. Fix the line.")
        rows.append(cells)
    return rows


def _id_column(table: Table, ids: IdMap, side: str, cure: str) -> tuple[int, bool]:
    """Which column holds the ids, and whether the first row is a header."""
    name, rows, first = table.name, table.rows, table.rows[0]
    named = best_named(side, first) or find_name("id", first)
    if named and find_name("id", first) and re.search("name|title", first[named[0]], re.I):
        named = find_name("id", first)
    if named and (table.is_named or ids.lookup(first[:1])[0] < 0):
        is_weak = is_vague(side, first[named[0]]) or is_label(first[named[0]])
        known = [_known_ids(rows[1:], at, ids) for at in range(len(first))] if is_weak else []
        if len(named) > 1 or (is_weak and max(known) > 2 * known[named[0]]):
            raise DataError(f"{name}: the {side} could be any of {listed(first)}. {cure}")
        return named[0], True
    words = _WORD.findall(" ".join(first))
    if len(rows) == 1 and not table.is_named and len(words) > 1 and ids.lookup(words).min() >= 0:
        raise DataError(f"{name} has its ids side by side. Put one on each line.")
    column = int(len(first) > 1 and not first[0])  # pandas and R leave their row numbers unnamed
    has_header = table.is_named or column > 0
    if not has_header and _holds_numbers(ids) and len(rows) > 1:
        has_header = not any(map(str.isdecimal, first[0]))
        if has_header:
            log.info("%s: its first line, %s, is taken for a header.", name, listed(first))
    own, *others = (_known_ids(rows[has_header:], at, ids) for at in range(column, len(first)))
    if 2 * max(others, default=0) > own:
        raise DataError(f"{name}: the {side} could be any of {listed(first)}. {cure}")
    return column, has_header


def _known_ids(rows: Rows, column: int, ids: IdMap) -> int:
    found = ids.lookup(_sample(rows, column))
    return len(np.unique(found[found >= 0]))


def _holds_numbers(ids: IdMap) -> bool:
    return "integers" in ids.to_arrays()


def _sample(rows: Rows, column: int) -> list[str]:
    return [row[column] for row in rows[:SAMPLE_ROWS] if column < len(row) and row[column]]


def _title_column(table: Table, id_column: int, has_header: bool, cure: str) -> int:
    first = table.rows[0]
    others = [at for at in range(len(first)) if at != id_column and (first[at] or not has_header)]
    if len(others) == 1:
        return others[0]
    if has_header:
        likely = (at for word in _TITLE_NAMES for at in others if word in first[at].casefold())
    else:  # a year or a price may come before the title
        likely = (at for at in others if re.search(r"[^\W\d]", "".join(_sample(table.rows, at))))
    if (column := next(likely, None)) is None:
        raise DataError(f"{table.name}: which of {listed(first)} are the id and the title? {cure}")
    return column


def _place(name: str, first: list[str], column: str, cure: str) -> int:
    found = [int(column) - 1] if is_position(column) else find_name(column, first)
    if len(found) != 1 or not 0 <= found[0] < len(first):
        raise DataError(f'{name} has no one column "{column}" among {listed(first)}. {cure}')
    return found[0]


def _ids_in(name: str, rows: Rows, column: int, ids: IdMap) -> list[str]:
    found = [row[column] if column < len(row) else "" for row in rows]
    if "" in found:
        raise DataError(f"{name}: the line {listed(rows[found.index('')])} has no id. Fix it.")
    return as_meant(found, ids)


def as_meant(cells: list[str], ids: IdMap) -> list[str]:
    """`cells`, with any unknown one that is written like 42.0 turned into 42."""
    cells = list(cells)
    for at in np.flatnonzero(ids.lookup(as_ids(cells)) < 0):
        if whole := re.fullmatch(SAVED_AS_FLOAT, cells[at]):
            cells[at] = whole[1]
    return cells


def _refuse_crowded(name: str, cells: list[str], ids: IdMap) -> None:
    """An id that shares its cell would pass for an unknown one, and so escape a deny list."""
    unknown = [cells[at] for at in np.flatnonzero(ids.lookup(as_ids(cells)) < 0)]
    split = {cell: words for cell in unknown if (words := _WORD.findall(cell)) not in ([], [cell])}
    crowded = ids.lookup([words[0] for words in split.values()]) >= 0
    if not _holds_numbers(ids):  # a name may well begin with another
        crowded &= ids.lookup([words[-1] for words in split.values()]) >= 0
        crowded &= np.array([bool(re.search(r"[\d,;|]", cell)) for cell in split], bool)
    if crowded.any():
        line = listed([list(split)[crowded.argmax()]])
        raise DataError(f"{name}: {line} holds more than an id. Put one alone on each line.")
