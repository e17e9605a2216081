"""Reads the small files that go with a ranking: lists of ids, and titles."""

import io
import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpucf.data.arrays import Text, one_chunk, to_arrow
from gpucf.data.columns import as_ids, id_text
from gpucf.data.formats.blocks import not_text
from gpucf.data.formats.cells import records, split_lines
from gpucf.data.ids import IdMap
from gpucf.data.roles import best_named, find_name, is_position, listed
from gpucf.data.sources import find_sources, opened
from gpucf.errors import DataError

log = logging.getLogger("gpucf")
Rows = list[list[str]]
NO_SEPARATOR = "\x1e"
_SEPARATOR = re.compile(r'"(?:[^"]|"")*"|(::|[\t|;,])')
_SAVED_AS_FLOAT = re.compile(r"(-?(?:0|[1-9][0-9]{0,14}))\.0+")
_TITLE_NAMES = ("title", "name", "label", "description")


def read_ids(source: str, ids: IdMap, side: str, encoding: str) -> list[str]:
    """The ids of a file that has one on each line, or a column of them."""
    found: list[str] = []
    for name, rows in _tables(source, ids, encoding):
        column, has_header = _id_column(name, rows, ids, side, "Keep only the column of ids.")
        found += _ids_in(name, rows[has_header:], column, ids)
    return found


def read_titles(source: str, ids: IdMap, columns: Sequence[str] | None, encoding: str) -> Any:
    """An Arrow array with the title of each row of `ids`; null where the file has none."""
    cure = "Name them with --title-columns ID,TITLE (names, or positions from 1)."
    titles: list[str] = []
    places = np.full(len(ids), -1)
    for name, rows in _tables(source, ids, encoding):
        if columns:
            id_column, title_column = (_place(name, rows[0], column, cure) for column in columns)
            has_header = not all(map(is_position, columns))
        else:
            id_column, has_header = _id_column(name, rows, ids, "item", cure)
            title_column = _title_column(name, rows[0], id_column, has_header, cure)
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


def _tables(source: str, ids: IdMap, encoding: str) -> list[tuple[str, Rows]]:
    """The name and the rows of each file that has any."""
    tables = []
    for one in find_sources(source):
        with opened(one) as file:
            data = file.content.read()
            is_parquet = data.startswith(b"PAR1") and data.endswith(b"PAR1")
            rows = _parquet_rows(data) if is_parquet else _text_rows(one.name, data, ids, encoding)
        tables += [(one.name, rows)] * bool(rows)
    return tables


def _parquet_rows(data: bytes) -> Rows:
    from pyarrow import parquet

    table = parquet.ParquetFile(io.BytesIO(data)).read()
    flat = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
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


def _id_column(name: str, rows: Rows, ids: IdMap, side: str, cure: str) -> tuple[int, bool]:
    """Which column holds the ids, and whether the first row is a header."""
    first = rows[0]
    named = best_named(side, first) or find_name("id", first)
    if named and find_name("id", first) and re.search("name|title", first[named[0]], re.I):
        named = find_name("id", first)
    if named and ids.lookup(first[:1])[0] < 0:
        if len(named) > 1:
            raise DataError(f"{name}: the {side} could be any of {listed(first)}. {cure}")
        return named[0], True
    words = " ".join(first).split()
    if len(rows) == 1 and len(words) > 1 and (ids.lookup(words) >= 0).all():
        raise DataError(f"{name} has its ids side by side. Put one on each line.")
    holds_numbers = "integers" in ids.to_arrays()
    has_header = holds_numbers and len(rows) > 1 and not any(map(str.isdecimal, first[0]))
    if has_header:
        log.info("%s: its first line, %s, is taken for a header.", name, listed(first))
    return 0, has_header


def _title_column(name: str, first: list[str], id_column: int, has_header: bool, cure: str) -> int:
    others = [at for at in range(len(first)) if at != id_column]
    if others and (len(others) == 1 or not has_header):
        return others[0]
    for word in _TITLE_NAMES:
        for at in others:
            if word in first[at].casefold():
                return at
    raise DataError(f"{name}: which of {listed(first)} are the id and the title? {cure}")


def _place(name: str, first: list[str], column: str, cure: str) -> int:
    found = [int(column) - 1] if is_position(column) else find_name(column, first)
    if len(found) != 1 or not 0 <= found[0] < len(first):
        raise DataError(f'{name} has no one column "{column}" among {listed(first)}. {cure}')
    return found[0]


def _ids_in(name: str, rows: Rows, column: int, ids: IdMap) -> list[str]:
    found = [row[column] if column < len(row) else "" for row in rows]
    if "" in found:
        raise DataError(f"{name}: the line {listed(rows[found.index('')])} has no id. Fix it.")
    for at in np.flatnonzero(ids.lookup(as_ids(found)) < 0):
        if whole := _SAVED_AS_FLOAT.fullmatch(found[at]):
            found[at] = whole[1]
    return found
