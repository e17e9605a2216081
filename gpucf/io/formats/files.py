"""Tells a file's format by its content, and reads it: as ratings, or whole as rows of text."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpucf.data.arrays import Text, to_arrow
from gpucf.data.roles.cells import Rows
from gpucf.errors import DataError
from gpucf.io.formats.blocks import TextFile
from gpucf.io.formats.json_lines import first_object, json_rows
from gpucf.io.formats.tables import arrow_tasks, npz_tasks, parquet_tasks, table_rows
from gpucf.io.formats.tasks import Request, Span, Task
from gpucf.io.formats.text import text_tasks
from gpucf.io.formats.workbooks import is_spreadsheet, sheet_as_text
from gpucf.io.opening import Opened, opened
from gpucf.io.records import records, split_lines
from gpucf.io.sources import ZIP, Source, failures_named, unchanged_sources

_FORMATS = {
    b"PAR1": parquet_tasks,
    b"ARROW1": arrow_tasks,
    ZIP: npz_tasks,
}
_REFUSED = {
    b"\x93NUMPY": "a dense NumPy array. Load it, and use Ratings.from_arrays",
    b"SQLite format 3": "a SQLite database. Export the table as CSV or Parquet",
    b"\x80\x04": "a pickle, which gpucf never loads. Save the table as Parquet",
    b"\x80\x05": "a pickle, which gpucf never loads. Save the table as Parquet",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run git lfs pull",
}
TableTasks = Callable[[Source, Opened, Span, Request], Iterator[Task]]


class Table(NamedTuple):
    name: str
    rows: Rows
    is_named: bool  # its format says that the first row names the columns
    typed: Any = None  # an Arrow table, which then holds all rows but the first


def _binary_format(source: Source, file: Opened) -> TableTasks | None:
    """None for text."""
    for magic, description in _REFUSED.items():
        if file.start.startswith(magic):
            raise DataError(f"{source.name} is {description}.")
    if file.start[257:263] in (b"ustar\0", b"ustar "):
        raise DataError(f"{source.name} is a tar archive. Unpack it, and give the folder.")
    # Text may start with the same letters, but has no control character after them.
    if not any(byte < 9 or 13 < byte < 26 for byte in file.start[:16]):
        return None
    return next((tasks for magic, tasks in _FORMATS.items() if file.start.startswith(magic)), None)


def file_tasks(source: Source, span: Span, request: Request) -> Iterator[Task]:
    with opened(source) as file:
        if is_spreadsheet(source, file):
            if span.start == 0:
                options = replace(request.options, separator=",", encoding="utf-8")
                as_csv = replace(request, options=options)
                yield from text_tasks(*sheet_as_text(source, file, of_ratings=True), span, as_csv)
                request.header = as_csv.header
        elif table_tasks := _binary_format(source, file):
            with failures_named(source.name):
                yield from table_tasks(source, file, span, request)
        else:
            yield from text_tasks(source, file, span, request)


def read_tables(
    source: Any, encoding: str, separator_of: Callable[[list[str]], str], typed: bool = False
) -> list[Table]:
    """Each file of `source` that has any rows. `separator_of` is given a text file's lines.

    With `typed`, the columns of Parquet and Arrow files stay as they are, lists included.
    """
    with unchanged_sources(source) as sources:
        tables = [_read_table(one, encoding, separator_of, typed) for one in sources]
    return [table for table in tables if table.rows and table.rows[0]]


def _read_table(
    source: Source, encoding: str, separator_of: Callable[[list[str]], str], typed: bool
) -> Table:
    name = source.name
    with opened(source) as file:
        if is_sheet := is_spreadsheet(source, file):
            (source, file), encoding = sheet_as_text(source, file), "utf-8"
        if file.start.startswith(ZIP):
            raise DataError(f"{name} is an archive, such as a model. Give a text or Parquet file.")
        if _binary_format(source, file):
            with failures_named(name):
                if typed:
                    return _typed_table(name, file)
                return Table(name, table_rows(source, file), is_named=True)
        text = TextFile(source, file, encoding, Span())
        content = "".join(block.text(name) for block in chain([text.first], text.blocks()))
    lines, rows = split_lines(content.removeprefix("\ufeff")), []
    if (first := first_object(lines)) is not None:
        names, *values = json_rows(name, lines, first)
        if not typed:
            return Table(name, [names, *values], is_named=True)
        columns = [Text.of_strings(list(cells)).to_arrow() for cells in zip(*values, strict=True)]
        return Table(name, [names], is_named=True, typed=pa.Table.from_arrays(columns, names))
    for line, cells in records(lines, "," if is_sheet else separator_of(lines)):
        if cells is None:
            raise DataError(f"{name}, line {line + 1:,}: its quotes do not pair up. Fix the line.")
        rows.append(cells)
    return Table(name, rows, is_named=False)


def _typed_table(name: str, file: Opened) -> Table:
    from pyarrow.parquet import ParquetFile

    content = pa.BufferReader(file.content.read())
    is_parquet = file.start.startswith(b"PAR1")
    table = ParquetFile(content).read() if is_parquet else pa.ipc.open_file(content).read_all()
    table.validate(full=True)
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"]:  # pandas saves 1, 2, 3, ... only as a range
            ids = to_arrow(np.arange(index["start"], index["stop"], index["step"]))
            if len(ids) == len(table) and index["name"] not in table.column_names:
                table = table.add_column(0, index["name"], ids)
    return Table(name, [table.column_names], is_named=True, typed=table)
