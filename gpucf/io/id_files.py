"""Reads the small files that go with a ranking: lists of ids, and titles."""

import logging
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpucf.data.columns import as_ids
from gpucf.data.ids import IdMap
from gpucf.data.roles.cells import Rows
from gpucf.data.roles.names import best_named, find_name, is_label, is_position, is_vague, listed
from gpucf.data.twins import as_meant
from gpucf.errors import DataError
from gpucf.io.formats.files import Table, read_tables

log = logging.getLogger("gpucf")
NO_SEPARATOR = "\x1e"
SAMPLE_ROWS = 10_000
_WORD = re.compile(r"[^\s,;|\[\]]+")
_SEPARATOR = re.compile(r'"(?:[^"]|"")*"|(::|[\t|;,])')
_TITLE_NAMES = ("title", "name", "label", "description")


def read_ids(source: Any, ids: IdMap, side: str, encoding: str) -> list[str]:
    """The ids of a file that has one on each line, or a column of them."""
    found: list[str] = []
    cure = f'Keep only the column of ids, or name it "{side}" in a header.'
    for table in read_tables(source, encoding, partial(separator_of, ids)):
        column, has_header = _id_column(table, ids, side, cure)
        cells = _ids_in(table.name, _body(table.rows, has_header), column, ids)
        _refuse_several_in_a_cell(table.name, cells, ids)
        found += cells
    return found


def read_titles(
    source: Any, ids: IdMap, columns: Sequence[str] | None, encoding: str
) -> dict[str, str]:
    """The title of each id that the file names."""
    cure = "Name them with --title-columns ID,TITLE (names, or positions from 1)."
    titles: dict[str, str] = {}
    for table in read_tables(source, encoding, partial(separator_of, ids)):
        name, rows = table.name, table.rows
        if columns:
            id_column, title_column = (_place(name, rows[0], column, cure) for column in columns)
            has_header = table.is_named or not all(map(is_position, columns))
        else:
            id_column, has_header = _id_column(table, ids, "item", cure)
            title_column = _title_column(table, id_column, has_header, cure)
        body = _body(rows, has_header)
        refuse_longer(name, body, len(rows[0]), "title")
        texts = ("".join(row[title_column : title_column + 1]) for row in body)
        titles.update(zip(_ids_in(name, body, id_column, ids), texts, strict=True))
    if not (ids.lookup(list(titles)) >= 0).any():
        raise DataError(f"{source} names none of the model's items. Are these its columns? {cure}")
    return titles


def separator_of(ids: IdMap, lines: list[str]) -> str:
    """The first mark on the first line, but never a space.

    There is none if a whole line with that mark is a known id, as "Earth, Wind & Fire" may be.
    """
    first = next((line.strip() for line in lines if line.strip()), "")
    marks = [mark for mark in _SEPARATOR.findall(first) if mark]
    whole = [line.strip() for line in lines if marks and marks[0] in line]
    return marks[0] if marks and not (ids.lookup(whole) >= 0).any() else NO_SEPARATOR


def refuse_longer(name: str, rows: Rows, width: int, cell: str) -> None:
    for row in rows:
        if any(row[width:]):
            raise DataError(
                f"{name}: the line {listed(row)} has more columns than the first. "
                f"Quote any {cell} that holds the separator."
            )


def _id_column(table: Table, ids: IdMap, side: str, cure: str) -> tuple[int, bool]:
    """Which column holds the ids, and whether the first row is a header."""
    name, rows, first = table.name, table.rows, table.rows[0]
    unclear = DataError(f"{name}: the {side} could be any of {listed(first)}. {cure}")
    named, plain_id = best_named(side, first), find_name("id", first)
    if plain_id and (not named or re.search("name|title", first[named[0]], re.I)):
        named = plain_id
    if named and (table.is_named or ids.lookup(first[:1])[0] < 0):
        is_weak = is_vague(side, first[named[0]]) or is_label(first[named[0]])
        known = [_known_ids(rows[1:], at, ids) for at in range(len(first))] if is_weak else []
        if len(named) > 1 or (is_weak and max(known) > 2 * known[named[0]]):
            raise unclear
        return named[0], True
    words = _WORD.findall(" ".join(first))
    if len(rows) == 1 and not table.is_named and len(words) > 1 and ids.lookup(words).min() >= 0:
        raise DataError(
            f"{name} has its ids side by side. Put one on each line or, if they are a user and an "
            'item, start the file with the header "user,item".'
        )
    has_row_numbers = len(first) > 1 and not first[0]  # pandas and R leave that column unnamed
    column = 1 if has_row_numbers else 0
    has_header = table.is_named or has_row_numbers
    if not has_header and not ids.is_text and len(rows) > 1:
        has_header = not any(map(str.isdecimal, first[0]))
        if has_header:
            log.info("%s: its first line, %s, is taken for a header.", name, listed(first))
    body = _body(rows, has_header)
    own, *others = (_known_ids(body, at, ids) for at in range(column, len(first)))
    if 2 * max(others, default=0) > own:
        raise unclear
    return column, has_header


def _body(rows: Rows, has_header: bool) -> Rows:
    return rows[1:] if has_header else rows


def _known_ids(rows: Rows, column: int, ids: IdMap) -> int:
    """How many distinct ids of the model are in the first rows of that column."""
    found = ids.lookup(_sample(rows, column))
    return len(np.unique(found[found >= 0]))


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


def _refuse_several_in_a_cell(name: str, cells: list[str], ids: IdMap) -> None:
    """An id that shares its cell would pass for an unknown one, and so escape a deny list."""
    unknown = [cells[at] for at in np.flatnonzero(ids.lookup(as_ids(cells)) < 0)]
    split = {cell: words for cell in unknown if (words := _WORD.findall(cell)) not in ([], [cell])}
    has_several = ids.lookup([words[0] for words in split.values()]) >= 0
    if ids.is_text:  # a name may well begin with another
        has_several &= ids.lookup([words[-1] for words in split.values()]) >= 0
        has_several &= np.array([bool(re.search(r"[\d,;|]", cell)) for cell in split], bool)
    if has_several.any():
        line = listed([list(split)[has_several.argmax()]])
        raise DataError(f"{name}: {line} holds more than an id. Put one alone on each line.")
