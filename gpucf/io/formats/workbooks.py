"""Turns a sheet of an Excel or OpenDocument workbook into CSV text, with a line for each row."""

import csv
import io
import logging
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

from gpucf.data.roles.cells import SAMPLE, column_of
from gpucf.data.roles.names import best_named, find_name, listed
from gpucf.errors import DataError, SetupError
from gpucf.io.layout.sample import body_of, numeric_columns, usual_width
from gpucf.io.opening import Opened, whole_content
from gpucf.io.sources import OLD_EXCEL, ZIP, Source, failures_named, is_workbook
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


def sheet_as_text(source: Source, file: Opened, of_ratings: bool = False) -> tuple[Source, Opened]:
    """The sheet that `source` names, or else the only one: with `of_ratings`, of ratings."""
    with failures_named(source.name):
        content = whole_content(source, file)
        _require_room(source.name, content)
    with _workbook(source, content) as book:
        sheet = source.sheet or _chosen(source.name, book, of_ratings)
        text = _text(book, _spelled(source, sheet, book.sheet_names)).encode()
    name = source.name if source.sheet else f"{source.name}/{sheet}"
    return Source(name, sheet=sheet, is_shard=source.is_shard), Opened(
        io.BytesIO(text), text[:512], None
    )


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
            "install python-calamine, or save the sheet as CSV."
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


def _chosen(name: str, book: Any, of_ratings: bool) -> str:
    from python_calamine import SheetTypeEnum

    sheets = [one.name for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    if len(sheets) == 1:
        return str(sheets[0])
    starts = {one: _text(book, one, 2 * SAMPLE) for one in sheets}
    filled = [one for one in sheets if starts[one].strip(",\n")]
    if not filled:
        raise DataError(f"{name} is empty: it has no rows of data.")
    likely = [one for one in filled if of_ratings and _may_hold_ratings(starts[one])]
    likely = likely or filled
    if len(likely) > 1:
        raise DataError(
            f"{name} has the sheets {listed(likely)}. Name each one to read after the file, as in "
            f"{listed([f'{name}/{likely[0]}'])}."
        )
    if others := [one for one in filled if one not in likely]:
        log.info("%s: sheets that seem to hold no ratings are left out: %s.", name, listed(others))
    return str(likely[0])


def _may_hold_ratings(start: str) -> bool:
    """All but notes, and tables of users or of items. Ratings must not be left out unnoticed."""
    rows = [row for row in csv.reader(start.splitlines()) if any(row)]
    if any(best_named("user", row) and best_named("item", row) for row in rows[:_HEADER_ROWS]):
        return True
    body = body_of(rows)
    numeric = [at for at in numeric_columns(body) if at]
    for top, row in enumerate(rows[:_HEADER_ROWS]):
        if keys := best_named("item", row) or best_named("user", row) or find_name("id", row):
            ids = column_of(rows[top + 1 :], keys[0])
            if keys == [0] and len(set(ids)) == len(ids):
                return len(numeric) > 2  # it may be a matrix
            return True
    firsts = column_of(rows, 0)
    return bool(numeric) or (usual_width(body) > 1 and len(set(firsts)) < len(firsts))


def _text(book: Any, name: str, rows: int | None = None) -> str:
    from python_calamine import MergedCellsNotSupported

    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.start is None:
        return ""
    top, left = sheet.start
    cells = sheet.to_python(nrows=rows, preserve_errors=True)
    if rows is None and any(row[0] == "" and any(row) for row in cells):
        with suppress(MergedCellsNotSupported):  # as pandas writes a user once for several rows
            merged = book.get_sheet_by_name(name, load_merged_cells=True).merged_cell_ranges
            for (first, column), (last, other) in merged:
                if column == other and first >= top and 0 <= column - left < sheet.width:
                    for row in cells[first - top + 1 : last - top + 1]:
                        row[column - left] = cells[first - top][column - left]
    text = io.StringIO()
    text.write("\n" * top)
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in cells)
    return text.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # all that a spreadsheet keeps, so a longer id shows as rounded
    text = getattr(value, "value", value)  # an error, such as #REF!
    return str(text).replace("\n", " ").replace("\r", " ")
