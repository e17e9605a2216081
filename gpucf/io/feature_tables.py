"""Reads a table of users' or items' features, from files or from a data frame."""

import logging
import re
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucf.data.arrays import flags_from_arrow, one_chunk, to_arrow
from gpucf.data.feature_cells import Column, as_text, matches, places_in, strings
from gpucf.data.feature_coding import UNNAMED, choose_coding, describe, encode
from gpucf.data.features import Coding, Features
from gpucf.data.ids import IdMap
from gpucf.data.roles.cells import Rows, column_of, is_number, shown
from gpucf.data.roles.names import best_named, find_name, is_certain, is_index, listed, plain
from gpucf.data.twins import as_meant
from gpucf.errors import DataError
from gpucf.io.formats.files import Table, read_tables
from gpucf.io.id_files import NO_SEPARATOR, SAMPLE_ROWS, refuse_longer, separator_of
from gpucf.io.records import FLOAT_ID, whole_id
from gpucf.wording import counted

log = logging.getLogger("gpucf")
FIRST_LINES = 30  # among which the header is looked for
Cells = dict[str, Any]  # each column's name, and its cells as Arrow strings


def read_features(
    source: Any, side: str, known: IdMap, encoding: str = "utf-8", coding: Coding | None = None
) -> Features:
    """The features of each id in `source`, a path or a data frame. `side` is "user" or "item".

    `known` are the ids of the ratings. With the `coding` of an earlier table, the features mean
    what they meant there, and all of the ids may be new.
    """
    name, cells = _read_cells(source, side, known, encoding, coding)
    id_column = _id_column(name, cells, side, known, coding)
    ids, rows = _read_ids(name, id_column, cells.pop(id_column), known)
    matched = int((known.lookup(ids.column) >= 0).sum())
    if coding is None and not matched:
        raise DataError(
            f"{name} names none of the {side}s of the ratings: {shown(id_column)} has ids such as "
            f"{_examples(ids)}, and the ratings {_examples(known)}. If another column holds the "
            f'ids, name it "{side}" in a header.'
        )
    columns = _one_row_each(name, cells, id_column, ids, rows)
    left_out = ""
    try:
        if coding is None:
            used, reasons = choose_coding(list(columns.values()))
            coding = Coding(id_column, tuple(used))
            left_out = "".join(f" Left out as {why}: {listed(of)}." for why, of in reasons.items())
        if not coding.columns:
            raise DataError(
                f"no column describes the {side}s.{left_out} Give a table with a category, "
                "a number or a list such as Comedy|Drama beside each id."
            )
        matrix = encode(name, [_find(column.name, columns) for column in coding.columns], coding)
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    log.info(
        "%s: features of %s, %s of them with ratings, from %s.%s",
        name,
        counted(len(ids), side),
        f"{matched:,}",
        describe(coding),
        left_out,
    )
    return Features(ids, matrix, coding)


def _examples(ids: IdMap) -> str:
    return listed([str(raw) for raw in ids.take_arrow(np.arange(min(len(ids), 2))).to_pylist()])


def _find(wanted: str, columns: dict[str, Column]) -> Column:
    if wanted in columns:
        return columns[wanted]
    if len(found := find_name(wanted, list(columns))) != 1:
        raise DataError(
            f"the model was trained with the column {shown(wanted)}, which is not among "
            f"{listed(list(columns))}. Give the same columns as then; their cells may be empty."
        )
    return list(columns.values())[found[0]]


def _read_cells(
    source: Any, side: str, known: IdMap, encoding: str, coding: Coding | None
) -> tuple[str, Cells]:
    """What to call the table, and the rows of all its files."""
    if hasattr(source, "collect_schema") or hasattr(source, "columns"):
        tables = [_frame_table(source, f"The frame of {side} features")]
    else:
        tables = read_tables(source, encoding, partial(_separator, known), typed=True)
    parts = [_cells(table, side, known, coding) for table in tables]
    name = tables[0].name if len(tables) == 1 else str(source)
    if not any(len(text) for part in parts for text in part.values()):
        raise DataError(f"{name} has no rows. Give a table with a row for each {side}.")
    for table, part in zip(tables, parts, strict=True):
        if part.keys() != parts[0].keys():
            raise DataError(
                f"{table.name} has the columns {listed(list(part))}, but {tables[0].name} has "
                f"{listed(list(parts[0]))}. Give files with the same columns."
            )
    return name, {c: one_chunk(pa.chunked_array([part[c] for part in parts])) for c in parts[0]}


