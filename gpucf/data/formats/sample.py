"""Views of a file's first rows, for working out its layout."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from gpucf.data.formats.cells import MISSING, is_number, records

SAMPLE = 200  # rows
A_DATE = "1970-01-01"  # stands for typed dates, which need a time zone database to be spelled
REMARK = re.compile(r"\ufeff?(#(?!N/A|[A-Z/0]+[!?])|%|//|```)")  # but no spreadsheet's error
Rows = list[list[str]]


def column_of(rows: Rows, at: int) -> list[str]:
    return [row[at] for row in rows if at < len(row) and row[at] and row[at] not in MISSING]


def as_cells(values: Iterable[Any]) -> list[str]:
    """The values of a table's column, as `column_of` would give them from a text file."""
    return column_of([[str(value)] for value in values if str(value) != "NaT"], 0)


def mostly(test: Callable[[str], object], cells: list[str], share: float = 0.7) -> bool:
    return bool(cells) and sum(bool(test(cell)) for cell in cells) >= share * len(cells)


def usual_width(rows: Rows) -> int:
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1])[0] if rows else 0


def body_of(rows: Rows) -> Rows:
    """Rows that lie below any title or header."""
    return rows[len(rows) // 2 :][-30:]


def numeric_columns(rows: Rows) -> list[int]:
    width = min(usual_width(rows), 64)
    return [at for at in range(width) if mostly(is_number, column_of(rows, at), 0.5)]


def rows_of(lines: list[str], separator: str) -> tuple[list[int], Rows]:
    """A line with broken quotes becomes a lone number, which is never skipped as a title."""
    found = list(records(lines, separator))
    return [line for line, _ in found], [cells or ["0"] for _, cells in found]
