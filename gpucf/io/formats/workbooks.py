"""Turns a sheet of an Excel or OpenDocument workbook into CSV text, with a line for each row."""

import csv
import io
import logging
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from gpucf.data.roles.cells import SAMPLE, is_number
from gpucf.data.roles.names import best_named, listed
from gpucf.errors import DataError, SetupError
from gpucf.io.layout.guess import find_layout
from gpucf.io.opening import Opened, whole_content
from gpucf.io.sources import OLD_EXCEL, ZIP, Source, failures_named, is_workbook
from gpucf.options.reading import ReadOptions
from gpucf.resources import require_memory

log = logging.getLogger("gpucf")
_BYTES_PER_CELL = 48  # in the library's grid, and in the rows that it gives
_CORNERS = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FIRST_MEMBER = re.compile(rb"\[Content_|_rels/|docProps/|xl/|mimetype")
_HEADER_ROWS = 10


def is_spreadsheet(source: Source, file: Opened) -> bool:
    if file.start.startswith(ZIP) and file.is_plain:
        with failures_named(source.name), zipfile.ZipFile(file.content) as archive:
            names = archive.namelist()
        file.content.seek(0)
        return is_workbook(names)
    # Within a stream or an archive, its first member has to tell.
    is_zipped = file.start.startswith(ZIP) and bool(_FIRST_MEMBER.match(file.start[30:]))
    return is_zipped or file.start.startswith(OLD_EXCEL)


def sheet_as_text(
    source: Source, file: Opened, options: ReadOptions | None = None
) -> tuple[Source, Opened]:
    """The sheet that `source` names, or the only one. With `options`, the only one of ratings."""
    with failures_named(source.name):
        content = whole_content(source, file)
        _require_room(source.name, content)
    with _workbook(source, content) as book:
        sheet = source.sheet or _chosen(source.name, book, options)
        text = _text(book, _spelled(source, sheet, book.sheet_names)).encode()
    name = source.name if source.sheet else f"{source.name}/{sheet}"
    return Source(name, is_shard=source.is_shard), Opened(io.BytesIO(text), text[:512], None)


def _require_room(name: str, content: bytearray) -> None:
    """A sheet is loaded as a full grid, however few of its cells are filled."""
    if not content.startswith(ZIP):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        need = 2 * sum(member.file_size for member in archive.infolist())
        for member in archive.namelist():
            with archive.open(member) as part:
                if corner := _CORNERS.search(part.read(4096)):
                    width = reduce(lambda total, letter: 26 * total + letter - 64, corner[1], 0)
                    need = max(need, _BYTES_PER_CELL * width * int(corner[2]))
    cure = "Delete any stray cell far from the data (Ctrl+End finds it), or save the sheet as CSV."
    require_memory(need, f"Reading {name}", cure)


@contextmanager
def _workbook(source: Source, content: bytearray) -> Iterator[Any]:
    try:
        import python_calamine as calamine
    except ImportError:
        raise SetupError(
            f"{source.name} is a workbook, and reading those needs python-calamine. Run pip "
            'install "gpucf[excel]", or save the sheet as CSV.'
        ) from None
    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            yield book
    except calamine.CalamineError as error:
        raise DataError(
            f"{source.name} is no workbook, or is damaged, or has a password ({error}). Save it "
            "again, with none."
        ) from error


def _spelled(source: Source, sheet: str, names: list[str]) -> str:
    for name in names:
        if name.casefold() == sheet.casefold():  # as Excel compares them
            return name
    raise DataError(f"{source.path} has no such sheet as {listed([sheet])}, but {listed(names)}.")


def _chosen(name: str, book: Any, options: ReadOptions | None) -> str:
    from python_calamine import SheetTypeEnum

    sheets = [one.name for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    if len(sheets) == 1:
        return str(sheets[0])
    starts = {one: _text(book, one, 2 * SAMPLE) for one in sheets}
    filled = [one for one in sheets if starts[one].strip(",\n")]
    if not filled:
        raise DataError(f"{name} is empty: it has no rows of data.")
    likely = [one for one in filled if options and _may_hold_ratings(starts[one], options)]
    likely = likely or filled
    if len(likely) > 1:
        raise DataError(
            f"{name} has the sheets {listed(likely)}. Name each one to read after the file, as in "
            f"{listed([f'{name}/{likely[0]}'])}."
        )
    if others := [one for one in filled if one not in likely]:
        log.info("%s: sheets of no ratings left out: %s.", name, listed(others))
    return str(likely[0])


def _may_hold_ratings(start: str, options: ReadOptions) -> bool:
    """Ratings that cannot be read count too, or they would be left out unnoticed."""
    lines = start.splitlines(keepends=True)
    rows = list(csv.reader(lines[:_HEADER_ROWS]))
    if any(best_named("user", row) and best_named("item", row) for row in rows):
        return True
    try:
        return find_layout("", lines, options, False, None) is not None
    except DataError:
        return len(rows) > 2 and all(sum(map(is_number, row)) > 2 for row in rows[1:])


def _text(book: Any, name: str, rows: int | None = None) -> str:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.start is None:
        return ""
    top, _ = sheet.start
    text = io.StringIO("\n" * top)
    text.seek(top)
    cells = sheet.to_python(nrows=rows)
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in cells)
    return text.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # all that a spreadsheet keeps, so a longer id shows as rounded
    return str(value).replace("\n", " ").replace("\r", " ")