def _separator(known: IdMap, lines: list[str]) -> str:
    """The separator of most lines, since a title may stand above the table."""
    marks = Counter(separator_of(known, [line]) for line in lines[:FIRST_LINES])
    del marks[NO_SEPARATOR]
    return max(marks, key=marks.__getitem__, default=NO_SEPARATOR)


def _frame_table(frame: Any, name: str) -> Table:
    import narwhals

    if hasattr(frame, "reset_index"):
        levels = [level for level in frame.index.names if level and level not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
    try:
        table = narwhals.from_native(frame)
    except narwhals.exceptions.DuplicateError:
        raise _repeated_name(name) from None
    table = table.collect() if isinstance(table, narwhals.LazyFrame) else table
    columns = []
    for column in table.iter_columns():
        try:
            columns.append(column.to_arrow())
        except (pa.ArrowException, TypeError, OverflowError):  # pandas lets a column mix types
            cells = zip(column.to_list(), column.is_null().to_list(), strict=True)
            columns.append(strings("" if is_null else str(cell) for cell, is_null in cells))
    names = [str(label).strip() for label in table.columns]
    return Table(name, [names], is_named=True, typed=pa.table(columns, names=names))


def _cells(table: Table, side: str, known: IdMap, coding: Coding | None) -> Cells:
    """A table's columns, without row numbers and empty rows."""
    if table.is_named:
        names, columns = table.rows[0], table.typed.columns
    else:
        names, body = _header_and_body(table, side, known, coding)
        refuse_longer(table.name, body, len(names), "cell")
        columns = [
            strings(row[at] if at < len(row) else "" for row in body) for at in range(len(names))
        ]
    if names == [str(at) for at in range(len(names))]:  # as pandas numbers them
        names = [f"{UNNAMED}{at + 1}" for at in range(len(names))]
    named = [pair for pair in zip(names, columns, strict=True) if not _is_row_number(pair[0])]
    cells = {name.strip(): as_text(column) for name, column in named}
    if len(cells) < len(named):
        raise _repeated_name(table.name)
    is_filled = np.zeros(len(columns[0]) if columns else 0, bool)
    for text in cells.values():
        is_filled |= flags_from_arrow(pc.binary_length(text).cast(pa.bool_()))
    return {name: text.filter(to_arrow(is_filled)) for name, text in cells.items()}


def _repeated_name(table: str) -> DataError:
    return DataError(f"{table} has two columns of one name. Rename or drop one.")


def _is_row_number(name: str) -> bool:
    return not name.strip() or (bool(plain(name)) and is_index(name))


def _is_id_name(side: str, name: str) -> bool:
    return plain(name) == "id" or (bool(best_named(side, [name])) and is_certain(side, name))


def _header_and_body(
    table: Table, side: str, known: IdMap, coding: Coding | None
) -> tuple[list[str], Rows]:
    """Columns with no header are numbered from 0. Titles above a header are passed over."""
    rows = table.rows
    start = next((at for at, row in enumerate(rows[:FIRST_LINES]) if any(row[1:])), 0)
    first, body = rows[start], rows[start + 1 :]
    numbered = [str(at) for at in range(max(map(len, rows[: start + 1])))]
    if known.row(first[0]) >= 0 or is_number(first[0]):
        return numbered, rows
    is_named = [any(_is_id_name(side, cell) for cell in row) for row in rows[start : start + 2]]
    if is_named == [False, True] and _is_id_name(side, body[0][0]):  # under a row of headings
        first, body = body[0], body[1:]
    elif first[0] and not is_named[0]:
        if coding is not None:
            is_header = any(find_name(column.name, first) for column in coding.columns)
        else:
            is_header = not known.is_text or not _resembles(first, body[:SAMPLE_ROWS])
        if not is_header:
            return numbered, rows
        log.info("%s: the line %s is taken for a header.", table.name, listed(first))
    return first, [row for row in body if row != first]  # files that were joined repeat it


def _resembles(first: list[str], body: Rows) -> bool:
    """Whether `first` holds values, as the rows below it do, rather than names."""
    return any(
        is_number(cell) or "|" in cell or cell in column_of(body, at)
        for at, cell in enumerate(first)
    )


def _id_column(name: str, cells: Cells, side: str, known: IdMap, coding: Coding | None) -> str:
    """Of the columns that are named like ids, the one with the most ids of the ratings.

    A track's id may stand beside its album's and its artist's. Unlike in `id_files`, other columns
    are no rivals, since any numeric feature would match some ids.
    """
    names = list(cells)
    if coding is not None and coding.id_column in cells:
        return coding.id_column
    likely = [column for column in names if _is_id_name(side, column)] or names[:1]
    likely += [column for column in names if best_named(side, [column]) and column not in likely]
    best = [names[at] for at in best_named(side, names)]
    other = "user" if side == "item" else "item"
    if likely == names[:1] and _is_id_name(other, names[0]) and not _is_id_name(side, names[0]):
        raise DataError(
            f"{name} is given as {side} features, but its ids are headed {shown(names[0])}. "
            f'Pass it as {other}_features (--{other}-features), or head them "{side}".'
        )

    def merit(column: str) -> tuple[int, bool, bool]:
        matched = int(
            (known.lookup(as_meant(cells[column].unique().to_pylist(), known)) >= 0).sum()
        )
        return matched, _is_id_name(side, column), column in best

    if len(likely) == 1:
        return likely[0]
    merits = {column: merit(column) for column in likely}
    first, *tied = (column for column in likely if merits[column] == max(merits.values()))
    if merits[first][0] and any(cells[column] != cells[first] for column in tied):
        raise DataError(
            f"{name}: the {side} could be any of {listed([first, *tied])}. "
            f'Name the column of ids "{side}".'
        )
    return first


def _read_ids(name: str, column: str, text: Any, known: IdMap) -> tuple[IdMap, np.ndarray]:
    """The distinct ids, and the place among them of each row's."""
    cells = as_meant(text.to_pylist(), known)
    if "" in cells:
        raise DataError(
            f"{name}: row {cells.index('') + 1:,} has no id in {shown(column)}. Fix or drop it."
        )
    try:
        if not known.is_text:
            for at in np.flatnonzero(matches(text, "[eE]")):  # R writes 100000 as 1e+05
                if re.fullmatch(FLOAT_ID, cells[at]):
                    cells[at] = whole_id(cells[at], "id")
        ids, rows = IdMap.encode(cells)
    except (ValueError, DataError) as error:
        raise DataError(f"{name}: {str(error).rstrip('.')}.") from None
    _check_spelling(name, ids, known)
    return ids, rows


def _check_spelling(name: str, ids: IdMap, known: IdMap) -> None:
    """An id that is spelled otherwise than in the ratings would pass for a new one."""
    if not (ids.is_text or known.is_text):
        return
    new, lacking = (
        one.take_arrow(np.flatnonzero(other.lookup(one.column) < 0)).cast(pa.large_string())
        for one, other in ((ids, known), (known, ids))
    )
    places = places_in(_without_zeros(new), _without_zeros(lacking))
    if (places >= 0).any():
        first = (places >= 0).argmax()
        ours, theirs = new[first].as_py(), lacking[places[first]].as_py()
        raise DataError(
            f"{name} has the id {shown(ours)} where the ratings have {shown(theirs)}. "
            "Keep the ids as text, with the same leading zeros in both."
        )
    if not known.is_text and (is_word := matches(new, r"[^\d-]")).any():
        word = shown(new[is_word.argmax()].as_py())
        log.warning("%s: %s is taken for a new id, though the others are numbers.", name, word)


def _without_zeros(ids: Any) -> Any:
    return pc.replace_substring_regex(ids, r"^0+(\d+)$", r"\1")


def _one_row_each(
    name: str, cells: Cells, id_column: str, ids: IdMap, rows: np.ndarray
) -> dict[str, Column]:
    """The columns in the order of `ids`, so that the order of the rows has no effect."""
    chosen = np.empty(len(ids), np.int64)
    chosen[rows] = np.arange(len(rows))
    columns = {}
    for label, text in cells.items():
        column = Column.of_text(label, text)
        if (differs := column.places != column.places[chosen][rows]).any():
            at = differs.argmax()
            one, other = (shown(text[row].as_py()) for row in (at, chosen[rows[at]]))
            raise DataError(
                f"{name} has the id {shown(str(ids.take(rows[at])))} twice in {shown(id_column)}, "
                f"with {one} and with {other} for {shown(label)}. Keep one row for each id, and "
                "write several values as a list, such as Comedy|Drama."
            )
        columns[label] = Column(label, column.values, column.places[chosen])
    return columns
